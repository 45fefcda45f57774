#include "tiled/view.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace tw::tiled {

Strided dense(const Shape& shape) { return {shape, dense_strides(shape)}; }

Strided in_order(const Shape& shape, const Shape& order) {
  Strided layout = dense(shape);
  std::int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis)
    layout.strides[*axis] = std::exchange(stride, stride * shape[*axis]);
  return layout;
}

bool View::is_dense() const {
  std::int64_t next = 1;
  for (std::size_t axis = layout.shape.size(); axis-- > 0; next *= layout.shape[axis]) {
    if (layout.shape[axis] != 1 && layout.strides[axis] != next) return false;
  }
  return true;
}

/// An index into this view is a number with a digit for each axis. `op` needs no copy if each of
/// its own axes changes one digit only, and never carries into the next.
std::optional<View> View::through(const Strided& op) const {
  if (is_dense()) return View{buffer, {op.shape, op.strides, layout.offset + op.offset}};
  const Strided source = coalesced(layout);
  const Shape places = dense_strides(source.shape);
  View result{buffer, {op.shape, Shape(op.shape.size(), 0), source.offset}};
  Shape lowest(places.size());
  for (std::size_t digit = 0; digit < places.size(); ++digit) {
    lowest[digit] = op.offset / places[digit] % source.shape[digit];
    result.layout.offset += lowest[digit] * source.strides[digit];
  }
  Shape highest = lowest;
  for (std::size_t axis = 0; axis < op.shape.size(); ++axis) {
    const std::int64_t stride = op.strides[axis];
    if (op.shape[axis] == 1 || stride == 0) continue;
    std::size_t digit = 0;
    while (places[digit] > std::abs(stride)) ++digit;
    const std::int64_t step = stride / places[digit];
    (step < 0 ? lowest : highest)[digit] += step * (op.shape[axis] - 1);
    if (stride % places[digit] != 0 || lowest[digit] < 0 || highest[digit] >= source.shape[digit])
      return {};
    result.layout.strides[axis] = step * source.strides[digit];
  }
  return result;
}

std::optional<View> View::reshaped(const Shape& shape) const {
  if (shape == layout.shape) return *this;
  if (is_dense()) return View{buffer, {shape, dense_strides(shape), layout.offset}};
  return through(dense(shape));
}

View View::broadcast(const Shape& shape) const {
  View result{buffer, {shape, Shape(shape.size(), 0), layout.offset}};
  for (int axis = 0; axis < rank(); ++axis) {
    if (extent(axis) != 1) result.layout.strides[shape.size() - rank() + axis] = stride(axis);
  }
  return result;
}

View View::over(Shape stack) const {
  std::copy(shape().end() - 2, shape().end(), stack.end() - 2);
  return broadcast(stack);
}

View View::permuted(const Shape& order) const {
  View result = *this;
  for (std::size_t axis = 0; axis < order.size(); ++axis) {
    result.layout.shape[axis] = layout.shape[order[axis]];
    result.layout.strides[axis] = layout.strides[order[axis]];
  }
  return result;
}

View View::transposed() const {
  View result = *this;
  std::swap(result.layout.shape[rank() - 1], result.layout.shape[rank() - 2]);
  std::swap(result.layout.strides[rank() - 1], result.layout.strides[rank() - 2]);
  return result;
}

View View::within(const Box& box) const {
  View result = *this;
  for (std::size_t axis = 0; axis < box.size(); ++axis) {
    result.layout.offset += box[axis].first * layout.strides[axis];
    result.layout.shape[axis] = box[axis].count;
  }
  return result;
}

Shape axes_by_stride(const View& view) {
  Shape order(view.rank());
  std::iota(order.begin(), order.end(), 0);
  Shape moving;  // An axis of one element, or one that is broadcast, keeps its place.
  std::ranges::copy_if(order, std::back_inserter(moving), [&](std::int64_t axis) {
    return view.layout.shape[axis] > 1 && view.layout.strides[axis] != 0;
  });
  Shape sorted = moving;
  std::ranges::stable_sort(sorted, std::greater(),
                           [&](std::int64_t axis) { return std::abs(view.layout.strides[axis]); });
  for (std::size_t i = 0; i < moving.size(); ++i) order[moving[i]] = sorted[i];
  return order;
}

std::vector<View> coalesce_together(std::vector<View> views, bool keep_rows) {
  const auto erase_axis = [&](int axis) {
    for (View& view : views) {
      view.layout.shape.erase(view.layout.shape.begin() + axis);
      view.layout.strides.erase(view.layout.strides.begin() + axis);
    }
  };
  const int kept = keep_rows ? 1 : 0;
  for (int axis = views[0].rank() - 1 - kept; axis >= 0; --axis) {
    const auto continues = [&](const View& view) {
      return view.stride(axis) == view.stride(axis + 1) * view.extent(axis + 1);
    };
    if (views[0].extent(axis) == 1) {
      erase_axis(axis);
    } else if (axis + 1 < views[0].rank() - kept && std::ranges::all_of(views, continues)) {
      for (View& view : views) view.layout.shape[axis + 1] *= view.extent(axis);
      erase_axis(axis);
    }
  }
  for (View& view : views) {
    while (view.rank() < 2) {
      view.layout.shape.insert(view.layout.shape.begin(), 1);
      view.layout.strides.insert(view.layout.strides.begin(), 0);
    }
  }
  return views;
}

Footprint footprint_of(const Strided& layout) {
  thread_local std::vector<std::pair<std::int64_t, std::int64_t>> axes;  // Stride and extent.
  axes.clear();
  Footprint footprint{layout.offset, 1, 1, 0};
  for (std::size_t axis = 0; axis < layout.shape.size(); ++axis) {
    const std::int64_t stride = layout.strides[axis];
    if (stride < 0) footprint.first += stride * (layout.shape[axis] - 1);
    if (stride != 0 && layout.shape[axis] > 1)
      axes.emplace_back(std::abs(stride), layout.shape[axis]);
  }
  std::ranges::sort(axes);
  for (const auto& [stride, extent] : axes) {
    if (footprint.rows > 1 && stride == footprint.rows * footprint.pitch) {
      footprint.rows *= extent;
      continue;
    }
    footprint.length += (footprint.rows - 1) * footprint.pitch;
    if (stride > footprint.length) {
      footprint = {footprint.first, footprint.length, extent, stride};
    } else {
      footprint = {footprint.first, footprint.length + stride * (extent - 1), 1, 0};
    }
  }
  return footprint;
}

}  // namespace tw::tiled
