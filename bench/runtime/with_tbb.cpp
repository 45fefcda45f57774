#include <oneapi/tbb/flow_graph.h>
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/task_group.h>

#include <algorithm>
#include <deque>

#include "contenders.h"

namespace tw::bench {
namespace {

namespace flow = oneapi::tbb::flow;
using oneapi::tbb::global_control;

template <class Node>
class FlowGraph {
 public:
  explicit FlowGraph(const Workload& workload) {
    for (std::uint32_t task = 0; task < workload.size(); ++task) {
      Node& node = nodes_.emplace_back(graph_, [&workload, task](flow::continue_msg) noexcept {
        workload.run_task(task);
        return flow::continue_msg();
      });
      const std::vector<std::uint32_t>& producers = workload.tasks[task].producers;
      for (const std::uint32_t producer : producers) flow::make_edge(nodes_[producer], node);
      if (producers.empty()) roots_.push_back(&node);
    }
  }

  void run() {
    for (Node* root : roots_) root->try_put(flow::continue_msg());
    graph_.wait_for_all();
  }

 private:
  flow::graph graph_;
  std::deque<Node> nodes_;
  std::vector<Node*> roots_;
};

template <class Node>
Contender flow_graph(const char* name, Mode mode) {
  return {name, mode, [mode](const Workload& workload, int runs) {
            if (workload.passes > 1) return Samples();
            const global_control threads(global_control::max_allowed_parallelism, kThreads);
            if (mode == Mode::kStreamed) {
              return time_runs(runs, [&] { FlowGraph<Node>(workload).run(); });
            }
            FlowGraph<Node> graph(workload);
            return time_runs(runs, [&] { graph.run(); });
          }};
}

Samples time_task_group(const Workload& workload, int runs) {
  const auto has_producers = [](const TaskShape& task) { return !task.producers.empty(); };
  if (workload.passes > 1 || std::ranges::any_of(workload.tasks, has_producers)) return {};
  const global_control threads(global_control::max_allowed_parallelism, kThreads);
  oneapi::tbb::task_group group;
  return time_runs(runs, [&] {
    for (std::uint32_t task = 0; task < workload.size(); ++task) {
      group.run([&workload, task] { workload.run_task(task); });
    }
    group.wait();
  });
}

}  // namespace

Contenders tbb() {
  using Node = flow::continue_node<flow::continue_msg>;
  using InlineNode = flow::continue_node<flow::continue_msg, flow::lightweight>;
  return {flow_graph<Node>("oneTBB flow graph", Mode::kStreamed),
          flow_graph<Node>("oneTBB flow graph", Mode::kReplayed),
          flow_graph<InlineNode>("oneTBB lightweight", Mode::kStreamed),
          flow_graph<InlineNode>("oneTBB lightweight", Mode::kReplayed),
          {"oneTBB task_group", Mode::kStreamed, time_task_group}};
}

}  // namespace tw::bench
