#pragma once

#include <tilewright/cuda/detail/launch.h>

#include <chrono>
#include <optional>
#include <span>
#include <string>

#include "runtime/cuda/recording.h"

namespace tw::cuda::detail {

/// What the workers were doing when a wait timed out.
struct Stall {
  std::vector<std::optional<std::uint32_t>> held;  // By worker: the task it ran or waited for.
  std::optional<std::uint32_t> waiter;             // The worker that timed out; none for the host.
  std::chrono::milliseconds timeout{};
  const char* idle_wait = "a parked task to become ready";  // What a worker with no task waits for.
};

/// Names the task that waited, what it waited for, and the task at the root of the delay.
std::string describe(const Stall& stall, const Recording& recording);

}  // namespace tw::cuda::detail
