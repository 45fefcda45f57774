#include <tilewright/cuda/detail/launch.h>

#include <algorithm>
#include <string>
#include <thread>

#include "runtime/cuda/stream_watch.h"

namespace tw::cuda::detail {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

/// A short run is worth spinning for. After that, a nap adds a few percent at most.
constexpr auto kSpin = 5ms;
constexpr auto kNap = 50us;
constexpr std::chrono::hours kLongestTimeout{24 * 365};

bool is_done(cudaStream_t stream) {
  const cudaError_t status = cudaStreamQuery(stream);
  if (status == cudaErrorNotReady) return false;
  check(status, "running tasks");
  return true;
}

}  // namespace

// Like FreeOnDevice, these have nobody to report to.
void FreeOnHost::operator()(void* memory) const { static_cast<void>(cudaFreeHost(memory)); }
void DestroyStream::operator()(cudaStream_t stream) const {
  static_cast<void>(cudaStreamDestroy(stream));
}

Stream create_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  return Stream(stream);
}

void require_no_capture(cudaStream_t stream) {
  cudaStreamCaptureStatus capture{};
  check(cudaStreamIsCapturing(stream, &capture), "looking at the stream");
  if (capture != cudaStreamCaptureStatusNone) {
    throw RuntimeError("a task graph cannot be captured into a CUDA graph: launch it directly");
  }
}

StreamWatch::StreamWatch(cudaStream_t stream, std::chrono::milliseconds timeout)
    : stream_(stream), patience_(std::max(timeout, 1000ms)) {
  if (timeout.count() <= 0 || timeout > kLongestTimeout) {
    throw RuntimeError("the option 'timeout' must be between a millisecond and a year");
  }
}

bool StreamWatch::wait(const void* progress, std::span<std::byte> seen) const {
  const Clock::time_point began = Clock::now();
  Clock::time_point next_look = began + kSpin;
  std::vector<std::byte> before;
  while (!is_done(stream_)) {
    const Clock::time_point now = Clock::now();
    if (now > next_look) {
      check(cudaMemcpyAsync(seen.data(), progress, seen.size(), cudaMemcpyDeviceToHost,
                            side_stream_.get()),
            "running tasks");
      check(cudaStreamSynchronize(side_stream_.get()), "running tasks");
      if (std::ranges::equal(seen, before)) return false;
      before.assign(seen.begin(), seen.end());
      next_look = now + patience_;
    }
    if (now - began > kSpin) std::this_thread::sleep_for(kNap);
  }
  return true;
}

std::string StreamWatch::blame_other_work() const {
  return "other work kept the stream or the device busy for " + std::to_string(patience_.count()) +
         " ms" + kTimeoutAdvice;
}

}  // namespace tw::cuda::detail
