#pragma once

#include <tilewright/cuda/array.h>
#include <tilewright/cuda/list_runtime_base.h>

#include "runtime/cuda/list_image.h"

namespace tw::cuda::detail {

struct KernelCall {
  ResidentKernel kernel;
  std::size_t shared_bytes;
  ListLaunch launch;
  cudaStream_t stream;
};

/// A graph's lists, and the state of its gates, in device memory.
class DeviceLists {
 public:
  DeviceLists(Recording recording, const ListImage& image, std::shared_ptr<const void> owner,
              std::uint32_t number);

  const Recording& recording() const { return recording_; }
  const void* owner() const { return owner_.get(); }
  std::uint32_t number() const { return number_; }
  std::uint32_t workers() const { return lists_.size(); }

  /// `call` lacks only the graph's part and the options.
  void launch(KernelCall call, const RunOptions& options);

  /// After a launch that did not run to its end.
  void spoil() {
    rounds_left_ = 0;
    is_timed_ = false;
  }

  /// By task. Throws RuntimeError unless a launch has timed them, and none has failed since.
  std::vector<Stamps> stamps() const;

 private:
  Recording recording_;
  std::shared_ptr<const void> owner_;
  std::uint32_t number_;

  Array<List> lists_;
  Array<std::byte> records_;
  Array<std::uint32_t> spilled_doorbells_;
  Array<StagedLoad> loads_;
  Array<Gate> gates_;
  Array<WorkerCounts> counts_;
  Array<Stamps> stamps_{0};
  bool is_timed_ = false;

  std::uint32_t rounds_left_ = 0;  // Before the state has to be wiped.
};

}  // namespace tw::cuda::detail
