#include "report/cpu_breakdown.h"

#include <algorithm>
#include <map>

namespace tw::report {
namespace {

std::int64_t duration_of(const SwimlaneRecord& record) { return record.finished - record.started; }

/// Exporters name a node by its path, in which the first number that ends a part counts layers:
/// "/encoder/layer.3/fc1/MatMul" gives "/encoder/layer.*/fc1/MatMul".
std::string without_layer(const std::string& node) {
  constexpr std::string_view kDigits = "0123456789";
  for (std::size_t end = 0; (end = node.find('/', end + 1)) != std::string::npos;) {
    const std::size_t first = node.find_last_not_of(kDigits, end - 1) + 1;
    if (first < end) return node.substr(0, first).append(1, '*').append(node, end);
  }
  return node;
}

void group_by_name(const std::vector<SwimlaneRecord>& records, CpuBreakdown& result) {
  std::map<std::string_view, int> nodes;
  std::map<std::pair<std::string, std::string>, int> operators;
  for (const SwimlaneRecord& record : records) {
    const auto [node, is_new_node] = nodes.try_emplace(record.name, nodes.size());
    result.node_of.push_back(node->second);
    if (!is_new_node) continue;
    const std::size_t space = record.name.find(' ');
    const std::string kernel = record.name.substr(0, space);
    const std::string name = space == std::string::npos ? kernel : record.name.substr(space + 1);
    const auto [op, is_new] =
        operators.try_emplace({kernel, without_layer(name)}, operators.size());
    if (is_new) result.operators.push_back({kernel, name});
    if (++result.operators[op->second].layers > 1)
      result.operators[op->second].name = op->first.second;
    result.nodes.push_back({name, op->second});
  }
}

std::int64_t longest_chain(const std::vector<SwimlaneRecord>& records, std::int64_t dispatch) {
  struct Task {
    std::int64_t longest_block = 0;
    std::vector<TaskId> producers;
    std::int64_t end = 0;
  };
  std::map<TaskId, Task> tasks;
  for (const SwimlaneRecord& record : records) {
    Task& task = tasks[record.task];
    task.longest_block = std::max(task.longest_block, duration_of(record));
    if (!record.producers.empty()) task.producers = record.producers;
  }
  std::int64_t longest = 0;
  for (auto& [id, task] : tasks) {  // Producers have lower numbers.
    for (const TaskId producer : task.producers) {
      const auto found = tasks.find(producer);
      if (found != tasks.end()) task.end = std::max(task.end, found->second.end + dispatch);
    }
    task.end += task.longest_block;
    longest = std::max(longest, task.end);
  }
  return longest;
}

/// At each moment, the blocks that are running share the blame for the cores that are not.
void charge_idle_cores(const Swimlane& swimlane, CpuBreakdown& result) {
  std::map<std::int64_t, int> changes;
  for (const SwimlaneRecord& record : swimlane.records) {
    ++changes[record.started];
    --changes[record.finished];
  }
  std::map<std::int64_t, double> blame_until;
  double blame = 0;
  double running = 0;
  std::int64_t previous = 0;
  for (const auto& [time, change] : changes) {
    if (running > 0)
      blame += std::max(swimlane.cores / running - 1, 0.0) * static_cast<double>(time - previous);
    blame_until[time] = blame;
    running += change;
    previous = time;
  }
  for (std::size_t i = 0; i < swimlane.records.size(); ++i) {
    const SwimlaneRecord& record = swimlane.records[i];
    result.operators[result.operator_of(i)].idle +=
        blame_until[record.finished] - blame_until[record.started];
  }
}

}  // namespace

CpuBreakdown break_down(const Swimlane& swimlane) {
  const std::vector<SwimlaneRecord>& records = swimlane.records;
  CpuBreakdown result{trace::summarize(swimlane), {}, {}, {}};
  if (records.empty()) return result;
  result.origin = std::ranges::min_element(records, {}, &SwimlaneRecord::submitted)->submitted;
  result.longest_chain = longest_chain(records, 0);

  group_by_name(records, result);
  for (std::size_t i = 0; i < records.size(); ++i) {
    ++result.operators[result.operator_of(i)].blocks;
    result.operators[result.operator_of(i)].busy += duration_of(records[i]);
    result.busy += duration_of(records[i]);
  }
  for (const trace::CriticalPath::Link& link : result.summary.critical_path.links)
    result.operators[result.operator_of(link.record)].path += link.kernel;
  const auto dispatch =
      std::max(result.summary.receive_to_start.median, result.summary.doorbell_to_start.median);
  if (const std::int64_t chain = longest_chain(records, static_cast<std::int64_t>(dispatch));
      chain > 0)
    result.parallelism = static_cast<double>(result.busy) / static_cast<double>(chain);
  charge_idle_cores(swimlane, result);
  return result;
}

}  // namespace tw::report
