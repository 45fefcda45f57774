#pragma once

#include <map>

#include "runtime/cuda/device_lists.h"
#include "runtime/cuda/stream_watch.h"

namespace tw::cuda::detail {

/// Launches graphs of lists on one stream, and watches over them until they end.
class ListLauncher {
 public:
  ListLauncher(const ResidentKernel& kernel, const ListOptions& options, const SharedLayout& shared,
               std::uint32_t workers);

  void launch(const std::shared_ptr<DeviceLists>& graph, const RunOptions& options);

  /// Throws RuntimeError if a worker failed, or if the device makes no progress.
  void wait();

  /// Whether the last `wait` gave up on a kernel that still runs.
  bool hung() const { return hung_; }

 private:
  /// Null if no worker has reported a failure.
  std::exception_ptr reported() const;
  std::string describe_hang(const std::vector<ListProgress>& progress) const;

  std::chrono::milliseconds timeout_;
  Array<ListProgress> progress_;
  Array<std::uint32_t> failed_;
  Mapped<FailureReport> report_;
  Mapped<std::uint32_t> held_at_failure_;
  StreamWatch watch_;
  KernelCall call_;  // The runtime's part.

  std::map<std::uint32_t, std::shared_ptr<DeviceLists>> in_flight_;  // By number.
  bool hung_ = false;
};

}  // namespace tw::cuda::detail
