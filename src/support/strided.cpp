#include "support/strided.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "support/error.h"
#include "support/shown.h"

namespace tw {
namespace {

std::int64_t start_of_row(const Strided& view, std::int64_t row) {
  std::int64_t start = view.offset;
  for (std::int64_t axis = std::ssize(view.shape) - 2; axis >= 0; --axis) {
    start += row % view.shape[axis] * view.strides[axis];
    row /= view.shape[axis];
  }
  return start;
}

}  // namespace

Strided transposed(const Shape& source, const Shape& permutation) {
  Shape sorted = permutation;
  std::ranges::sort(sorted);
  bool valid = sorted.size() == source.size();
  for (std::int64_t axis = 0; valid && axis < std::ssize(sorted); ++axis)
    valid = sorted[axis] == axis;
  require(valid, "{} is not a permutation of {} axes", shown(permutation), source.size());
  const Shape dense = dense_strides(source);
  Strided view;
  for (const std::int64_t axis : permutation) {
    view.shape.push_back(source[axis]);
    view.strides.push_back(dense[axis]);
  }
  return view;
}

Strided broadcast_to(const Shape& source, const Shape& shape) {
  return {shape, broadcast_strides(source, shape)};
}

Strided sliced(const Shape& source, int axis, std::int64_t start, std::int64_t extent,
               std::int64_t step) {
  Strided view{source, dense_strides(source)};
  view.offset = start * view.strides[axis];
  view.shape[axis] = extent;
  if (extent > 1) view.strides[axis] *= step;
  return view;
}

Strided coalesced(const Strided& view) {
  Strided result{{}, {}, view.offset};
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.shape[axis] == 1) continue;
    if (!result.shape.empty() && result.strides.back() == view.strides[axis] * view.shape[axis]) {
      result.shape.back() *= view.shape[axis];
      result.strides.back() = view.strides[axis];
    } else {
      result.shape.push_back(view.shape[axis]);
      result.strides.push_back(view.strides[axis]);
    }
  }
  if (result.shape.empty()) return {{1}, {1}, view.offset};
  return result;
}

bool is_identity(const Strided& view, std::int64_t count) {
  return coalesced(view) == Strided{{count}, {1}};
}

std::pair<std::int64_t, std::int64_t> reach_of(const Strided& view) {
  std::int64_t lowest = view.offset;
  std::int64_t highest = view.offset;
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis)
    (view.strides[axis] < 0 ? lowest : highest) += view.strides[axis] * (view.shape[axis] - 1);
  return {lowest, highest};
}

bool stays_within(const Strided& view, std::int64_t count) {
  if (view.shape.size() != view.strides.size()) return false;
  if (element_count(view.shape) == 0) return true;
  if (view.offset < 0 || view.offset >= count) return false;
  const auto too_long = [](auto stride) { return stride < -kMaxElements || stride > kMaxElements; };
  if (std::ranges::any_of(view.strides, too_long)) return false;
  const auto [lowest, highest] = reach_of(view);
  return lowest >= 0 && highest < count;
}

Tensor read_strided(const Tensor& source, const Strided& view) {
  if (is_identity(view, source.count())) return source.reshaped(view.shape);
  Tensor result({source.dtype(), view.shape});
  if (result.count() == 0) return result;
  const Strided walk = coalesced(view);
  const std::int64_t width = walk.shape.back();
  const std::int64_t step = walk.strides.back();
  with_storage(source.dtype(), [&]<class T>(T) {
    const auto in = source.span<T>();
    const auto out = result.mutable_span<T>();
    const std::int64_t rows = std::ssize(out) / width;
    // In a transpose, neighbouring rows read the same cache lines, so they go in short stretches.
    constexpr std::int64_t kBlock = 32;
    const std::int64_t stretch = step > 1 ? kBlock : width;
    std::array<std::int64_t, kBlock> starts{};
    InterruptCounter interrupts;
    for (std::int64_t first = 0; first < rows; first += kBlock) {
      const std::int64_t count = std::min(kBlock, rows - first);
      for (std::int64_t row = 0; row < count; ++row) starts[row] = start_of_row(walk, first + row);
      for (std::int64_t column = 0; column < width; column += stretch) {
        const std::int64_t end = std::min(width, column + stretch);
        interrupts.count(count * (end - column));
        for (std::int64_t row = 0; row < count; ++row) {
          const T* from = &in[starts[row]];
          T* to = &out[(first + row) * width];
          for (std::int64_t i = column; i < end; ++i) to[i] = from[i * step];
        }
      }
    }
  });
  return result;
}

}  // namespace tw
