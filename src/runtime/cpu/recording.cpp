#include "runtime/cpu/recording.h"

#include <tilewright/runtime_error.h>

#include <algorithm>

namespace tw::runtime {

Recording::~Recording() {
  for (const Entry& entry : entries_) {
    if (entry.kernel->destroy != nullptr) entry.kernel->destroy(&words_[entry.first_word]);
  }
}

void Recording::append(const TaskRequest& request, std::span<const TaskId> producers) {
  if (size() + edges_.size() + producers.size() >= Status::kMostEdges) {
    throw RuntimeError("a graph may have at most " + std::to_string(Status::kMostEdges) +
                       " tasks and dependencies together");
  }
  Entry entry{std::string(request.name),
              request.kernel,
              words_.size(),
              static_cast<std::uint32_t>(edges_.size()),
              static_cast<std::uint32_t>(producers.size()),
              static_cast<std::uint32_t>(request.blocks)};
  words_.insert(words_.end(), request.args, request.args + request.kernel->words);
  for (const TaskId producer : producers) {
    edges_.push_back(
        {static_cast<std::uint32_t>(producer), static_cast<std::uint32_t>(size()), Link::kNone});
  }
  entries_.push_back(std::move(entry));
}

void Recording::seal() {
  tasks_ = std::vector<Task>(size());
  table_ = {.tasks = tasks_.data(), .edges = edges_.data(), .replayed = true};
  std::vector<Link> consumers(size(), Link::kNone);
  // Backwards, so that each list of consumers is in submission order.
  for (std::size_t number = size(); number-- > 0;) {
    const Entry& entry = entries_[number];
    Task& task = tasks_[number];
    task.status = Status::fresh(number).with_consumers(consumers[number]).bits;
    task.producer_count = entry.producer_count;
    task.first_edge = entry.first_edge;
    task.blocks = entry.blocks;
    task.kernel = entry.kernel;
    task.args = words_.data() + entry.first_word;
    task.table = &table_;
    task.number = number;
    for (Edge& edge : table_.edges_into(task)) {
      edge.next = std::exchange(consumers[edge.producer], table_.link_to(edge));
    }
    if (task.producer_count == 0) roots_.push_back(&task);
    if (consumers[number] == Link::kNone) ++sinks_;
  }
  std::ranges::reverse(roots_);
}

void Recording::begin_run(SwimlaneLog* swimlane) {
  if (running_.exchange(true, std::memory_order_acquire)) {
    throw RuntimeError("this graph is running already, and cannot run twice at once");
  }
  if (swimlane != nullptr) note_tasks(*swimlane);
  for (Task& task : tasks_) task.arm(task.producer_count);
}

void Recording::note_tasks(SwimlaneLog& swimlane) {
  table_.swimlane_shift = swimlane.next_id();
  std::vector<TaskId> producers;
  for (const Task& task : tasks_) {
    producers.clear();
    for (const Edge& edge : table_.edges_into(task)) producers.push_back(TaskId{edge.producer});
    swimlane.note_task(entries_[task.number].name, producers, table_.swimlane_shift);
  }
  swimlane.mark_submitted(size());
}

}  // namespace tw::runtime
