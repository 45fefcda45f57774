#pragma once

#include <cstdint>
#include <utility>

#include "support/tensor.h"

namespace tw {

/// Element `i` of the result is element `offset + dot(i, strides)` of the flattened source.
/// Transposes, slices and broadcasts are all of this form.
struct Strided {
  Shape shape;
  Shape strides;
  std::int64_t offset = 0;

  bool operator==(const Strided&) const = default;
};

Strided transposed(const Shape& source, const Shape& permutation);
Strided broadcast_to(const Shape& source, const Shape& shape);
Strided sliced(const Shape& source, int axis, std::int64_t start, std::int64_t extent,
               std::int64_t step = 1);

/// The same reads, with unit axes dropped and neighbouring axes merged where they can be.
Strided coalesced(const Strided& view);
/// True if the view reads all `count` elements once, in order.
bool is_identity(const Strided& view, std::int64_t count);
/// The first and the last element that a view which is not empty reads.
std::pair<std::int64_t, std::int64_t> reach_of(const Strided& view);
/// True if every read lies in a source of `count` elements.
bool stays_within(const Strided& view, std::int64_t count);

Tensor read_strided(const Tensor& source, const Strided& view);

}  // namespace tw
