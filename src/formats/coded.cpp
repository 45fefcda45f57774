#include "formats/coded.h"

#include <bit>
#include <cstring>

#include "formats/mixing.h"
#include "support/arithmetic.h"
#include "support/byte_source.h"

namespace tw::formats {
namespace {

float float_in(DType type, std::uint32_t bits) {
  const auto half = static_cast<std::uint16_t>(bits);
  return type == DType::kF16 ? static_cast<float>(std::bit_cast<Half>(half))
                             : std::bit_cast<float>(type == DType::kBF16 ? bits << 16 : bits);
}

class DecodedValues : public ByteSource {
 public:
  explicit DecodedValues(Coded matrix) : matrix_(std::move(matrix)) {}

  const Coded& matrix() const { return matrix_; }

  void read(std::int64_t first, std::span<std::byte> to) const override {
    std::vector<float> row(matrix_.inputs);
    const std::span<const std::byte> bytes = std::as_bytes(std::span(row));
    while (!to.empty()) {
      const auto [index, start] = std::div(first, std::ssize(bytes));
      const std::int64_t count = std::min(std::ssize(to), std::ssize(bytes) - start);
      matrix_.decode(index, 1, row.data());
      std::memcpy(to.data(), &bytes[start], count);
      to = to.subspan(count);
      first += count;
    }
  }

 private:
  Coded matrix_;
};

}  // namespace

GroupScale scale_of(const WeightFormat& format, const std::uint32_t* fields, std::int64_t group) {
  const Coding& coding = format.coding;
  fields += group / format.groups() * format.fields();
  GroupScale found{float_in(coding.scale_type, fields[0]),
                   coding.has_min ? float_in(coding.scale_type, fields[1]) : 0};
  if (coding.factor_bits == 0) return found;
  const std::uint32_t* factors = fields + format.float_fields() * (1 + group % format.groups());
  found.scale *= static_cast<float>(static_cast<int>(factors[0]) - coding.factor_offset);
  if (coding.has_min) found.min *= static_cast<float>(factors[1]);
  return found;
}

void Coded::unpack(std::int64_t first, std::int64_t count, UnpackedRows& to) const {
  thread_local std::vector<std::uint8_t> bytes;
  bytes.resize(count * row_bytes());
  read(first, count, bytes.data());
  const int fields = format.fields();
  to.codes_in_row = format.blocks_in(inputs) * format.block_weights;
  to.fields_in_row = format.blocks_in(inputs) * fields;
  to.codes.resize(count * to.codes_in_row);
  to.fields.resize(count * to.fields_in_row);
  Unpacked next{to.codes.data(), to.fields.data()};
  for (std::span<const std::uint8_t> rest = bytes; !rest.empty();
       rest = rest.subspan(format.block_bytes)) {
    format.unpack(format, rest.data(), next);
    next = {next.codes + format.block_weights, next.fields + fields};
  }
}

void Coded::decode(std::int64_t first, std::int64_t count, float* to) const {
  const Coding& coding = format.coding;
  UnpackedRows parts;
  unpack(first, count, parts);
  std::vector<float> values(parts.codes_in_row);
  for (std::int64_t row = 0; row < count; ++row, to += inputs) {
    const std::uint8_t* codes = &parts.codes[row * parts.codes_in_row];
    for (std::int64_t start = 0; start < parts.codes_in_row; start += coding.group) {
      const auto [scale, min] =
          scale_of(format, &parts.fields[row * parts.fields_in_row], start / coding.group);
      for (std::int64_t k = start; k < start + coding.group; ++k) {
        const int level = coding.levels ? (*coding.levels)[codes[k]] : codes[k];
        values[k] = scale * static_cast<float>(level - coding.offset) - min;
      }
    }
    if (coding.is_mixed) mix(values, 1);
    for (std::int64_t k = 0; k < inputs; ++k)
      to[k] = values[k] * (balance.empty() ? 1 : balance[k]);
  }
}

Coded Coded::rows(std::int64_t first, std::int64_t count) const {
  const auto shifted = [first, all = read](std::int64_t row, std::int64_t rows, std::uint8_t* to) {
    all(first + row, rows, to);
  };
  return {format, count, inputs, shifted, balance};
}

Tensor as_tensor(Coded matrix) {
  const TensorType type{DType::kF32, {matrix.outputs, matrix.inputs}};
  return {type, std::make_shared<DecodedValues>(std::move(matrix))};
}

const Coded* coded_in(const Tensor& tensor) {
  const auto* values = dynamic_cast<const DecodedValues*>(tensor.source());
  return values != nullptr ? &values->matrix() : nullptr;
}

}  // namespace tw::formats
