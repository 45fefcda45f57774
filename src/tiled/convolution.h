#pragma once

#include "tiled/emitter.h"

namespace tw::tiled {

/// A convolution or a pool. Its result has its channels last in memory, so the next one reads it as
/// it is.
struct Convolution {
  graph::Patches window;
  std::optional<View> weights = {};  // None for a pool.
  std::int64_t groups = 1;
  Reduction reduction = Reduction::kSum;
};

/// [n, c, size...] as [n, size..., c].
View channels_last(const View& image);

/// `shape` is that of the result. The epilogue's views are [rows, channels].
View emit_convolution(Emitter& emitter, const Convolution& op, const View& image,
                      const Shape& shape, const Expression& epilogue);

}  // namespace tw::tiled
