#pragma once

#include <tilewright/cuda/array.h>
#include <tilewright/cuda/detail/launch.h>
#include <tilewright/cuda/runtime_base.h>

#include "runtime/cuda/device_graph.h"
#include "runtime/cuda/stream_watch.h"

namespace tw::cuda::detail {

/// Launches graphs on one stream, and watches over them until they end.
class Launcher {
 public:
  Launcher(const RuntimeOptions& options, std::uint32_t workers);

  void launch(const ResidentKernel& kernel, const std::shared_ptr<DeviceGraph>& graph,
              Stamps* stamps);

  /// Throws RuntimeError if a worker timed out, or if the device makes no progress.
  void wait();

  /// Whether the last `wait` gave up on a kernel that still runs.
  bool hung() const { return hung_; }

 private:
  bool has_report() const;
  std::string describe_report() const;
  std::string describe_hang(const std::vector<Progress>& progress) const;
  void recover();

  RuntimeOptions options_;
  Array<Progress> progress_;
  Array<std::uint32_t> stalled_;
  Mapped<StallReport> report_;
  Mapped<std::uint32_t> held_at_stall_;
  StreamWatch watch_;

  std::vector<std::shared_ptr<DeviceGraph>> in_flight_;  // From `first_run_` on.
  std::uint32_t first_run_ = 0;
  bool hung_ = false;
};

}  // namespace tw::cuda::detail
