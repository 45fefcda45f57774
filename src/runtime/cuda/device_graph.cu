#include <algorithm>

#include "runtime/cuda/device_graph.h"
#include "runtime/cuda/strands.h"

namespace tw::cuda::detail {

DeviceGraph::DeviceGraph(Recording recording, std::uint32_t workers,
                         std::shared_ptr<const void> owner)
    : DeviceGraph(recording, lay_out(recording, cut_into_strands(recording, workers)), workers,
                  std::move(owner)) {}

DeviceGraph::DeviceGraph(Recording& recording, Image image, std::uint32_t workers,
                         std::shared_ptr<const void> owner)
    : recording_(std::move(recording)),
      owner_(std::move(owner)),
      task_at_(std::move(image.task_at)),
      armed_gates_(std::move(image.gates)),
      strands_(image.strands),
      workers_(std::min(workers, image.strands)),
      headers_(image.headers),
      arguments_(image.arguments),
      spilled_consumers_(image.spilled_consumers),
      gates_(armed_gates_),
      ready_queue_(image.ready_queue),
      counters_(std::vector<Counters>(2)) {
  recording_.arguments = std::vector<std::byte>();
}

Launch DeviceGraph::next_launch() const {
  Launch launch{};
  launch.headers = headers_.data();
  launch.arguments = arguments_.data();
  launch.spilled_consumers = spilled_consumers_.data();
  launch.gates = gates_.data();
  launch.ready_queue = ready_queue_.data();
  launch.counters = counters_.data() + side_;
  launch.next_counters = counters_.data() + (side_ ^ 1);
  launch.strands = strands_;
  launch.workers = workers_;
  return launch;
}

void DeviceGraph::reset() {
  gates_.assign(armed_gates_);
  ready_queue_.assign(std::vector(ready_queue_.size(), kNoPosition));
  counters_.assign(std::vector<Counters>(2));
}

}  // namespace tw::cuda::detail
