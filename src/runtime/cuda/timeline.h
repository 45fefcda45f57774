#pragma once

#include <tilewright/cuda/detail/launch.h>
#include <tilewright/swimlane.h>

#include <span>

#include "runtime/cuda/recording.h"

namespace tw::cuda::detail {

/// For a join that runs nowhere. It is shown as taking no time, where its last producer ends.
inline constexpr std::uint32_t kNoWorker = kNoPosition;

/// Turns the stamps of one run, listed by task, into a swimlane that starts at zero.
///
/// The device's clock is shared but coarse, and cycle counters are fine but private. So the clock
/// places each task, and cycles measure within it. Their rate comes from the stamps themselves, or
/// from `nominal_ns_per_cycle` if the run is too short to tell.
Swimlane to_swimlane(const Recording& recording, std::span<const Stamps> stamps,
                     std::uint32_t workers, double nominal_ns_per_cycle);

}  // namespace tw::cuda::detail
