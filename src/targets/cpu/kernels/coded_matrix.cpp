#include "targets/cpu/kernels/coded_matrix.h"

#include <numeric>

#include "support/arithmetic.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/cpu/kernels/coded_matrix.cpp"
#include <hwy/foreach_target.h>

#include "targets/cpu/kernels/coded_slices-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {
namespace {

/// `from` has a vector for each field.
void join_fields(const formats::WeightFormat& format, std::int64_t blocks, const float* from,
                 std::byte* to) {
  Words word = words(0);
  int used = 0;
  for (std::int64_t block = 0; block < blocks; ++block) {
    for (int i = 0; i < format.fields(); ++i, from += kLanes) {
      const Words own = bits_of(load(from));
      const int room = 32 - used;
      word = hn::Or(word, hn::ShiftLeftSame(own, used));
      used += format.field_bits(i);
      if (used < 32) continue;
      store_words(word, std::exchange(to, to + kVectorBytes));
      used -= 32;
      word = used == 0 ? words(0) : hn::ShiftRightSame(own, room);
    }
  }
  if (used > 0) store_words(word, to);
}

/// `from` has a vector for each step of a unit.
template <int kBits>
HWY_INLINE void join_plane(const float* from, int first_bit, std::byte* unit) {
  const Words mask = each_byte((1 << kBits) - 1);
#pragma GCC unroll 8
  for (int i = 0; i < kBits; ++i) {
    Words word = words(0);
#pragma GCC unroll 8
    for (int shift = 0; shift < 8; shift += kBits, from += kLanes) {
      const Words part = hn::And(hn::ShiftRightSame(bits_of(load(from)), first_bit), mask);
      word = hn::Or(word, hn::ShiftLeftSame(part, shift));
    }
    store_words(word, unit + (first_bit + i) * kVectorBytes);
  }
}

void join_codes(int bits, std::int64_t rows, const float* from, std::byte* to) {
  for (; rows > 0; rows -= kUnitRows, from += kStepsInUnit * kLanes, to += bits * kVectorBytes) {
    for (const Plane plane : {low_plane(bits), high_plane(bits)}) {
      if (plane.bits == 1) join_plane<1>(from, plane.first_bit, to);
      if (plane.bits == 2) join_plane<2>(from, plane.first_bit, to);
      if (plane.bits == 4) join_plane<4>(from, plane.first_bit, to);
      if (plane.bits == 8) join_plane<8>(from, plane.first_bit, to);
    }
  }
}

}  // namespace

void fill_panel(const CodedMatrix& matrix, std::int64_t column, const formats::UnpackedRows& from) {
  const formats::WeightFormat& format = matrix.format();
  const std::int64_t count = std::min(kWidth, matrix.columns() - column);
  constexpr std::int64_t kPitch = kSliceRows / 4 * kLanes;  // No slice has more fields than steps.
  alignas(64) std::array<float, kStrips * kPitch> lanes;
  // Turns words of each column into vectors, with zeros past a column's `length`.
  const auto transpose = [&](const void* all, std::int64_t length, std::int64_t first,
                             std::int64_t wanted) {
    if (first + wanted > length) lanes.fill(0);
    pack_panel({std::min(wanted, length - first), kStrips, kLanes}, count,
               {static_cast<const float*>(all) + first, 1, length}, lanes.data(), kPitch);
  };
  for (std::int64_t row = 0; row < matrix.padded_rows(); row += kSliceRows) {
    const CodedMatrix::Slice slice = matrix.slice(row, column);
    const std::int64_t blocks = slice.rows / format.block_weights;
    transpose(from.fields.data(), from.fields_in_row, row / format.block_weights * format.fields(),
              blocks * format.fields());
    for (int strip = 0; strip < kStrips; ++strip)
      join_fields(format, blocks, &lanes[strip * kPitch], slice.fields + strip * matrix.pitch());
    transpose(from.codes.data(), from.codes_in_row / 4, row / 4, slice.rows / 4);
    for (int strip = 0; strip < kStrips; ++strip) {
      join_codes(format.coding.bits, slice.rows, &lanes[strip * kPitch],
                 slice.codes + strip * matrix.pitch());
    }
  }
}

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tw::kernels {

HWY_EXPORT(fill_panel);

CodedMatrix::CodedMatrix(const formats::WeightFormat& format, std::int64_t rows,
                         std::int64_t columns, bool rounds_left, std::pmr::memory_resource* memory)
    : format_(format),
      rounds_left_(rounds_left),
      shape_(panel_shape()),
      padded_rows_(round_up(rows, std::lcm(format.block_weights, kUnitRows))),
      columns_(columns),
      slice_bytes_(bytes_of(kSliceRows)),
      panel_bytes_(padded_rows_ / kSliceRows * slice_bytes_ + bytes_of(padded_rows_ % kSliceRows)),
      pitch_(shape_.strip_pitch(columns, panel_bytes_)),
      memory_(shape_.strips * pitch_ / std::int64_t{sizeof(float)}, memory) {}

std::int64_t CodedMatrix::field_bytes(std::int64_t rows) const {
  const int factors = format_.fields() - format_.float_fields();
  const int bits =
      format_.float_fields() * format_.coding.scale_bits() + factors * format_.coding.factor_bits;
  return ceil_div(rows / format_.block_weights * bits, 32) * 4 * shape_.lanes;
}

std::int64_t CodedMatrix::bytes_of(std::int64_t rows) const {
  return field_bytes(rows) + rows * format_.coding.bits / 8 * shape_.lanes;
}

CodedMatrix::Slice CodedMatrix::slice(std::int64_t row, std::int64_t column) const {
  const std::int64_t rows = std::min(kSliceRows, padded_rows_ - round_down(row, kSliceRows));
  std::byte* const first = reinterpret_cast<std::byte*>(memory_.data()) +
                           column / shape_.width() * panel_bytes_ + row / kSliceRows * slice_bytes_;
  return {first, first + field_bytes(rows), rows};
}

void CodedMatrix::fill(const formats::Coded& from) {
  balance_ = from.balance;
  formats::UnpackedRows rows;
  for (std::int64_t column = 0; column < columns_; column += shape_.width()) {
    from.unpack(column, std::min(shape_.width(), columns_ - column), rows);
    HWY_DYNAMIC_DISPATCH(fill_panel)(*this, column, rows);
  }
}

std::vector<std::uint8_t> CodedMatrix::codes_of(std::int64_t column) const {
  const int bits = format_.coding.bits;
  const std::int64_t vector_bytes = 4 * shape_.lanes;
  const std::int64_t own =
      column / shape_.lanes % shape_.strips * pitch_ + column % shape_.lanes * 4;
  std::vector<std::uint8_t> codes(padded_rows_);
  for (std::int64_t first = 0; first < padded_rows_; first += kUnitRows) {
    const std::byte* unit =
        slice(first, column).codes + own + first % kSliceRows / kUnitRows * bits * vector_bytes;
    for (const Plane plane : {low_plane(bits), high_plane(bits)}) {
      for (int row = 0; plane.bits > 0 && row < kUnitRows; ++row) {
        const int byte = static_cast<int>(unit[plane.word(row / 4) * vector_bytes + row % 4]);
        codes[first + row] |= (byte >> plane.shift(row / 4) & ((1 << plane.bits) - 1))
                              << plane.first_bit;
      }
    }
  }
  return codes;
}

}  // namespace tw::kernels
#endif
