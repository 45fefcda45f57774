#pragma once

#include <optional>

#include "support/error.h"
#include "support/tensor.h"

namespace tw {

/// A part of a matrix in a file. One with more than kMaxElements values can only be read in parts.
struct RowRange {
  std::int64_t first;
  std::int64_t count;
};

struct BytesOfRows {
  std::int64_t first;
  std::int64_t count;
};

/// Gives a tensor of so many `bytes` the shape of these rows, if there are any, and finds their
/// bytes.
inline BytesOfRows narrow_to(std::optional<RowRange> rows, const std::string& name, Shape& shape,
                             std::int64_t bytes) {
  if (!rows) return {0, bytes};
  require(shape.size() == 2 && rows->first + rows->count <= shape[0],
          "the weight '{}' is {}, but the configuration needs at least {} rows", name,
          to_string(shape), rows->first + rows->count);
  const std::int64_t each = bytes / std::exchange(shape[0], rows->count);
  return {rows->first * each, rows->count * each};
}

}  // namespace tw
