#include "formats/onnx_codes.h"

#include <cstring>

#include "formats/table.h"
#include "support/arithmetic.h"

namespace tw::formats {
namespace {

Tensor row_of(const Part& part, std::int64_t row) {
  const auto& [shape, strides, offset] = part.layout;
  const std::int64_t first = offset + row * strides[0];
  return strides[1] == 1 ? part.tensor.part(first, shape[1])
                         : read_strided(part.tensor, {{shape[1]}, {strides[1]}, first});
}

/// They are floats, or are packed as the codes are.
std::vector<float> zero_points(const Tensor& row, int bits) {
  if (is_float(row.dtype())) return row.to<float>();
  std::vector<float> zeros;
  for (const std::uint8_t byte : row.span<std::uint8_t>()) {
    for (int bit = 0; bit < 8; bit += bits)
      zeros.push_back(static_cast<float>(byte >> bit & ((1 << bits) - 1)));
  }
  return zeros;
}

}  // namespace

WeightFormat nbits_format(const Source& source) {
  constexpr std::int64_t kLongestBlock = 256;  // A longer one is cut, and repeats its scale.
  const auto [bits, block] = source.nbits.value();
  const bool has_zeros = source.parts.size() > 2;
  WeightFormat format = *std::ranges::find_if(kFormats, [&, bits = bits](const WeightFormat& row) {
    return row.name == "nbits" && row.coding.bits == bits && row.coding.has_min == has_zeros;
  });
  format.block_weights = static_cast<int>(std::min(block, kLongestBlock));
  format.block_bytes = 4 * format.float_fields() + format.block_weights * bits / 8;
  format.coding.group = std::min(format.coding.group, format.block_weights);
  return format;
}

Coded nbits_matrix(const Source& source) {
  const WeightFormat format = nbits_format(source);
  const auto gather = [=](std::int64_t first, std::int64_t count, std::uint8_t* to) {
    const Coding& coding = format.coding;
    const int code_bytes = format.block_weights * coding.bits / 8;
    for (std::int64_t row = first; row < first + count; ++row) {
      const Tensor codes = row_of(source.parts[0], row);
      const auto scales = row_of(source.parts[1], row).to<float>();
      const auto zeros = coding.has_min ? zero_points(row_of(source.parts[2], row), coding.bits)
                                        : std::vector<float>();
      for (std::int64_t block = 0; block < format.blocks_in(source.inputs); ++block) {
        const std::int64_t given = block * format.block_weights / source.nbits->block;
        const float shift = zeros.empty() ? 0 : zeros[given] - static_cast<float>(coding.offset);
        const std::array floats{scales[given], shift * scales[given]};
        std::memcpy(to, floats.data(), format.block_bytes - code_bytes);
        to += format.block_bytes;
        std::memcpy(to - code_bytes, &codes.bytes()[block * code_bytes], code_bytes);
      }
    }
  };
  return {format, source.outputs(), source.inputs, gather};
}

Coded byte_matrix(const Part& bytes) {
  const std::int64_t outputs = bytes.layout.shape.back();
  const std::int64_t inputs = element_count(bytes.layout.shape) / outputs;
  const auto gather = [=, part = ready_for_outputs(bytes)](std::int64_t first, std::int64_t count,
                                                           std::uint8_t* to) {
    constexpr float kScale = 1;
    const float shift = part.tensor.dtype() == DType::kU8 ? 0 : 128;
    const std::int64_t padded = round_up(inputs, kPlainRows.block_weights);
    std::vector<float> values(count * padded, 128 - shift);
    read_outputs(part, first, count, values.data(), padded);
    for (auto next = values.begin(); next != values.end(); next += kPlainRows.block_weights) {
      std::memcpy(to, &kScale, sizeof kScale);
      to = std::transform(next, next + kPlainRows.block_weights, to + sizeof kScale,
                          [=](float value) { return static_cast<std::uint8_t>(value + shift); });
    }
  };
  return {kPlainRows, outputs, inputs, gather};
}

}  // namespace tw::formats
