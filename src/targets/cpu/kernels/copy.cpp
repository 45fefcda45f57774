#include <array>
#include <cstring>

#include "targets/cpu/kernels/matrix.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/cpu/kernels/copy.cpp"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {
namespace {

void copy_each(std::int64_t rows, std::int64_t columns, Matrix from, MutableMatrix to) {
  for (std::int64_t i = 0; columns > 0 && i < rows; ++i) {
    for (std::int64_t j = 0; j < columns; ++j) *to.from(i, j).data = *from.from(i, j).data;
  }
}

void copy_rows(std::int64_t rows, std::int64_t columns, Matrix from, MutableMatrix to) {
  constexpr std::int64_t kLine = 16;
  constexpr std::int64_t kShortRow = 4 * kLine;
  constexpr std::int64_t kRowsAhead = 16;
  if (columns < kLanes) return copy_each(rows, columns, from, to);
  for (std::int64_t i = 0; i < rows; ++i) {
    const float* source = from.from(i, 0).data;
    float* target = to.from(i, 0).data;
    // Short rows that lie far apart, as those of a panel do, defeat the hardware's prefetcher.
    if (columns <= kShortRow && i + kRowsAhead < rows) {
      for (std::int64_t j = 0; j < columns; j += kLine)
        __builtin_prefetch(from.from(i + kRowsAhead, j).data);
    }
#pragma GCC unroll 2
    for (std::int64_t j = 0; j < columns - kLanes; j += kLanes) store(load(source + j), target + j);
    store(load(source + columns - kLanes), target + columns - kLanes);
  }
}

/// `from` has dense columns, and `to` dense rows.
void copy_across(std::int64_t rows, std::int64_t columns, Matrix from, MutableMatrix to) {
  using Four [[gnu::vector_size(16)]] = float;  // Not every Highway target has four lanes.
  const std::int64_t whole_rows = rows - rows % 4;
  const std::int64_t whole_columns = columns - columns % 4;
  for (std::int64_t j = 0; j < whole_columns; j += 4) {
    for (std::int64_t i = 0; i < whole_rows; i += 4) {
      const auto column = [&](int n) HWY_ATTR {
        Four values;
        std::memcpy(&values, from.data + i + (j + n) * from.column_stride, sizeof values);
        return values;
      };
      const auto put_row = [&](int n, Four values) HWY_ATTR {
        std::memcpy(to.data + (i + n) * to.row_stride + j, &values, sizeof values);
      };
      const Four top_left = __builtin_shufflevector(column(0), column(1), 0, 4, 1, 5);
      const Four bottom_left = __builtin_shufflevector(column(0), column(1), 2, 6, 3, 7);
      const Four top_right = __builtin_shufflevector(column(2), column(3), 0, 4, 1, 5);
      const Four bottom_right = __builtin_shufflevector(column(2), column(3), 2, 6, 3, 7);
      put_row(0, __builtin_shufflevector(top_left, top_right, 0, 1, 4, 5));
      put_row(1, __builtin_shufflevector(top_left, top_right, 2, 3, 6, 7));
      put_row(2, __builtin_shufflevector(bottom_left, bottom_right, 0, 1, 4, 5));
      put_row(3, __builtin_shufflevector(bottom_left, bottom_right, 2, 3, 6, 7));
    }
  }
  copy_each(rows - whole_rows, whole_columns, from.from(whole_rows, 0), to.from(whole_rows, 0));
  copy_each(rows, columns - whole_columns, from.from(0, whole_columns), to.from(0, whole_columns));
}

}  // namespace

void copy_matrix(std::int64_t rows, std::int64_t columns, Matrix from, MutableMatrix to) {
  if (to.column_stride != 1 && to.row_stride == 1) {
    std::swap(rows, columns);
    from = from.transposed();
    to = to.transposed();
  }
  if (to.column_stride == 1 && from.column_stride == 1) return copy_rows(rows, columns, from, to);
  if (to.column_stride == 1 && from.row_stride == 1) return copy_across(rows, columns, from, to);
  copy_each(rows, columns, from, to);
}

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tw::kernels {

HWY_EXPORT(copy_matrix);

void copy(std::int64_t rows, std::int64_t columns, Matrix from, MutableMatrix to) {
  HWY_DYNAMIC_DISPATCH(copy_matrix)(rows, columns, from, to);
}

}  // namespace tw::kernels
#endif
