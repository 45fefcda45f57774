#pragma once

#include "formats/coded.h"
#include "targets/cpu/kernels/packed_matrix.h"

namespace tw::kernels {

/// A right operand in any format of integers, with the format's own bits: [strip][panel][slice]. As
/// in a PackedMatrix, a strip has a column in each lane, and so a 32-bit word of it in each vector.
///
/// A slice is up to 256 rows. It starts with the fields of its blocks, bit after bit. Then each
/// *unit* of 32 rows has a word for each bit of a code. A unit is 8 *steps* of 4 rows, one in each
/// byte. Its first words hold the steps' low 2, 4 or 8 bits side by side, and the others the rest.
class CodedMatrix {
 public:
  static constexpr std::int64_t kUnitRows = 32;
  static constexpr std::int64_t kSliceRows = 256;

  /// Of a panel's first strip.
  struct Slice {
    std::byte* fields;
    std::byte* codes;
    std::int64_t rows;
  };

  /// Holds nothing until it is filled. Unless it `rounds_left` to bytes, products are in float32,
  /// which a mixed format does not allow.
  CodedMatrix(const formats::WeightFormat& format, std::int64_t rows, std::int64_t columns,
              bool rounds_left,
              std::pmr::memory_resource* memory = std::pmr::new_delete_resource());

  void fill(const formats::Coded& from);
  /// Of all `padded_rows`.
  std::vector<std::uint8_t> codes_of(std::int64_t column) const;

  const formats::WeightFormat& format() const { return format_; }
  bool rounds_left() const { return rounds_left_; }
  /// As in formats::Coded.
  const std::vector<float>& balance() const { return balance_; }
  std::int64_t padded_rows() const { return padded_rows_; }
  std::int64_t columns() const { return columns_; }
  /// The one with this row and column.
  Slice slice(std::int64_t row, std::int64_t column) const;
  // Of one strip.
  std::int64_t slice_bytes() const { return slice_bytes_; }
  std::int64_t panel_bytes() const { return panel_bytes_; }
  /// From one strip of a panel to the next.
  std::int64_t pitch() const { return pitch_; }

 private:
  std::int64_t field_bytes(std::int64_t rows) const;
  std::int64_t bytes_of(std::int64_t rows) const;

  formats::WeightFormat format_;
  bool rounds_left_;
  PanelShape shape_;
  std::int64_t padded_rows_;
  std::int64_t columns_;
  std::int64_t slice_bytes_;
  std::int64_t panel_bytes_;
  std::int64_t pitch_;
  AlignedFloats memory_;
  std::vector<float> balance_;
};

/// Where a plane of a unit has its bits of each code.
struct Plane {
  int bits;
  int first_bit;  // In a code. It is also the plane's first word in a unit.

  constexpr int word(int step) const { return first_bit + step * bits / 8; }
  constexpr int shift(int step) const { return step * bits % 8; }
};
constexpr Plane low_plane(int bits) { return {bits == 8 ? 8 : bits >= 4 ? 4 : 2, 0}; }
constexpr Plane high_plane(int bits) { return {bits - low_plane(bits).bits, low_plane(bits).bits}; }

/// `depth` rows of a panel as floats, in strips `pitch` apart. It writes whole units.
void widen_panel(const CodedMatrix& matrix, std::int64_t row, std::int64_t depth,
                 std::int64_t column, float* to, std::int64_t pitch);

}  // namespace tw::kernels
