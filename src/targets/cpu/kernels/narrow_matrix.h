#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "formats/coded.h"
#include "targets/cpu/kernels/packed_matrix.h"
#include "targets/cpu/kernels/processor.h"

namespace tw::kernels {

/// How a right operand lies in memory, which decides its kernel.
enum class Packing : std::uint8_t {
  kF32,    // A PackedMatrix.
  kCoded,  // A CodedMatrix. The others are of a NarrowMatrix.
  kF16,
  kBF16,
  /// For the processor's dot product, which rounds the left operand to bfloat16 too.
  kBF16Pairs,
  // These have one scale for a column, so that a whole sum stays in integers.
  /// The left operand is mixed, and each of its rows is rounded by its own range.
  kMixedBytes,
  /// A file's own, for a left operand that is rounded as the file says.
  kBytes,
  /// A convolution's, whose image is rounded in bands.
  kFilterBytes,
};

inline bool is_of_bytes(Packing packing) { return packing >= Packing::kMixedBytes; }

/// A right operand of 16 or 8 bits for a value: [strip][panel][block]. As in a PackedMatrix, a
/// strip has a column in each lane. Reading panel after panel walks straight through three streams.
///
///   values     a block's rows   its vectors
///   16 bits    8                half a vector for each row, or one for each pair of rows
///   bytes      64               4 rows in each
class NarrowMatrix {
 public:
  struct Layout {
    Packing packing;
    std::int64_t rows;
    std::int64_t columns;
  };

  /// Holds nothing until it is filled.
  explicit NarrowMatrix(const Layout& layout,
                        std::pmr::memory_resource* memory = std::pmr::new_delete_resource());

  // For 16 bits.
  /// `from` starts at the part's first element.
  void fill(const PackedMatrix::Part& part, Matrix from);
  void unpack(MutableMatrix to) const;

  // For bytes.
  /// From a format with a scale for each row. Here, each tap's inputs are padded to whole words.
  void fill(const formats::Coded& from, std::int64_t taps = 1);
  /// Each list is padded to whole panels.
  struct Columns {
    std::vector<float> scales;
    std::vector<std::int32_t> totals;
    std::vector<float> zeros;  // Empty if all are 0.
    int largest = 0;           // In size, of all bytes.
  };
  const Columns& columns() const { return columns_; }
  void set_zeros(std::vector<float> zeros);
  bool has_bytes() const { return is_of_bytes(layout_.packing); }
  /// For a left operand whose bytes are at most this.
  ByteRanges ranges_with(int largest_left) const;

  const Layout& layout() const { return layout_; }
  std::int64_t block_rows() const { return has_bytes() ? formats::kMixedRun : 8; }
  std::int64_t blocks() const { return blocks_; }
  std::int64_t block_bytes() const { return block_bytes_; }
  /// From one strip of a panel to the next.
  std::int64_t pitch() const { return pitch_; }
  /// The first strip's block, in the panel of this column.
  std::byte* block_at(std::int64_t row, std::int64_t column) const;

 private:
  Layout layout_;
  PanelShape shape_;
  std::int64_t blocks_;
  std::int64_t block_bytes_;
  std::int64_t pitch_;
  AlignedFloats memory_;
  Columns columns_;
};

/// Rounds `depth` vectors of floats to a strip of 16 bits.
void narrow_strip(Packing packing, std::int64_t depth, const float* from, std::byte* to);
/// `depth` rows of such a panel as floats, in strips `pitch` apart. It writes whole blocks.
void widen_panel(const NarrowMatrix& matrix, std::int64_t row, std::int64_t depth,
                 std::int64_t column, float* to, std::int64_t pitch);

}  // namespace tw::kernels
