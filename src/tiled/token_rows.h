#pragma once

#include "graph/builder.h"
#include "tiled/view.h"

namespace tw::tiled {

/// The tokens of a batch, [sequences, length], and which are real.
struct TokenGrid {
  std::int64_t sequences = 0;
  std::int64_t length = 0;
  Shape real;  // Their places in the flattened grid, in order.

  std::int64_t count() const { return sequences * length; }
  /// Whether the shape starts with [sequences, length], or with their product.
  bool leads(const Shape& shape) const {
    return (shape.size() > 1 && shape[0] == sequences && shape[1] == length) ||
           (!shape.empty() && shape[0] == count());
  }
};

/// A tensor of which only the real tokens' part is computed.
struct TokenRows {
  graph::ValueId rows;  // [real tokens, ...]
  std::int64_t width;   // The elements of a row.
  /// How the tensor would read the rows if every token had one.
  Strided layout;
  /// Whether the other tokens' elements are known to be zero.
  bool is_zero_elsewhere = false;

  /// The axes that choose the token, outermost first. Nothing unless they run through the whole
  /// grid once, and the others stay within a row.
  std::optional<Shape> token_axes(const TokenGrid& grid) const;
  /// Whether it reads no token but real ones.
  bool reads_only(const TokenGrid& grid) const;
};

/// The leading axes of the shape that make up the grid, if it starts with [sequences, length] or
/// their product, and has more.
std::optional<Shape> leading_token_axes(const Shape& shape, const TokenGrid& grid);

/// The token axes, and then the others.
Shape tokens_first(const Shape& token_axes, int rank);

}  // namespace tw::tiled
