#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "targets/ipu21/target/target.h"

namespace tw::ipu {

/// What a block of the model is expected to ask of the chip that gets it.
struct BlockCost {
  Cycles cycles = 0;
  /// Of weights and cache, if it is the chip's first block.
  std::int64_t bytes = 0;
  /// And if it follows the block before, with which it may share weights.
  std::int64_t further_bytes = 0;
  /// Of the link phase, if there is a cut before it.
  Cycles link = 0;
};

std::int64_t bytes_in(std::span<const BlockCost> blocks);

/// The first block of each chip but the first, such that the slowest chip and the slowest link add
/// up to the least. Nothing if some chip would get no block, or more than `most_bytes`.
std::optional<std::vector<int>> balance(std::span<const BlockCost> blocks, int chips,
                                        std::int64_t most_bytes);

}  // namespace tw::ipu
