#pragma once

#include <tilewright/cuda/array.h>
#include <tilewright/cuda/detail/launch.h>

#include "runtime/cuda/image.h"
#include "runtime/cuda/recording.h"

namespace tw::cuda::detail {

/// A recording, planned for `workers` and uploaded. A run that ends leaves it ready for the next.
class DeviceGraph {
 public:
  /// `owner` stands for the runtime whose kernels the tasks name.
  DeviceGraph(Recording recording, std::uint32_t workers, std::shared_ptr<const void> owner);

  const Recording& recording() const { return recording_; }
  std::uint32_t task_at(std::uint32_t position) const { return task_at_.at(position); }
  std::uint32_t workers() const { return workers_; }
  const void* owner() const { return owner_.get(); }

  /// The graph's share of the next launch. Call `launched` if that launch is made.
  Launch next_launch() const;
  void launched() { side_ ^= 1; }

  /// Undoes what an abandoned run left behind.
  void reset();

 private:
  DeviceGraph(Recording& recording, Image image, std::uint32_t workers,
              std::shared_ptr<const void> owner);

  Recording recording_;
  std::shared_ptr<const void> owner_;
  std::vector<std::uint32_t> task_at_;
  std::vector<std::uint32_t> armed_gates_;
  std::uint32_t strands_;
  std::uint32_t workers_;
  std::uint32_t side_ = 0;  // Runs take turns with the two sets of counters.

  Array<TaskHeader> headers_;
  Array<std::byte> arguments_;
  Array<std::uint32_t> spilled_consumers_;
  Array<std::uint32_t> gates_;
  Array<std::uint32_t> ready_queue_;
  Array<Counters> counters_;
};

}  // namespace tw::cuda::detail
