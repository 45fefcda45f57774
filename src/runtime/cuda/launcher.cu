#include <algorithm>
#include <atomic>
#include <thread>
#include <unordered_set>

#include "runtime/cuda/launcher.h"
#include "runtime/cuda/stall.h"

namespace tw::cuda::detail {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

/// A short run is worth spinning for. After that, a nap adds a few percent at most.
constexpr auto kSpin = 5ms;
constexpr auto kNap = 50us;

/// A second at least, which leaves a task that is merely slow the time to end.
std::chrono::milliseconds host_patience(const RuntimeOptions& options) {
  return std::max(options.timeout, 1000ms);
}

std::vector<Progress> idle(std::size_t workers) {
  return std::vector<Progress>(workers, {.position = kNoPosition, .run = 0});
}

template <class T>
T* allocate_mapped(std::size_t count) {
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, count * sizeof(T), cudaHostAllocMapped), "allocating host memory");
  std::uninitialized_value_construct_n(static_cast<T*>(memory), count);
  return static_cast<T*>(memory);
}

cudaStream_t create_side_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  return stream;
}

bool same_place(const Progress& a, const Progress& b) {
  return a.position == b.position && a.run == b.run;
}

std::optional<std::uint32_t> task_at(const DeviceGraph& graph, std::uint32_t position) {
  return position == kNoPosition ? std::nullopt : std::optional(graph.task_at(position));
}

}  // namespace

// Like FreeOnDevice, these have nobody to report to.
void Launcher::FreeOnHost::operator()(void* memory) const {
  static_cast<void>(cudaFreeHost(memory));
}
void Launcher::DestroyStream::operator()(cudaStream_t stream) const {
  static_cast<void>(cudaStreamDestroy(stream));
}

Launcher::Launcher(const RuntimeOptions& options, std::uint32_t workers)
    : options_(options),
      progress_(idle(workers)),
      stalled_(std::vector<std::uint32_t>{0}),
      report_(allocate_mapped<StallReport>(1)),
      held_at_stall_(allocate_mapped<std::uint32_t>(workers)),
      side_stream_(create_side_stream()) {}

void Launcher::launch(const ResidentKernel& kernel, const std::shared_ptr<DeviceGraph>& graph,
                      Stamps* stamps) {
  if (graph->workers() == 0) return;
  cudaStreamCaptureStatus capture{};
  check(cudaStreamIsCapturing(options_.stream, &capture), "looking at the stream");
  if (capture != cudaStreamCaptureStatusNone) {
    throw RuntimeError("a task graph cannot be captured into a CUDA graph: launch it directly");
  }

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
  hung_ = false;
  const auto patience = host_patience(options_);
  const Clock::time_point began = Clock::now();
  Clock::time_point next_look = began + kSpin;
  std::vector<Progress> before;
  while (!stream_is_done()) {
    const Clock::time_point now = Clock::now();
    if (now > next_look) {
      std::vector<Progress> progress = read_progress();
      if (std::equal(progress.begin(), progress.end(), before.begin(), before.end(), same_place)) {
        hung_ = true;
        throw RuntimeError(has_report() ? describe_report() : describe_hang(progress));
      }
      before = std::move(progress);
      next_look = now + patience;
    }
    if (now - began > kSpin) std::this_thread::sleep_for(kNap);
  }

  const std::string stall = has_report() ? describe_report() : "";
  if (!stall.empty()) recover();
  first_run_ += static_cast<std::uint32_t>(in_flight_.size());
  in_flight_.clear();
  if (!stall.empty()) throw RuntimeError(stall);
}

bool Launcher::stream_is_done() const {
  const cudaError_t status = cudaStreamQuery(options_.stream);
  if (status == cudaErrorNotReady) return false;
  check(status, "running tasks");
  return true;
}

std::vector<Progress> Launcher::read_progress() const {
  std::vector<Progress> progress(progress_.size());
  check(cudaMemcpyAsync(progress.data(), progress_.data(), progress_.span().size_bytes(),
                        cudaMemcpyDeviceToHost, side_stream_.get()),
        "running tasks");
  check(cudaStreamSynchronize(side_stream_.get()), "running tasks");
  return progress;
}

bool Launcher::has_report() const {
  // acquire: shows the rest of the report, and `held_at_stall_`.
  return std::atomic_ref(report_->written).load(std::memory_order_acquire) != 0;
}

std::string Launcher::describe_report() const {
  const DeviceGraph& graph = *in_flight_.at(report_->run - first_run_);
  Stall stall{{}, report_->worker, options_.timeout};
  for (std::uint32_t worker = 0; worker < graph.workers(); ++worker) {
    stall.held.push_back(task_at(graph, held_at_stall_[worker]));
  }
  return describe(stall, graph.recording());
}

std::string Launcher::describe_hang(const std::vector<Progress>& progress) const {
  const auto patience = host_patience(options_);
  const auto busy = std::find_if(progress.begin(), progress.end(), [](const Progress& worker) {
    return worker.position != kNoPosition;
  });
  if (busy == progress.end()) {
    return "other work kept the stream or the device busy for " + std::to_string(patience.count()) +
           " ms. If that is expected, raise RuntimeOptions::timeout";
  }
  const DeviceGraph& graph = *in_flight_.at(busy->run - first_run_);
  Stall stall{{}, std::nullopt, patience};
  for (const Progress& worker : progress) stall.held.push_back(task_at(graph, worker.position));
  return describe(stall, graph.recording());
}

void Launcher::recover() {
  std::unordered_set<DeviceGraph*> done;
  for (const auto& graph : in_flight_) {
    if (done.insert(graph.get()).second) graph->reset();
  }
  stalled_.assign({0});
  *report_ = {};
}

}  // namespace tw::cuda::detail
