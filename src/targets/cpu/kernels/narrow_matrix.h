#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "targets/cpu/kernels/packed_matrix.h"
#include "targets/cpu/kernels/processor.h"

namespace tw::kernels {

enum class Format : std::uint8_t {
  kF32,  // Only a PackedMatrix has this.
  kF16,
  kBF16,
  /// For the processor's dot product, which rounds the left operand to bfloat16 too.
  kBF16Pairs,
  /// Each run of a column is mixed, and then rounded with a scale of its own. Products are in
  /// integers.
  kInt8,
  kInt4,
  /// A file's own codes, scales and zero points. Products are in float32, unless it `may_round`.
  kCodes4,
  kCodes8,
  /// Mixed in longer runs, and rounded with one scale for a column. Faster than kInt8 for many
  /// rows.
  kMixedBytes,
  /// A file's own, for a left operand that is rounded as the file says.
  kBytes,
  /// A convolution's, with one scale for a column. Its windows overlap, so they cannot be mixed.
  kFilterBytes,
};

inline bool is_of_bytes(Format format) {
  return format == Format::kBytes || format == Format::kMixedBytes ||
         format == Format::kFilterBytes;
}

/// Values that share a scale, in kInt8 and kInt4 and in the left operand of their products.
/// Both are first multiplied by a Hadamard matrix, which leaves their product as it is, but spreads
/// an outlier over its run. Otherwise the outlier would take most of the others' digits.
inline constexpr std::int64_t kScaleRun = 32;
inline constexpr std::int64_t kMixedRun = 64;
/// Without VNNI, two products of a byte and a weight up to this add up within 16 bits.
inline constexpr int kLargestSmallByte = 64;
/// What kInt4's codes stand for: Lloyd's levels for runs of normal values whose extreme is the
/// first. They leave a quarter less squared error than even steps.
inline constexpr std::array<int, 16> kInt4Levels{-64, -51, -41, -32, -25, -18, -12, -6,
                                                 0,   6,   12,  19,  26,  33,  43,  55};

/// A right operand of fewer than 32 bits for a value: [strip][panel][block]. As in a PackedMatrix,
/// a strip has a column in each lane. Reading panel after panel walks straight through three
/// streams.
///
///   format     a block's rows   its vectors
///   16 bits    8                half a vector for each row, or one for each pair of rows
///   kInt8/4    64               the two bfloat16 scales, then 4 or 8 rows in each
///   bytes      64               4 rows in each
///   kCodes     16 to 64         the scales, the zero points if any, then 4 or 8 rows in each
///
/// kInt8 adds 128 to a value. kInt4 has rows 0 to 3 in the low halves of a lane's bytes.
class NarrowMatrix {
 public:
  struct Layout {
    Format format;
    std::int64_t rows;
    std::int64_t columns;
    std::int64_t depth = 0;  // Of a block. Only for codes is it given.
    bool has_zeros = false;
    float middle = 0;  // The zero point of codes that have none.
    bool may_round = false;
  };

  /// Holds nothing until it is filled.
  explicit NarrowMatrix(const Layout& layout,
                        std::pmr::memory_resource* memory = std::pmr::new_delete_resource());

  /// Rounds to the format, which is not one of codes. For bytes, a part has whole columns.
  /// `from` starts at the part's first element.
  void fill(const PackedMatrix::Part& part, Matrix from);
  void unpack(MutableMatrix to) const;

  /// One column of codes, in whole blocks. It has a byte for each code.
  struct Column {
    std::vector<std::uint8_t> codes;
    std::vector<float> scales, zeros;
  };
  void set_column(std::int64_t column, const Column& from);
  Column column(std::int64_t column) const;

  /// For bytes. Each list is padded to whole panels.
  struct Columns {
    std::vector<float> scales;
    std::vector<std::int32_t> totals;
    std::vector<float> zeros;  // Empty if all are 0.
    int largest = 0;           // In size, of all bytes.
  };
  const Columns& columns() const { return columns_; }
  void set_zeros(std::vector<float> zeros);
  bool has_bytes() const { return is_of_bytes(layout_.format); }

  const Layout& layout() const { return layout_; }
  std::int64_t blocks() const { return blocks_; }
  std::int64_t block_bytes() const { return block_bytes_; }
  /// From one strip of a panel to the next.
  std::int64_t pitch() const { return pitch_; }
  std::int64_t bytes() const { return shape_.strips * pitch_; }
  /// The first strip's block, in the panel of this column.
  std::byte* block_at(std::int64_t row, std::int64_t column) const;

 private:
  /// Calls `visit(block, its first word in this column's lane)`.
  template <class Visit>
  void for_each_block(std::int64_t column, Visit visit) const;

  void fill_bytes(const PackedMatrix::Part& part, Matrix from);

  Layout layout_;
  PanelShape shape_;
  std::int64_t blocks_;
  std::int64_t block_bytes_;
  std::int64_t pitch_;
  AlignedFloats memory_;
  Columns columns_;
};

/// Rounds `depth` vectors of floats to a strip of the format: whole blocks, of 64 rows at most. It
/// may change them.
void encode_strip(Format format, std::int64_t depth, float* from, std::byte* to);
/// The same for a whole strip of bytes, with its columns' scales and totals. If `largest` is not 0,
/// it rounds the values to at most that. Gives the largest byte in size.
int encode_bytes(std::int64_t depth, bool mixes, int largest, float* from, std::byte* to,
                 float* scales, std::int32_t* totals);
/// `depth` rows of a panel as floats, in strips `pitch` apart. It writes whole blocks.
void decode_panel(const NarrowMatrix& matrix, std::int64_t row, std::int64_t depth,
                  std::int64_t column, float* to, std::int64_t pitch);

}  // namespace tw::kernels
