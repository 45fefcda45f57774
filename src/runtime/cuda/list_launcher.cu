#include <algorithm>
#include <atomic>

#include "runtime/cuda/list_launcher.h"
#include "runtime/cuda/stall.h"

namespace tw::cuda::detail {
namespace {

std::optional<std::uint32_t> if_any(std::uint32_t task) {
  return task == kNoTask ? std::nullopt : std::optional(task);
}

}  // namespace

ListLauncher::ListLauncher(const ResidentKernel& kernel, const ListOptions& options,
                           const SharedLayout& shared, std::uint32_t workers)
    : timeout_(options.timeout),
      progress_(std::vector<ListProgress>(workers, {kNoTask, 0, 0})),
      failed_(std::vector<std::uint32_t>{0}),
      report_(allocate_mapped<FailureReport>(1)),
      held_at_failure_(allocate_mapped<std::uint32_t>(workers)),
      watch_(options.stream, options.timeout),
      call_{kernel, shared.first_page + shared.pages * shared.page_bytes, {}, options.stream} {
  ListLaunch& launch = call_.launch;
  launch.progress = progress_.data();
  launch.failed = failed_.data();
  launch.report = report_.get();
  launch.held_at_failure = held_at_failure_.get();
  launch.timeout_ns = std::chrono::nanoseconds(options.timeout).count();
  launch.shared = shared;
  launch.stages_ahead = options.stages_ahead;
}

void ListLauncher::launch(const std::shared_ptr<DeviceLists>& graph, const RunOptions& options) {
  if (graph->workers() == 0 || options.most_rounds == 0) return;
  require_no_capture(call_.stream);
  graph->launch(call_, options);
  in_flight_[graph->number()] = graph;
}

void ListLauncher::wait() {
  if (in_flight_.empty()) return;
  const auto stuck = watch_.wait(progress_);
  hung_ = stuck.has_value();
  const std::exception_ptr failure = reported();
  if (stuck && !failure) throw RuntimeError(describe_hang(*stuck));
  if (failure && !stuck) {
    for (const auto& [number, graph] : in_flight_) graph->spoil();
    failed_.assign({0});
    report_[0] = {};
  }
  if (!stuck) in_flight_.clear();
  if (failure) std::rethrow_exception(failure);
}

std::exception_ptr ListLauncher::reported() const {
  FailureReport& report = report_[0];
  // acquire: shows the rest of the report, and `held_at_failure_`.
  if (std::atomic_ref(report.written).load(std::memory_order_acquire) == 0) return nullptr;
  const DeviceLists& graph = *in_flight_.at(report.graph);
  if (report.raised_by != kNoTask) {
    return std::make_exception_ptr(
        TaskError("task " + std::to_string(report.raised_by) + " '" +
                      graph.recording().name_of(report.raised_by) + "' failed: " + report.message +
                      " (" + std::to_string(report.value) + ")",
                  TaskId{report.raised_by}, report.message, report.value));
  }
  Stall stall{{}, report.worker, timeout_, "the round to end"};
  for (std::uint32_t worker = 0; worker < graph.workers(); ++worker) {
    stall.held.push_back(if_any(held_at_failure_[worker]));
  }
  return std::make_exception_ptr(RuntimeError(describe(stall, graph.recording())));
}

std::string ListLauncher::describe_hang(const std::vector<ListProgress>& progress) const {
  const auto busy = std::ranges::find_if(
      progress, [](const ListProgress& worker) { return worker.task != kNoTask; });
  if (busy == progress.end()) return watch_.blame_other_work();
  Stall stall{{}, std::nullopt, watch_.patience()};
  for (const ListProgress& worker : progress) stall.held.push_back(if_any(worker.task));
  return describe(stall, in_flight_.at(busy->graph)->recording());
}

}  // namespace tw::cuda::detail
