#pragma once

#include <cstdint>
#include <vector>

#include "runtime/cuda/recording.h"

namespace tw::cuda::detail {

/// Tasks of a Recording, each a producer of the next.
using Strand = std::vector<std::uint32_t>;

/// Covers the tasks with strands, listed in the order in which workers claim them. No strand's
/// first task depends on a later strand.
///
///   a0 -> a1 -> a2 -> c        {a0, a1, a2, c}
///         b0 -> b1 ---^        {b0, b1}
///
/// A strand goes on through a task with producers elsewhere only while `workers` suffice for all
/// the strands that are under way, so that few have to be parked. Any number can run the result.
std::vector<Strand> cut_into_strands(const Recording& recording, std::uint32_t workers);

}  // namespace tw::cuda::detail
