#pragma once

#include <tilewright/cuda/array.h>

#include <chrono>
#include <optional>

/// What the host needs to follow a resident kernel.
namespace tw::cuda::detail {

struct FreeOnHost {
  void operator()(void* memory) const;
};
/// Host memory that the device can write, and that the host can read while a kernel runs.
template <class T>
using Mapped = std::unique_ptr<T[], FreeOnHost>;  // NOLINT(modernize-avoid-c-arrays)

template <class T>
Mapped<T> allocate_mapped(std::size_t count) {
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, count * sizeof(T), cudaHostAllocMapped), "allocating host memory");
  std::uninitialized_value_construct_n(static_cast<T*>(memory), count);
  return Mapped<T>(static_cast<T*>(memory));
}

struct DestroyStream {
  void operator()(cudaStream_t stream) const;
};
using Stream = std::unique_ptr<CUstream_st, DestroyStream>;
/// One that does not wait for the default stream.
Stream create_stream();

/// A captured launch would run when nothing watches it.
void require_no_capture(cudaStream_t stream);

class StreamWatch {
 public:
  /// Throws RuntimeError for a timeout that is out of range.
  StreamWatch(cudaStream_t stream, std::chrono::milliseconds timeout);

  /// A second at least, which leaves a task that is merely slow the time to end.
  std::chrono::milliseconds patience() const { return patience_; }

  /// Waits until the stream is done. If `progress` stands still for too long, returns it instead.
  template <class Progress>
  std::optional<std::vector<Progress>> wait(const Array<Progress>& progress) const {
    std::vector<Progress> seen(progress.size());
    if (wait(progress.data(), std::as_writable_bytes(std::span(seen)))) return std::nullopt;
    return seen;
  }

  /// For when that shows no worker at work.
  std::string blame_other_work() const;

 private:
  bool wait(const void* progress, std::span<std::byte> seen) const;

  cudaStream_t stream_;
  std::chrono::milliseconds patience_;
  Stream side_stream_ = create_stream();  // Reads progress during a run.
};

}  // namespace tw::cuda::detail
