#include "targets/cuda/packed_matrix.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "support/arithmetic.h"
#include "support/parallel.h"

namespace tw::gpu {
namespace {

static_assert(kMixedRun == formats::kMixedRun);

/// Codes of more than 4 bits take a byte each. Shorter groups than a block become floats.
Packing packing_for(const std::optional<formats::Coded>& coded, std::int64_t inner,
                    std::optional<DType> precision) {
  if (inner < formats::kFewestRoundedInputs) return Packing::kF32;
  if (coded && coded->format.coding.group % kBlockRows == 0)
    return coded->format.coding.bits <= 4 ? Packing::kInt4 : Packing::kInt8;
  return precision == DType::kBF16 && !coded ? Packing::kBF16 : Packing::kF16;
}

formats::Coding::Levels levels_of(const formats::Coding& coding) {
  formats::Coding::Levels codes;
  std::iota(codes.begin(), codes.end(), 0);
  return coding.levels.value_or(codes);
}

std::int64_t place_of(Packing packing, std::int64_t row, std::int64_t column) {
  return place_in_block(packing, static_cast<Int>(row), static_cast<Int>(column));
}

/// As kLevelUnit has them. The weights come out smaller by that unit.
std::array<Half, 2> scale_and_zero(formats::GroupScale group, int offset) {
  constexpr float kFarthestZero = 30000;  // Beyond it, the levels hardly differ.
  if (std::fabs(group.min) > kFarthestZero * std::fabs(group.scale))
    return {Half(group.min / kFarthestZero), Half(kFarthestZero * kLevelUnit)};
  return {Half(group.scale), Half(kLevelUnit * (static_cast<float>(offset) +
                                                (group.min == 0 ? 0 : group.min / group.scale)))};
}

}  // namespace

PackedMatrix::PackedMatrix(const formats::Source& source, const formats::Quantizer& quantizer)
    : inner_(source.inputs) {
  layout_.columns = source.outputs();
  if (quantizer.format_of(source)) {
    coded_ = quantizer.coded(source);
    const std::int64_t size = coded_->row_bytes();
    const auto blocks = std::make_shared<std::vector<std::uint8_t>>(columns() * size);
    for_each_strip([&](std::int64_t first, std::int64_t count) {
      coded_->read(first, count, &(*blocks)[first * size]);
    });
    coded_->read = [=](std::int64_t first, std::int64_t count, std::uint8_t* to) {
      std::copy_n(&(*blocks)[first * size], count * size, to);
    };
  } else {
    floats_ = formats::loaded(source.parts[0]);
  }
  layout_.packing = packing_for(coded_, inner_, quantizer.precision);
  Decoding& decoding = layout_.decoding;
  if (bits_of(packing()) < 16) {
    decoding.is_mixed = coded_->format.coding.is_mixed;
    std::memcpy(decoding.levels, levels_of(coded_->format.coding).data(), sizeof decoding.levels);
  }
  layout_.blocks = round_up(inner_, decoding.is_mixed ? kMixedRun : kBlockRows) / kBlockRows;
  if (packing() == Packing::kF32 || packing() == Packing::kBF16) return;

  std::vector<float> of_strips(ceil_div(columns(), kStripColumns));
  for_each_strip([&](std::int64_t first, std::int64_t count) {
    of_strips[first / kStripColumns] = largest_in_strip(first, count);
  });
  const float largest = std::ranges::max(of_strips);
  if (largest == 0) return;
  // The largest then lies from 2^14 to 2^15. Float16 weights are never made smaller, so stay exact.
  const bool fits_as_it_is = packing() == Packing::kF16 && largest <= kLargestHalf;
  decoding.factor =
      std::ldexp(1.0F, std::clamp(std::ilogb(largest) - 14, -126, fits_as_it_is ? 0 : 127));
}

void PackedMatrix::for_each_strip(
    const std::function<void(std::int64_t, std::int64_t)>& visit) const {
  parallel_for(ceil_div(columns(), kStripColumns), [&](std::int64_t strip) {
    const std::int64_t first = strip * kStripColumns;
    visit(first, std::min<std::int64_t>(kStripColumns, columns() - first));
  });
}

std::vector<float> PackedMatrix::read_columns(std::int64_t first, std::int64_t count) const {
  std::vector<float> floats(count * inner_);
  coded_ ? coded_->decode(first, count, floats.data())
         : read_outputs(floats_.value(), first, count, floats.data(), inner_);
  return floats;
}

/// In size, of the finite values that its weights have or, if they are codes, could have.
float PackedMatrix::largest_in_strip(std::int64_t first, std::int64_t count) const {
  float largest = 0;
  const auto note = [&](float value) {
    if (std::isfinite(value)) largest = std::max(largest, std::fabs(value));
  };
  if (bits_of(packing()) == 16) {
    std::ranges::for_each(read_columns(first, count), note);
    return largest;
  }
  const formats::Coding& coding = coded_->format.coding;
  const int farthest = std::max(coding.offset, coding.largest_level() - coding.offset);
  formats::UnpackedRows rows;
  coded_->unpack(first, count, rows);
  for (std::int64_t group = 0; group < std::ssize(rows.codes) / coding.group; ++group) {
    const auto [scale, min] = scale_of(coded_->format, rows.fields.data(), group);
    note(std::fabs(scale) * static_cast<float>(farthest) + std::fabs(min));
  }
  return largest;
}

void PackedMatrix::pack_floats(std::int64_t first, std::int64_t count, std::byte* strip) const {
  const std::vector<float> floats = read_columns(first, count);
  const float inverse = 1 / layout_.decoding.factor;
  for (std::int64_t column = 0; column < count; ++column) {
    for (std::int64_t k = 0; k < inner_; ++k) {
      const float x = floats[column * inner_ + k] * inverse;
      const std::uint16_t bits = packing() == Packing::kF16 ? Half(x).bits : BFloat16(x).bits;
      std::byte* block = strip + k / kBlockRows * block_bytes(packing());
      std::memcpy(block + place_of(packing(), k % kBlockRows, column) * sizeof bits, &bits,
                  sizeof bits);
    }
  }
}

void PackedMatrix::pack_codes(std::int64_t first, std::int64_t count, std::byte* strip) const {
  const formats::Coding& coding = coded_->format.coding;
  const int bits = bits_of(packing());
  const float inverse = 1 / layout_.decoding.factor;
  formats::UnpackedRows rows;
  coded_->unpack(first, count, rows);
  for (std::int64_t column = 0; column < count; ++column) {
    for (std::int64_t block = 0; block < layout_.blocks; ++block) {
      std::byte* const to = strip + block * block_bytes(packing());
      const std::uint8_t* codes = &rows.codes[column * rows.codes_in_row + block * kBlockRows];
      for (int k = 0; k < kBlockRows; ++k) {
        const std::int64_t bit = place_of(packing(), k, column) * bits;
        to[bit / 8] |= static_cast<std::byte>(codes[k] << bit % 8);
      }
      const auto [scale, min] = scale_of(coded_->format, &rows.fields[column * rows.fields_in_row],
                                         block * kBlockRows / coding.group);
      const auto pair = scale_and_zero({scale * inverse, min * inverse}, coding.offset);
      std::memcpy(to + value_bytes(packing()) + (column % 8 * 2 + column / 8) * sizeof pair,
                  pair.data(), sizeof pair);
    }
  }
}

std::vector<std::byte> PackedMatrix::bytes() const {
  if (packing() == Packing::kF32) {
    const Tensor by_column =
        Tensor::from({DType::kF32, {columns(), inner_}}, read_columns(0, columns()));
    const Tensor dense = read_strided(by_column, transposed(by_column.shape(), {1, 0}));
    return {dense.span<std::byte>().begin(), dense.span<std::byte>().end()};
  }
  std::vector<std::byte> all(ceil_div(columns(), kStripColumns) * layout_.strip_bytes());
  for_each_strip([&](std::int64_t first, std::int64_t count) {
    std::byte* const strip = &all[first / kStripColumns * layout_.strip_bytes()];
    bits_of(packing()) == 16 ? pack_floats(first, count, strip) : pack_codes(first, count, strip);
  });
  if (!coded_) return all;
  const auto balance = std::as_bytes(std::span(coded_->balance));
  all.insert(all.end(), balance.begin(), balance.end());
  return all;
}

MatrixAt PackedMatrix::at(std::byte* address) const {
  MatrixAt found = layout_;
  found.data = address;
  if (bits_of(packing()) < 16) found.decoding.factor /= kLevelUnit;
  if (coded_ && !coded_->balance.empty()) {
    found.decoding.balance = reinterpret_cast<const float*>(
        address + ceil_div(columns(), kStripColumns) * layout_.strip_bytes());
  }
  return found;
}

Tensor values_of(const formats::Source& source, const formats::Quantizer& quantizer,
                 std::int64_t first, std::int64_t count) {
  Tensor columns({DType::kF32, {count, source.inputs}});
  float* const to = columns.mutable_span<float>().data();
  if (quantizer.format_of(source)) {
    quantizer.coded(source).decode(first, count, to);
  } else {
    read_outputs(source.parts[0], first, count, to, source.inputs);
  }
  return read_strided(columns, transposed(columns.shape(), {1, 0}));
}

}  // namespace tw::gpu
