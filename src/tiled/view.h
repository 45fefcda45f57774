#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "support/strided.h"

namespace tw::tiled {

enum class BufferId : std::uint32_t {};

struct Range {
  std::int64_t first;
  std::int64_t count;
};
/// A range along each of the leading axes. The other axes are whole.
using Box = absl::InlinedVector<Range, 3>;

/// A tensor as it lies in a buffer. Reshapes, transposes, slices and broadcasts only change this.
struct View {
  BufferId buffer{};
  Strided layout;

  const Shape& shape() const { return layout.shape; }
  int rank() const { return static_cast<int>(layout.shape.size()); }
  std::int64_t count() const { return element_count(layout.shape); }
  /// Axes count from the end if negative.
  std::int64_t extent(int axis) const { return layout.shape[axis < 0 ? axis + rank() : axis]; }
  std::int64_t stride(int axis) const { return layout.strides[axis < 0 ? axis + rank() : axis]; }
  /// Whether the elements lie one after another, in order.
  bool is_dense() const;
  bool has_dense_rows() const { return extent(-1) == 1 || stride(-1) == 1; }

  /// What `op` makes of this view, unless that needs a copy.
  std::optional<View> through(const Strided& op) const;
  std::optional<View> reshaped(const Shape& shape) const;
  View broadcast(const Shape& shape) const;
  /// A stack of matrices, spread over the outer axes of `stack`.
  View over(Shape stack) const;
  View permuted(const Shape& order) const;
  /// With the last two axes swapped.
  View transposed() const;
  View within(const Box& box) const;

  bool operator==(const View&) const = default;
};

Strided dense(const Shape& shape);
/// The same with its axes in this order in memory, from the outermost.
Strided in_order(const Shape& shape, const Shape& order);

/// The axes from the longest stride to the shortest, as far as the view has them in any order.
Shape axes_by_stride(const View& view);

/// Views of one shape, with as few axes as they allow but at least two. With `keep_rows`, the last
/// axis stays as it is.
std::vector<View> coalesce_together(std::vector<View> views, bool keep_rows);

/// Calls `work(offsets)` with where each matrix, the last two axes, starts in each of the views.
template <std::size_t kCount, class Work>
void for_each_matrix(const std::array<View, kCount>& views, Work work) {
  const int outer_axes = views[0].rank() - 2;
  std::int64_t matrices = 1;
  for (int axis = 0; axis < outer_axes; ++axis) matrices *= views[0].extent(axis);
  for (std::int64_t matrix = 0; matrix < matrices; ++matrix) {
    std::array<std::int64_t, kCount> offsets;
    for (std::size_t i = 0; i < kCount; ++i) offsets[i] = views[i].layout.offset;
    std::int64_t rest = matrix;
    for (int axis = outer_axes; rest > 0; rest /= views[0].extent(axis)) {
      const std::int64_t index = rest % views[0].extent(--axis);
      for (std::size_t i = 0; i < kCount; ++i) offsets[i] += index * views[i].stride(axis);
    }
    work(offsets);
  }
}

/// Elements that hold all of a view: `rows` runs of `length`, `pitch` apart.
struct Footprint {
  std::int64_t first;
  std::int64_t length;
  std::int64_t rows;
  std::int64_t pitch;
};
Footprint footprint_of(const Strided& layout);

}  // namespace tw::tiled
