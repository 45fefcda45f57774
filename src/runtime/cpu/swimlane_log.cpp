#include "runtime/cpu/swimlane_log.h"

#include <algorithm>
#include <utility>

namespace tw::runtime {

void SwimlaneLog::note_task(std::string_view name, std::span<const TaskId> producers,
                            std::uint64_t shift) {
  NotedTask& task = tasks_.emplace_back(NotedTask{std::string(name), {}, 0});
  task.producers.reserve(producers.size());
  for (const TaskId producer : producers) {
    task.producers.push_back(TaskId{static_cast<std::uint64_t>(producer) + shift - first_id_});
  }
}

void SwimlaneLog::mark_submitted(std::size_t count) {
  const Nanoseconds time = now();
  std::for_each_n(tasks_.rbegin(), count, [time](NotedTask& task) { task.submitted = time; });
}

void SwimlaneLog::note_block(int core, const Assignment& assignment, const Report& report) {
  const Task& task = *assignment.task;
  NotedBlock& block = lanes_[core].blocks.emplace_back(
      NotedBlock{task.number + task.table->swimlane_shift, assignment, report, 0});
  block.completed = now();
}

Swimlane SwimlaneLog::take() {
  std::vector<Nanoseconds> completed(tasks_.size());
  for (const Lane& lane : lanes_) {
    for (const NotedBlock& block : lane.blocks) {
      Nanoseconds& latest = completed[block.id - first_id_];
      latest = std::max(latest, block.completed);
    }
  }
  std::vector<Nanoseconds> released(tasks_.size());
  for (std::size_t id = 0; id < tasks_.size(); ++id) {
    std::vector<TaskId>& producers = tasks_[id].producers;
    // A failed task of an earlier swimlane can still be a producer.
    std::erase_if(producers, [&](TaskId producer) { return producer >= TaskId{id}; });
    std::sort(producers.begin(), producers.end());
    released[id] = tasks_[id].submitted;
    for (const TaskId producer : producers) {
      released[id] = std::max(released[id], completed[static_cast<std::size_t>(producer)]);
    }
  }

  Swimlane swimlane{static_cast<std::uint32_t>(lanes_.size()), {}};
  for (std::uint32_t core = 0; core < swimlane.cores; ++core) {
    for (const NotedBlock& block : std::exchange(lanes_[core].blocks, {})) {
      if (block.report.outcome == Outcome::kCancelled) continue;
      const Nanoseconds origin = tasks_.front().submitted;
      const std::size_t id = block.id - first_id_;
      NotedTask& task = tasks_[id];
      swimlane.records.push_back({
          .task = TaskId{id},
          .name = task.name,
          .block = block.assignment.block,
          .core = core,
          .gated = block.assignment.gated,
          .submitted = task.submitted - origin,
          .dispatched = block.assignment.dispatched - origin,
          .received = block.report.received - origin,
          .released = released[id] - origin,
          .started = block.report.started - origin,
          .finished = block.report.finished - origin,
          .producers = block.assignment.block == 0 ? task.producers : std::vector<TaskId>(),
      });
    }
  }
  std::ranges::sort(swimlane.records, {}, [](const SwimlaneRecord& record) {
    return std::pair(record.task, record.block);
  });
  first_id_ = next_id();
  tasks_.clear();
  return swimlane;
}

}  // namespace tw::runtime
