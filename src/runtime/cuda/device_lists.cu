#include <algorithm>
#include <limits>

#include "runtime/cuda/device_lists.h"

namespace tw::cuda::detail {
namespace {

template <class T>
void wipe(const Array<T>& array, cudaStream_t stream) {
  check(cudaMemsetAsync(array.data(), 0, array.span().size_bytes(), stream), "shutting the gates");
}

}  // namespace

DeviceLists::DeviceLists(Recording recording, const ListImage& image,
                         std::shared_ptr<const void> owner, std::uint32_t number)
    : recording_(std::move(recording)),
      owner_(std::move(owner)),
      number_(number),
      lists_(image.lists),
      records_(image.records),
      spilled_doorbells_(image.spilled_doorbells),
      loads_(image.loads),
      gates_(image.gates),
      counts_(image.lists.size()) {}

void DeviceLists::launch(KernelCall call, const RunOptions& options) {
  // An epoch that wrapped could meet an old request to stop.
  if (options.most_rounds > rounds_left_) {
    wipe(gates_, call.stream);
    wipe(counts_, call.stream);
    rounds_left_ = std::numeric_limits<std::uint32_t>::max();
  }
  rounds_left_ -= options.most_rounds;

  ListLaunch& launch = call.launch;
  launch.lists = lists_.data();
  launch.records = records_.data();
  launch.spilled_doorbells = spilled_doorbells_.data();
  launch.loads = loads_.data();
  launch.graph = number_;
  launch.workers = workers();
  launch.gates = gates_.data();
  launch.counts = counts_.data();
  launch.most_rounds = options.most_rounds;
  std::ranges::copy(options.parameters, launch.parameters);
  if (options.times_tasks && stamps_.size() == 0) stamps_ = Array<Stamps>(recording_.tasks.size());
  launch.stamps = options.times_tasks ? stamps_.data() : nullptr;
  void* argument = &launch;
  check(cudaLaunchCooperativeKernel(call.kernel.entry, launch.workers, call.kernel.threads,
                                    &argument, call.shared_bytes, call.stream),
        "launching the resident kernel");
  is_timed_ |= options.times_tasks;
}

std::vector<Stamps> DeviceLists::stamps() const {
  if (!is_timed_ && !recording_.tasks.empty()) {
    throw RuntimeError("a swimlane needs a launch that had 'times_tasks', and did not fail");
  }
  return stamps_.to_host();
}

}  // namespace tw::cuda::detail
