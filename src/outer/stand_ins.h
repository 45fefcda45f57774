#pragma once

#include "outer/block.h"
#include "outer/executor.h"

/// A loop of no passes has empty outputs, whose other axes are those of the body's results. To find
/// them, the executor goes through the body once with zeros in place of computed values.
namespace tw::outer {

/// Nothing for a sequence.
using ResultTypes = std::vector<std::optional<TensorType>>;

/// It only imports each piece. A result is zeros, unless it follows from shapes and a few integers.
/// Throws Error after some hundreds of pieces, since an inner loop may not end on such values.
Target stand_in_target();

/// An empty tensor becomes zeros, with `size` in place of each 0 in its shape.
Value with_empty_axes_as(std::int64_t size, const Value& value);

ResultTypes types_of(const Values& results);

/// With 0 for each size that differs. Nothing if anything else does.
std::optional<ResultTypes> common_types(ResultTypes first, const ResultTypes& second);

}  // namespace tw::outer
