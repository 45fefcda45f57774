#pragma once

#include "targets/cuda/run/mirror.h"
#include "targets/cuda/run/page_cache.h"

namespace tw::gpu {

/// What a decoder's step takes beside its inputs.
struct Rows {
  PageCache* cache = nullptr;
  std::span<const tiled::Place> places = {};
};

/// What a check can look at.
struct Evidence {
  Mirror& mirror;
  const Weights& weights;
  const Locations& locations;
  const Binder& binder;
  const Rows& rows;
};

/// Throws Error unless what the device has just made of the operator is what the reference
/// interpreter makes of the same operands and the same rounded weights. Errors cannot build up from
/// one operator to the next, so the tolerance is tight, whatever the model. Of a large product
/// with weights it checks only some tasks, since all run the same code.
void check_operator(const tiled::Program& program, tiled::OperatorId op, const Evidence& evidence);

/// Throws Error, saying that the target is at fault.
[[noreturn]] void distrust(const std::string& what);

}  // namespace tw::gpu
