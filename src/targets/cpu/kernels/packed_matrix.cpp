#include "targets/cpu/kernels/packed_matrix.h"

#include <algorithm>

#include "support/arithmetic.h"

namespace tw::kernels {
namespace {

/// Keeps a panel's strips from starting in the same cache set.
constexpr std::int64_t kStagger = 5 * 16;

}  // namespace

void pack_panel(const PanelShape& shape, std::int64_t columns, Matrix from, float* to,
                std::int64_t pitch) {
  for (std::int64_t first = 0; first < shape.width(); first += shape.lanes, to += pitch) {
    const std::int64_t width = std::min(shape.lanes, columns - first);
    if (width < shape.lanes) std::fill_n(to, shape.depth * shape.lanes, 0.0F);
    if (width > 0) copy(shape.depth, width, from.from(0, first), {to, shape.lanes});
  }
}

PackedMatrix::PackedMatrix(std::int64_t rows, std::int64_t columns,
                           std::pmr::memory_resource* memory, bool in_one_pass)
    : rows_(rows),
      columns_(columns),
      shape_(panel_shape()),
      pass_depth_(in_one_pass ? rows : shape_.depth),
      strip_width_(ceil_div(columns, shape_.width()) * shape_.lanes),
      pitch_(rows * strip_width_ + kStagger),
      values_(shape_.strips * pitch_, memory) {}

void PackedMatrix::fill(const Part& part, Matrix from) {
  // A few rows at a time if they are dense, or else each cache line would be fetched twice.
  const std::int64_t step = from.column_stride == 1 ? 16 : shape_.depth;
  for (std::int64_t row = 0; row < part.rows; row += step) {
    const PanelShape piece{std::min(step, part.rows - row), shape_.strips, shape_.lanes};
    for (std::int64_t column = 0; column < part.columns; column += shape_.width()) {
      pack_panel(piece, part.columns - column, from.from(row, column),
                 start_of(part.first_row + row, part.first_column + column), pitch_);
    }
  }
}

void PackedMatrix::unpack(MutableMatrix to) const {
  for (std::int64_t row = 0; row < rows_; row += pass_depth_) {
    for (std::int64_t column = 0; column < columns_; column += shape_.lanes) {
      const std::int64_t strip = column / shape_.lanes % shape_.strips;
      copy(depth_at(row), std::min(shape_.lanes, columns_ - column),
           {start_of(row, column) + strip * pitch_, shape_.lanes}, to.from(row, column));
    }
  }
}

PackedMatrix::Panel PackedMatrix::panel(std::int64_t row, std::int64_t column) const {
  return {start_of(row, column), shape_.strips, depth_at(row) * shape_.lanes, pitch_};
}

std::int64_t PackedMatrix::depth_at(std::int64_t row) const {
  return std::min(pass_depth_, rows_ - row);
}

float* PackedMatrix::start_of(std::int64_t row, std::int64_t column) const {
  const std::int64_t pass = round_down(row, pass_depth_);
  return values_.data() + pass * strip_width_ +
         (column / shape_.width() * depth_at(pass) + row - pass) * shape_.lanes;
}

}  // namespace tw::kernels
