#include "targets/cpu/kernels/narrow_matrix.h"

#include <algorithm>
#include <bit>

#include "support/arithmetic.h"

namespace tw::kernels {
namespace {

constexpr std::int64_t kDeepestBlock = 2 * kScaleRun;
constexpr std::int64_t kLineBytes = 64;
/// Keeps a panel's strips from starting in the same cache set.
constexpr std::int64_t kStaggerBytes = 5 * kLineBytes;

int bits_of(Format format) {
  using enum Format;
  if (format == kF16 || format == kBF16 || format == kBF16Pairs) return 16;
  return format == kInt4 || format == kCodes4 ? 4 : 8;
}

NarrowMatrix::Layout with_depth(NarrowMatrix::Layout layout) {
  if (layout.depth == 0) layout.depth = bits_of(layout.format) == 16 ? 8 : kDeepestBlock;
  layout.depth = std::min(layout.depth, kDeepestBlock);
  return layout;
}

std::int64_t header_words(const NarrowMatrix::Layout& layout) {
  if (is_of_bytes(layout.format)) return 0;
  return bits_of(layout.format) == 16 ? 0 : layout.has_zeros ? 2 : 1;
}

}  // namespace

NarrowMatrix::NarrowMatrix(const Layout& layout, std::pmr::memory_resource* memory)
    : layout_(with_depth(layout)),
      shape_(panel_shape()),
      blocks_(ceil_div(layout.rows, layout_.depth)),
      block_bytes_((4 * header_words(layout) + layout_.depth * bits_of(layout.format) / 8) *
                   shape_.lanes),
      pitch_(
          round_up(ceil_div(layout.columns, shape_.width()) * blocks_ * block_bytes_, kLineBytes) +
          kStaggerBytes),
      memory_(bytes() / std::int64_t{sizeof(float)}, memory) {
  if (!has_bytes()) return;
  columns_.scales.resize(round_up(layout.columns, shape_.width()));
  columns_.totals.resize(columns_.scales.size());
}

void NarrowMatrix::set_zeros(std::vector<float> zeros) {
  if (std::ranges::count(zeros, 0) == std::ssize(zeros)) return;
  columns_.zeros = std::move(zeros);
  columns_.zeros.resize(columns_.scales.size());
}

void NarrowMatrix::fill_bytes(const PackedMatrix::Part& part, Matrix from) {
  const std::int64_t depth = blocks_ * layout_.depth;
  const std::int64_t strip_values = depth * shape_.lanes;
  const int largest = layout_.format == Format::kBytes ? 0 : uses_vnni() ? 127 : kLargestSmallByte;
  AlignedFloats floats(shape_.strips * strip_values);
  for (std::int64_t column = 0; column < part.columns; column += shape_.width()) {
    if (part.rows < depth) std::fill_n(floats.data(), shape_.strips * strip_values, 0.0F);
    pack_panel({part.rows, shape_.strips, shape_.lanes}, part.columns - column,
               from.from(0, column), floats.data(), strip_values);
    for (std::int64_t strip = 0; strip < shape_.strips; ++strip) {
      const std::int64_t first = part.first_column + column + strip * shape_.lanes;
      const int found =
          encode_bytes(depth, layout_.format == Format::kMixedBytes, largest,
                       floats.data() + strip * strip_values, block_at(0, first) + strip * pitch_,
                       &columns_.scales[first], &columns_.totals[first]);
      columns_.largest = std::max(columns_.largest, found);
    }
  }
}

std::byte* NarrowMatrix::block_at(std::int64_t row, std::int64_t column) const {
  return reinterpret_cast<std::byte*>(memory_.data()) +
         (column / shape_.width() * blocks_ + row / layout_.depth) * block_bytes_;
}

void NarrowMatrix::fill(const PackedMatrix::Part& part, Matrix from) {
  if (has_bytes()) return fill_bytes(part, from);
  const std::int64_t strip_values = kDeepestBlock * shape_.lanes;
  AlignedFloats floats(shape_.strips * strip_values);
  for (std::int64_t column = 0; column < part.columns; column += shape_.width()) {
    for (std::int64_t row = 0; row < part.rows; row += kDeepestBlock) {
      const std::int64_t depth = std::min(kDeepestBlock, part.rows - row);
      if (depth < kDeepestBlock) std::fill_n(floats.data(), shape_.strips * strip_values, 0.0F);
      pack_panel({depth, shape_.strips, shape_.lanes}, part.columns - column,
                 from.from(row, column), floats.data(), strip_values);
      std::byte* block = block_at(part.first_row + row, part.first_column + column);
      for (std::int64_t strip = 0; strip < shape_.strips; ++strip) {
        encode_strip(layout_.format, round_up(depth, layout_.depth),
                     floats.data() + strip * strip_values, block + strip * pitch_);
      }
    }
  }
}

void NarrowMatrix::unpack(MutableMatrix to) const {
  const std::int64_t strip_values = blocks_ * layout_.depth * shape_.lanes;
  AlignedFloats floats(shape_.strips * strip_values);
  for (std::int64_t column = 0; column < layout_.columns; column += shape_.lanes) {
    const std::int64_t strip = column / shape_.lanes % shape_.strips;
    if (strip == 0) decode_panel(*this, 0, layout_.rows, column, floats.data(), strip_values);
    copy(layout_.rows, std::min(shape_.lanes, layout_.columns - column),
         {floats.data() + strip * strip_values, shape_.lanes}, to.from(0, column));
  }
}

template <class Visit>
void NarrowMatrix::for_each_block(std::int64_t column, Visit visit) const {
  std::byte* first = block_at(0, column) + column / shape_.lanes % shape_.strips * pitch_;
  for (std::int64_t block = 0; block < blocks_; ++block)
    visit(block,
          reinterpret_cast<std::uint32_t*>(first + block * block_bytes_) + column % shape_.lanes);
}

void NarrowMatrix::set_column(std::int64_t column, const Column& from) {
  const int bits = bits_of(layout_.format);
  const std::uint8_t* code = from.codes.data();
  for_each_block(column, [&](std::int64_t block, std::uint32_t* word) {
    *word = std::bit_cast<std::uint32_t>(from.scales[block]);
    if (layout_.has_zeros)
      *(word += shape_.lanes) = std::bit_cast<std::uint32_t>(from.zeros[block]);
    for (std::int64_t row = 0; row < layout_.depth; row += 32 / bits) {
      std::uint32_t joined = 0;
      for (int bit = 0; bit < 32; bit += bits) joined |= std::uint32_t{*code++} << bit;
      *(word += shape_.lanes) = joined;
    }
  });
}

NarrowMatrix::Column NarrowMatrix::column(std::int64_t column) const {
  const int bits = bits_of(layout_.format);
  Column found;
  for_each_block(column, [&](std::int64_t /*block*/, const std::uint32_t* word) {
    found.scales.push_back(std::bit_cast<float>(*word));
    if (layout_.has_zeros) found.zeros.push_back(std::bit_cast<float>(*(word += shape_.lanes)));
    for (std::int64_t row = 0; row < layout_.depth; row += 32 / bits) {
      word += shape_.lanes;
      for (int bit = 0; bit < 32; bit += bits)
        found.codes.push_back(*word >> bit & ((1 << bits) - 1));
    }
  });
  return found;
}

}  // namespace tw::kernels
