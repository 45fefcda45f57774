#pragma once

#include "targets/cpu/kernels/matrix.h"
#include "tiled/frame.h"

namespace tw::cpu {

/// A task's box of an operator's result, as matrices. It finds the same operands as
/// `tiled::part_of`, but copies nothing.
class Part {
 public:
  Part(const tiled::Frame& frame, const tiled::View& out, const tiled::Box& box)
      : frame(frame), out(out), box_(box), outer_axes_(std::max(out.rank() - 2, 0)) {}

  tiled::Range along(int axis) const {
    return axis < std::ssize(box_) ? box_[axis] : tiled::Range{0, out.extent(axis)};
  }
  tiled::Range rows() const { return along(out.rank() - 2); }
  tiled::Range columns() const { return along(out.rank() - 1); }

  /// Calls `work()` for each matrix, the last two axes. The functions below are about that one.
  template <class Work>
  void for_each_matrix(const Work& work) {
    for (int axis = 0; axis < outer_axes_; ++axis) at_[axis] = along(axis).first;
    for (int axis = 0; axis >= 0;) {
      work();
      for (axis = outer_axes_ - 1; axis >= 0; --axis) {
        const tiled::Range range = along(axis);
        if (++at_[axis] < range.first + range.count) break;
        at_[axis] = range.first;
      }
    }
  }
  std::int64_t index(int axis) const { return at_[axis]; }

  /// Of an operand that has the result's leading axes.
  template <class T = const float>
  kernels::MatrixOf<T> whole(const tiled::View& view) const {
    T* data = frame.first_of<T>(view);
    for (int axis = 0; axis < outer_axes_; ++axis) data += at_[axis] * view.layout.strides[axis];
    return {data, view.stride(-2), view.stride(-1)};
  }
  kernels::Matrix own_rows(const tiled::View& view) const {
    return whole(view).from(rows().first, 0);
  }
  kernels::Matrix own_columns(const tiled::View& view) const {
    return whole(view).from(0, columns().first);
  }
  /// Of an operand that has the result's shape.
  template <class T = const float>
  kernels::MatrixOf<T> own(const tiled::View& view) const {
    return whole<T>(view).from(rows().first, columns().first);
  }
  template <class T = float>
  kernels::MatrixOf<T> result() const {
    return own<T>(out);
  }
  /// The same as a view.
  tiled::View own_view(const tiled::View& view) const { return view.within(box_); }
  /// What reads the rows that a task skips should find plain numbers there.
  void clear_rows_from(std::int64_t first) const {
    for (std::int64_t row = first; row < rows().count; ++row)
      std::fill_n(result().from(row, 0).data, columns().count, 0.0F);
  }

  const tiled::Frame& frame;
  const tiled::View& out;

 private:
  const tiled::Box& box_;
  int outer_axes_;
  std::array<std::int64_t, 2 * std::size_t{kMaxRank}> at_;
};

}  // namespace tw::cpu
