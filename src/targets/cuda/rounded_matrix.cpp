#include "targets/cuda/rounded_matrix.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "support/arithmetic.h"
#include "support/parallel.h"
#include "tiled/program.h"

namespace tw::gpu {
namespace {

/// One that is in a file stays there, since the copy is dropped with the matrix.
RoundedMatrix::Part in_memory(RoundedMatrix::Part part) {
  if (!part.tensor.is_in_file()) return part;
  const auto [first, last] = reach_of(part.layout);
  part.layout.offset -= first;
  return {part.tensor.part(first, last - first + 1), part.layout};
}

/// Columns `first` on, one after another.
std::vector<float> read_columns(const RoundedMatrix::Part& part, std::int64_t first,
                                std::int64_t count) {
  Strided layout = part.layout;
  layout.offset += first * layout.strides.back();
  layout.shape.back() = count;
  for (Shape* axes : {&layout.shape, &layout.strides})
    std::rotate(axes->begin(), axes->end() - 1, axes->end());
  return read_strided(part.tensor, layout).to<float>();
}

Tensor read_row(const RoundedMatrix::Part& part, std::int64_t row) {
  const auto& [shape, strides, offset] = part.layout;
  return read_strided(part.tensor, {{shape[1]}, {strides[1]}, offset + row * strides[0]});
}

float largest_finite(std::span<const float> values) {
  float largest = 0;
  for (const float value : values) {
    if (std::fabs(value) > largest && std::isfinite(value)) largest = std::fabs(value);
  }
  return largest;
}

float as_half(float value) { return static_cast<float>(Half(value)); }

float code_in(const Tensor& bytes, std::int64_t index, int bits) {
  return static_cast<float>(bytes.span<std::uint8_t>()[index * bits / 8] >> (index * bits % 8) &
                            ((1 << bits) - 1));
}

void put_bits(std::byte* to, std::uint16_t bits) { std::memcpy(to, &bits, sizeof bits); }

}  // namespace

RoundedMatrix::RoundedMatrix(const Part& floats, Format format)
    : parts_{in_memory(floats)},
      format_(format),
      inner_(element_count(floats.layout.shape) / floats.layout.shape.back()),
      columns_(floats.layout.shape.back()) {
  if (format == Format::kF32 || format == Format::kBF16) return;
  std::vector<float> largest(ceil_div(columns_, kStripColumns));
  parallel_for(std::ssize(largest), [&](std::int64_t strip) {
    const std::int64_t first = strip * kStripColumns;
    largest[strip] = largest_finite(
        read_columns(parts_[0], first, std::min<std::int64_t>(kStripColumns, columns_ - first)));
  });
  choose_factor(std::ranges::max(largest));
}

RoundedMatrix::RoundedMatrix(const std::vector<Part>& parts, const graph::QuantizedMatMul& form,
                             std::int64_t inner)
    : quantized_(form),
      format_(inner < tiled::kFewestRoundedRows ? Format::kF32
              : form.bits == 8                  ? Format::kInt8
                                                : Format::kInt4),
      inner_(inner),
      columns_(parts[0].layout.shape[0]) {
  for (const Part& part : parts) parts_.push_back(in_memory(part));
  const auto scales = read_strided(parts_[1].tensor, parts_[1].layout).to<float>();
  if (format_ != Format::kF32) choose_factor(std::ldexp(largest_finite(scales), form.bits));
}

/// The largest then lies from 2^14 to 2^15. Float16 weights are never made smaller, so stay exact.
void RoundedMatrix::choose_factor(float largest) {
  if (largest == 0 || !std::isfinite(largest)) return;
  const bool fits_as_it_is = format_ == Format::kF16 && largest <= kLargestHalf;
  factor_ = std::ldexp(1.0F, std::clamp(std::ilogb(largest) - 14, -126, fits_as_it_is ? 0 : 127));
}

std::int64_t RoundedMatrix::blocks() const { return ceil_div(inner_, kBlockRows); }
std::int64_t RoundedMatrix::strip_bytes() const { return blocks() * block_bytes(format_); }

RoundedMatrix::Column RoundedMatrix::round_floats(std::span<const float> values) const {
  Column column{std::vector<float>(blocks() * kBlockRows)};
  const float inverse = 1 / factor_;
  for (std::int64_t k = 0; k < inner_; ++k) {
    const float x = values[k] * inverse;
    column.codes[k] = format_ == Format::kF16    ? as_half(x)
                      : format_ == Format::kBF16 ? static_cast<float>(BFloat16(x))
                                                 : x;
  }
  if (bits_of(format_) == 16) return column;
  const auto top = static_cast<float>((1 << bits_of(format_)) - 1);
  for (std::int64_t block = 0; block < blocks(); ++block) {
    const auto codes = std::span(column.codes).subspan(block * kBlockRows, kBlockRows);
    const bool is_finite = std::ranges::all_of(codes, [](float x) { return std::isfinite(x); });
    const float least = std::min(std::ranges::min(codes), 0.0F);
    const float scale = as_half((std::max(std::ranges::max(codes), 0.0F) - least) / top);
    const auto steps = [&](float x) {
      return is_finite && scale > 0 ? std::nearbyint(x / scale) : 0;
    };
    const float zero = std::min(steps(-least), top);
    for (float& x : codes) x = std::clamp(steps(x) + zero, 0.0F, top);
    column.scales.push_back(is_finite ? scale : NAN);
    column.zeros.push_back(zero);
  }
  return column;
}

RoundedMatrix::Column RoundedMatrix::copy_codes(std::int64_t column) const {
  const auto& [bits, block_rows, may_round] = quantized_.value();
  Column result{std::vector<float>(blocks() * kBlockRows)};
  const Tensor codes = read_row(parts_[0], column);
  const auto scales = read_row(parts_[1], column).to<float>();
  const Tensor zeros = read_row(parts_.back(), column);
  const auto float_zeros = zeros.to<float>();
  for (std::int64_t k = 0; k < inner_; ++k) result.codes[k] = code_in(codes, k, bits);
  const auto stored = [&](float x) { return format_ == Format::kF32 ? x : as_half(x); };
  for (std::int64_t block = 0; block < blocks(); ++block) {
    const std::int64_t given = block * kBlockRows / block_rows;
    result.scales.push_back(stored(scales[given] / factor_));
    result.zeros.push_back(parts_.size() < 3         ? static_cast<float>(1 << (bits - 1))
                           : is_float(zeros.dtype()) ? stored(float_zeros[given])
                                                     : code_in(zeros, given, bits));
  }
  return result;
}

std::vector<RoundedMatrix::Column> RoundedMatrix::rounded(std::int64_t first,
                                                          std::int64_t count) const {
  const auto floats = quantized_ ? std::vector<float>() : read_columns(parts_[0], first, count);
  std::vector<Column> columns;
  columns.reserve(count);
  for (std::int64_t i = 0; i < count; ++i) {
    columns.push_back(quantized_ ? copy_codes(first + i)
                                 : round_floats(std::span(floats).subspan(i * inner_, inner_)));
  }
  return columns;
}

/// Integers are in the order in which `weights_of` finds two neighbours with one shift.
void RoundedMatrix::pack_block(const Column& from, std::int64_t block, std::int64_t column,
                               std::byte* to) const {
  const int bits = bits_of(format_);
  std::byte* own = to + column * kBlockRows * bits / 8;
  const int in_word = 32 / bits;
  for (int k = 0; k < kBlockRows; ++k) {
    const float code = from.codes[block * kBlockRows + k];
    if (bits == 16) {
      put_bits(own + 2 * k, format_ == Format::kF16 ? Half(code).bits : BFloat16(code).bits);
    } else {
      const int bit = k / in_word * 32 + k % 2 * 16 + k % in_word / 2 * bits;
      own[bit / 8] |= static_cast<std::byte>(static_cast<int>(code) << bit % 8);
    }
  }
  if (bits == 16) return;
  put_bits(to + value_bytes(format_) + 4 * column, Half(from.scales[block]).bits);
  put_bits(to + value_bytes(format_) + 4 * column + 2, Half(from.zeros[block]).bits);
}

std::vector<std::byte> RoundedMatrix::packed() const {
  if (format_ == Format::kF32) {
    const Tensor dense = values(0, columns_);
    return {dense.span<std::byte>().begin(), dense.span<std::byte>().end()};
  }
  const std::int64_t strips = ceil_div(columns_, kStripColumns);
  std::vector<std::byte> bytes(strips * strip_bytes());
  parallel_for(strips, [&](std::int64_t strip) {
    const std::int64_t first = strip * kStripColumns;
    const auto columns = rounded(first, std::min<std::int64_t>(kStripColumns, columns_ - first));
    for (std::int64_t block = 0; block < blocks(); ++block) {
      std::byte* to = &bytes[strip * strip_bytes() + block * block_bytes(format_)];
      for (std::int64_t i = 0; i < std::ssize(columns); ++i) pack_block(columns[i], block, i, to);
    }
  });
  return bytes;
}

Tensor RoundedMatrix::values(std::int64_t first, std::int64_t count) const {
  Tensor result({DType::kF32, {inner_, count}});
  const std::span<float> to = result.mutable_span<float>();
  parallel_for(ceil_div(count, kStripColumns), [&](std::int64_t strip) {
    const std::int64_t start = strip * kStripColumns;
    const auto columns =
        rounded(first + start, std::min<std::int64_t>(kStripColumns, count - start));
    for (std::int64_t k = 0; k < inner_; ++k) {
      std::int64_t at = k * count + start;
      for (const auto& [codes, scales, zeros] : columns) {
        const std::int64_t block = k / kBlockRows;
        to[at++] =
            factor_ * (scales.empty() ? codes[k] : (codes[k] - zeros[block]) * scales[block]);
      }
    }
  });
  return result;
}

}  // namespace tw::gpu
