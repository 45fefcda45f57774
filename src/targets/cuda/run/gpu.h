#pragma once

#include <tilewright/cuda/array.h>
#include <tilewright/cuda/list_runtime_base.h>

#include <map>

#include "runtime/cuda/stream_watch.h"
#include "targets/cuda/plan.h"

namespace tw::gpu {

using Bytes = cuda::Array<std::byte>;

bool has_device();

/// The current device, as one model uses it: a stream, the resident kernel, and the memory that
/// its programs take turns with.
class Gpu {
 public:
  /// Throws RuntimeError if there is no usable one.
  explicit Gpu(bool profiles);

  /// Such as "NVIDIA H200".
  const std::string& name() const { return name_; }
  const Card& card() const { return card_; }
  cuda::ListRuntimeBase& runtime(Int scratch_bytes);
  /// Whether a task has never ended. Freeing memory would then never end either.
  bool is_hung() const;

  /// The device's memory that is free at this moment.
  std::int64_t spare_bytes() const;
  /// At least so many bytes. A program keeps what it got, even if a later one needs more.
  std::shared_ptr<const Bytes> workspace(std::int64_t bytes);

  // In order with the launches. The bytes may change as soon as `upload` returns.
  void upload(void* to, std::span<const std::byte> bytes);
  void download(std::span<std::byte> to, const void* from);
  void copy(void* to, const void* from, std::size_t bytes);
  void wipe(const Bytes& bytes);

  /// Launches the graph and waits. If the GPU is profiled, its tasks join the swimlane.
  void run(Int scratch_bytes, const cuda::ListGraph& graph, cuda::RunOptions options);
  /// Gives the graphs that have run since the last call, one after another, with no time for the
  /// host between. That is slow, so it is put off until a report asks, and times no run.
  std::function<Swimlane()> take_swimlane();

  /// Bytes a second that a copy within the device's memory reads and writes.
  double copy_bandwidth();

 private:
  void await_stream(std::string_view doing);

  std::string name_;
  Card card_;
  bool profiles_;
  cuda::detail::Stream stream_;
  cuda::detail::Mapped<std::byte> outbox_;  // What uploads are waiting to read.
  std::size_t outbox_used_ = 0;
  std::map<Int, cuda::ListRuntimeBase> runtimes_;  // By their scratch bytes.
  std::shared_ptr<const Bytes> workspace_;
  std::vector<std::pair<cuda::ListRuntimeBase*, cuda::ListGraph>> timed_;
};

}  // namespace tw::gpu
