#pragma once

#include "targets/cuda/run/mirror.h"
#include "targets/cuda/run/page_cache.h"

namespace tw::gpu {

/// What a decoder's step takes beside its inputs.
struct Rows {
  PageCache* cache = nullptr;
  std::span<const tiled::Place> places = {};
};

/// Throws Error unless what the device has just made of the operator is what the reference
/// interpreter makes of the same operands and the same rounded weights. Errors cannot build up from
/// one operator to the next, so the tolerance is tight, whatever the model.
void check_operator(const tiled::Program& program, const tiled::Operator& op, Mirror& mirror,
                    const Weights& weights, const Rows& rows);

/// Throws Error, saying that the target is at fault.
[[noreturn]] void distrust(const std::string& what);

}  // namespace tw::gpu
