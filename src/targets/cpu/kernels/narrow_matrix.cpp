#include "targets/cpu/kernels/narrow_matrix.h"

#include <algorithm>

#include "support/arithmetic.h"

namespace tw::kernels {

NarrowMatrix::NarrowMatrix(const Layout& layout, std::pmr::memory_resource* memory)
    : layout_(layout),
      shape_(panel_shape()),
      blocks_(ceil_div(layout.rows, block_rows())),
      block_bytes_(block_rows() * (has_bytes() ? 1 : 2) * shape_.lanes),
      pitch_(shape_.strip_pitch(layout.columns, blocks_ * block_bytes_)),
      memory_(shape_.strips * pitch_ / std::int64_t{sizeof(float)}, memory) {
  if (!has_bytes()) return;
  columns_.scales.resize(round_up(layout.columns, shape_.width()));
  columns_.totals.resize(columns_.scales.size());
}

void NarrowMatrix::set_zeros(std::vector<float> zeros) {
  if (std::ranges::count(zeros, 0) == std::ssize(zeros)) return;
  columns_.zeros = std::move(zeros);
  columns_.zeros.resize(columns_.scales.size());
}

ByteRanges NarrowMatrix::ranges_with(int largest_left) const {
  if (largest_left < 128) return ByteRanges::kSmallUnsigned;
  return columns_.largest <= kLargestSmallByte ? ByteRanges::kSmallSigned : ByteRanges::kAny;
}

std::byte* NarrowMatrix::block_at(std::int64_t row, std::int64_t column) const {
  return reinterpret_cast<std::byte*>(memory_.data()) +
         (column / shape_.width() * blocks_ + row / block_rows()) * block_bytes_;
}

void NarrowMatrix::fill(const formats::Coded& from, std::int64_t taps) {
  const std::int64_t depth = blocks_ * block_rows();
  formats::UnpackedRows rows;
  std::vector<std::int8_t> bytes(shape_.width() * depth);
  for (std::int64_t first = 0; first < layout_.columns; first += shape_.width()) {
    const std::int64_t count = std::min(shape_.width(), layout_.columns - first);
    from.unpack(first, count, rows);
    // Mixing leaves weights in the padding of a row too.
    const std::int64_t each = taps == 1 ? rows.codes_in_row : from.inputs / taps;
    for (std::int64_t i = 0; i < count; ++i) {
      const std::span own(&bytes[i * depth], depth);
      for (std::int64_t tap = 0; tap < taps; ++tap) {
        const std::uint8_t* codes = &rows.codes[i * rows.codes_in_row + tap * each];
        std::transform(codes, codes + each, &own[tap * round_up(each, 4)],
                       [](std::uint8_t code) { return static_cast<std::int8_t>(code ^ 0x80); });
      }
      int total = 0;
      int largest = columns_.largest;
      for (const std::int8_t byte : own) {
        total += byte;
        largest = std::max(largest, std::abs(byte));
      }
      columns_.largest = largest;
      columns_.totals[first + i] = total;
      columns_.scales[first + i] =
          scale_of(from.format, &rows.fields[i * rows.fields_in_row], 0).scale;
    }
    pack_panel({depth / 4, shape_.strips, shape_.lanes}, count,
               {reinterpret_cast<const float*>(bytes.data()), 1, depth / 4},
               reinterpret_cast<float*>(block_at(0, first)), pitch_ / 4);
  }
}

void NarrowMatrix::fill(const PackedMatrix::Part& part, Matrix from) {
  constexpr std::int64_t kRowsAtOnce = 64;
  const std::int64_t strip_values = kRowsAtOnce * shape_.lanes;
  AlignedFloats floats(shape_.strips * strip_values);
  for (std::int64_t column = 0; column < part.columns; column += shape_.width()) {
    for (std::int64_t row = 0; row < part.rows; row += kRowsAtOnce) {
      const std::int64_t depth = std::min(kRowsAtOnce, part.rows - row);
      if (depth < kRowsAtOnce) std::fill_n(floats.data(), shape_.strips * strip_values, 0.0F);
      pack_panel({depth, shape_.strips, shape_.lanes}, part.columns - column,
                 from.from(row, column), floats.data(), strip_values);
      std::byte* block = block_at(part.first_row + row, part.first_column + column);
      for (std::int64_t strip = 0; strip < shape_.strips; ++strip) {
        narrow_strip(layout_.packing, round_up(depth, block_rows()),
                     floats.data() + strip * strip_values, block + strip * pitch_);
      }
    }
  }
}

void NarrowMatrix::unpack(MutableMatrix to) const {
  const std::int64_t strip_values = blocks_ * block_rows() * shape_.lanes;
  AlignedFloats floats(shape_.strips * strip_values);
  for (std::int64_t column = 0; column < layout_.columns; column += shape_.lanes) {
    const std::int64_t strip = column / shape_.lanes % shape_.strips;
    if (strip == 0) widen_panel(*this, 0, layout_.rows, column, floats.data(), strip_values);
    copy(layout_.rows, std::min(shape_.lanes, layout_.columns - column),
         {floats.data() + strip * strip_values, shape_.lanes}, to.from(0, column));
  }
}

}  // namespace tw::kernels
