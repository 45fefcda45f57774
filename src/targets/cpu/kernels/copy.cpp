#include <array>
#include <cstring>

#include "targets/cpu/kernels/matrix.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/cpu/kernels/copy.cpp"
#include <hwy/foreach_target.h>

#include "kernels/words-inl.h"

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
  if (columns < kLanes) {
    const FirstLanes lanes(columns);
    for (std::int64_t i = 0; i < rows; ++i)
      lanes.store(lanes.load(from.from(i, 0).data), to.from(i, 0).data);
    return;
  }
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
  // Sixteen columns at a time, so that each cache line of the result is written at once.
  for (std::int64_t first = 0; first < whole_columns; first += 16) {
    for (std::int64_t i = 0; i < whole_rows; i += 4) {
      for (std::int64_t j = first; j < std::min(first + 16, whole_columns); j += 4) {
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
  }
  copy_each(rows - whole_rows, whole_columns, from.from(whole_rows, 0), to.from(whole_rows, 0));
  copy_each(rows, columns - whole_columns, from.from(0, whole_columns), to.from(0, whole_columns));
}

/// The same for two or three columns with no gaps, such as an image's colours.
void interleave(std::int64_t rows, std::int64_t columns, Matrix from, MutableMatrix to) {
  if (rows < kLanes) return copy_each(rows, columns, from, to);
  for (std::int64_t first = 0; first < rows; first += kLanes) {
    const std::int64_t i = std::min(first, rows - kLanes);
    const V a = load(from.from(i, 0).data);
    const V b = load(from.from(i, 1).data);
    columns == 2 ? hn::StoreInterleaved2(a, b, kD, to.from(i, 0).data)
                 : hn::StoreInterleaved3(a, b, load(from.from(i, 2).data), kD, to.from(i, 0).data);
  }
}

/// Bytes go through a block of floats, in which they can be transposed.
constexpr std::int64_t kBlockRows = 16;
constexpr std::int64_t kBlockColumns = 256;

template <class Work>
HWY_INLINE void for_each_block(std::int64_t rows, std::int64_t columns, const Work& work) {
  std::array<float, kBlockRows*(kBlockColumns + kLanes)> block;
  for (std::int64_t column = 0; column < columns; column += kBlockColumns) {
    for (std::int64_t row = 0; row < rows; row += kBlockRows) {
      work(row, std::min(kBlockRows, rows - row), column, std::min(kBlockColumns, columns - column),
           MutableMatrix{block.data(), kBlockColumns + kLanes});
    }
  }
}

/// The low byte of the nearest int64 towards zero.
HWY_INLINE Words low_byte(V x) {
  const V small = hn::IfThenElseZero(hn::Lt(hn::Abs(x), splat(0x1p31F)), x);
  return hn::And(
      hn::ConvertTo(kWords, hn::IfThenElse(hn::Ge(x, splat(0x1p63F)), splat(255), small)),
      words(255));
}

}  // namespace

void copy_matrix(std::int64_t rows, std::int64_t columns, Matrix from, MutableMatrix to) {
  if (to.column_stride != 1 && to.row_stride == 1) {
    std::swap(rows, columns);
    from = from.transposed();
    to = to.transposed();
  }
  if (to.column_stride == 1 && from.column_stride == 1) return copy_rows(rows, columns, from, to);
  if (to.column_stride != 1 || from.row_stride != 1) return copy_each(rows, columns, from, to);
  if ((columns == 2 || columns == 3) && to.row_stride == columns)
    return interleave(rows, columns, from, to);
  copy_across(rows, columns, from, to);
}

void widen_bytes(std::int64_t rows, std::int64_t columns, MatrixOf<const std::uint8_t> from,
                 bool is_signed, MutableMatrix to) {
  if (from.column_stride != 1)
    return widen_bytes(columns, rows, {from.data, from.column_stride}, is_signed, to.transposed());
  const int shift = is_signed ? 128 : 0;
  for_each_block(
      rows, columns,
      [&](auto row, auto height, auto column, auto width, MutableMatrix block) HWY_ATTR {
        if (to.column_stride == 1) block = to.from(row, column);
        for (std::int64_t i = 0; i < height; ++i) {
          const std::uint8_t* HWY_RESTRICT bytes = from.from(row + i, column).data;
          float* HWY_RESTRICT floats = block.from(i, 0).data;
          for (std::int64_t j = 0; j < width; ++j)
            floats[j] = static_cast<float>((bytes[j] ^ shift) - shift);
        }
        if (to.column_stride != 1)
          copy_matrix(height, width, {block.data, block.row_stride}, to.from(row, column));
      });
}

void narrow_to_bytes(std::int64_t rows, std::int64_t columns, Matrix from,
                     MatrixOf<std::uint8_t> to) {
  if (to.column_stride != 1)
    return narrow_to_bytes(columns, rows, from.transposed(), {to.data, to.column_stride});
  for_each_block(rows, columns,
                 [&](auto row, auto height, auto column, auto width, MutableMatrix block) HWY_ATTR {
                   copy_matrix(height, width, from.from(row, column), block);
                   for (std::int64_t i = 0; i < height; ++i) {
                     std::array<std::uint8_t, kBlockColumns> bytes;
                     for (std::int64_t j = 0; j < width; j += kLanes)
                       store_bytes(low_byte(FirstLanes(width - j).load(block.from(i, j).data)),
                                   &bytes[j]);
                     std::memcpy(to.from(row + i, column).data, bytes.data(), width);
                   }
                 });
}

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tw::kernels {

HWY_EXPORT(copy_matrix);
HWY_EXPORT(widen_bytes);
HWY_EXPORT(narrow_to_bytes);

void copy_from_bytes(std::int64_t rows, std::int64_t columns, MatrixOf<const std::uint8_t> from,
                     bool is_signed, MutableMatrix to) {
  HWY_DYNAMIC_DISPATCH(widen_bytes)(rows, columns, from, is_signed, to);
}

void copy_to_bytes(std::int64_t rows, std::int64_t columns, Matrix from,
                   MatrixOf<std::uint8_t> to) {
  HWY_DYNAMIC_DISPATCH(narrow_to_bytes)(rows, columns, from, to);
}

void copy(std::int64_t rows, std::int64_t columns, Matrix from, MutableMatrix to) {
  HWY_DYNAMIC_DISPATCH(copy_matrix)(rows, columns, from, to);
}

}  // namespace tw::kernels
#endif
