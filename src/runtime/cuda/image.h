#pragma once

#include <tilewright/cuda/detail/launch.h>

#include <vector>

#include "runtime/cuda/recording.h"
#include "runtime/cuda/strands.h"

namespace tw::cuda::detail {

/// The tables of a Launch, on the host.
struct Image {
  std::uint32_t strands = 0;
  std::vector<TaskHeader> headers;
  std::vector<std::byte> arguments;
  std::vector<std::uint32_t> spilled_consumers;
  std::vector<std::uint32_t> gates;        // Armed.
  std::vector<std::uint32_t> ready_queue;  // Empty slots, one for each gated task.
  std::vector<std::uint32_t> task_at;      // From a position to a task of the Recording.
};

/// Gives each task its position, and keeps the edges that the order within strands does not imply.
Image lay_out(const Recording& recording, const std::vector<Strand>& strands);

}  // namespace tw::cuda::detail
