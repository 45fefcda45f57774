#include <algorithm>
#include <atomic>
#include <unordered_set>

#include "runtime/cuda/launcher.h"
#include "runtime/cuda/stall.h"

namespace tw::cuda::detail {
namespace {

std::vector<Progress> idle(std::size_t workers) {
  return std::vector<Progress>(workers, {.position = kNoPosition, .run = 0});
}

std::optional<std::uint32_t> task_at(const DeviceGraph& graph, std::uint32_t position) {
  return position == kNoPosition ? std::nullopt : std::optional(graph.task_at(position));
}

}  // namespace

Launcher::Launcher(const RuntimeOptions& options, std::uint32_t workers)
    : options_(options),
      progress_(idle(workers)),
      stalled_(std::vector<std::uint32_t>{0}),
      report_(allocate_mapped<StallReport>(1)),
      held_at_stall_(allocate_mapped<std::uint32_t>(workers)),
      watch_(options.stream, options.timeout) {}

void Launcher::launch(const ResidentKernel& kernel, const std::shared_ptr<DeviceGraph>& graph,
                      Stamps* stamps) {
  if (graph->workers() == 0) return;
  require_no_capture(options_.stream);

  Launch launch = graph->next_launch();
  launch.progress = progress_.data();
  launch.stalled = stalled_.data();
  launch.report = report_.get();
  launch.held_at_stall = held_at_stall_.get();
  launch.stamps = stamps;
  launch.timeout_ns = std::chrono::nanoseconds(options_.timeout).count();
  launch.run = first_run_ + static_cast<std::uint32_t>(in_flight_.size());
  launch.fill = options_.fill;
  void* parameter = &launch;
  check(cudaLaunchCooperativeKernel(kernel.entry, launch.workers, kernel.threads, &parameter,
                                    options_.shared_bytes, options_.stream),
        "launching the resident kernel");
  graph->launched();
  in_flight_.push_back(graph);
}

void Launcher::wait() {
  if (in_flight_.empty()) return;
  const auto stuck = watch_.wait(progress_);
  hung_ = stuck.has_value();
  if (stuck) throw RuntimeError(has_report() ? describe_report() : describe_hang(*stuck));

  const std::string stall = has_report() ? describe_report() : "";
  if (!stall.empty()) recover();
  first_run_ += static_cast<std::uint32_t>(in_flight_.size());
  in_flight_.clear();
  if (!stall.empty()) throw RuntimeError(stall);
}

bool Launcher::has_report() const {
  // acquire: shows the rest of the report, and `held_at_stall_`.
  return std::atomic_ref(report_[0].written).load(std::memory_order_acquire) != 0;
}

std::string Launcher::describe_report() const {
  const DeviceGraph& graph = *in_flight_.at(report_[0].run - first_run_);
  Stall stall{{}, report_[0].worker, options_.timeout};
  for (std::uint32_t worker = 0; worker < graph.workers(); ++worker) {
    stall.held.push_back(task_at(graph, held_at_stall_[worker]));
  }
  return describe(stall, graph.recording());
}

std::string Launcher::describe_hang(const std::vector<Progress>& progress) const {
  const auto busy = std::find_if(progress.begin(), progress.end(), [](const Progress& worker) {
    return worker.position != kNoPosition;
  });
  if (busy == progress.end()) return watch_.blame_other_work();
  const DeviceGraph& graph = *in_flight_.at(busy->run - first_run_);
  Stall stall{{}, std::nullopt, watch_.patience()};
  for (const Progress& worker : progress) stall.held.push_back(task_at(graph, worker.position));
  return describe(stall, graph.recording());
}

void Launcher::recover() {
  std::unordered_set<DeviceGraph*> done;
  for (const auto& graph : in_flight_) {
    if (done.insert(graph.get()).second) graph->reset();
  }
  stalled_.assign({0});
  report_[0] = {};
}

}  // namespace tw::cuda::detail
