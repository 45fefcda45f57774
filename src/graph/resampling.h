#pragma once

#include "graph/builder.h"

namespace tw::graph {

/// What each result of a Resample reads, as tables [count, results]. No weight is zero, which would
/// turn a neighbour's infinity into NaN.
struct Taps {
  Tensor positions;  // Int32.
  Tensor weights;    // Float64.
};

/// For an axis that has `from` values.
Taps taps_of(const Resample& op, std::int64_t from);

/// As a gather, or a weighted sum of a few.
ValueId spell_resample(Builder& b, const Resample& op, ValueId x);

}  // namespace tw::graph
