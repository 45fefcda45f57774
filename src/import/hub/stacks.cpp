#include "import/hub/stacks.h"

#include <xxhash.h>

#include <cstring>

#include "formats/coded.h"
#include "formats/table.h"
#include "support/byte_source.h"

namespace tw::hub {
namespace {

/// Tensors of one type, one after another.
class StackedBytes : public ByteSource {
 public:
  explicit StackedBytes(std::vector<Tensor> parts) : parts_(std::move(parts)) {}

  void read(std::int64_t first, std::span<std::byte> to) const override {
    const std::int64_t each = parts_[0].type().bytes();
    while (!to.empty()) {
      const Tensor& part = parts_[first / each];
      const std::span own = to.first(std::min(std::ssize(to), each - first % each));
      part.is_in_file() ? part.source()->read(first % each, own)
                        : void(std::memcpy(own.data(), &part.bytes()[first % each], own.size()));
      to = to.subspan(own.size());
      first += std::ssize(own);
    }
  }
  std::optional<std::uint64_t> fingerprint() const override {
    std::vector<std::uint64_t> all(parts_.size());
    std::ranges::transform(parts_, all.begin(), &Tensor::fingerprint);
    return XXH3_64bits(all.data(), all.size() * sizeof all[0]);
  }

 private:
  std::vector<Tensor> parts_;
};

std::string name_of_expert(std::string name, std::int64_t expert) {
  const std::size_t at = name.find('#');
  return at == std::string::npos ? name : name.replace(at, 1, std::to_string(expert));
}

Tensor stack_of(const WeightReader& reader, const std::string& name, const Shape& shape) {
  std::vector<Tensor> parts;
  for (std::int64_t expert = 0; expert < shape[0]; ++expert) {
    const std::string own = name_of_expert(name, expert);
    parts.push_back(read_weight(reader, own, {shape[1], shape[2]}));
    require(parts.back().dtype() == parts[0].dtype(),
            "the weight '{}' is of another type than the first expert's", own);
  }
  const TensorType type{parts[0].dtype(), shape};
  return {type, std::make_shared<StackedBytes>(std::move(parts))};
}

}  // namespace

WeightReader with_stacks(const WeightReader& reader) {
  return {[&](const std::string& name) { return reader.has(name_of_expert(name, 0)); },
          [&](const std::string& name, const Shape& shape) {
            return name.find('#') == std::string::npos ? reader.read(name, shape)
                                                       : stack_of(reader, name, shape);
          },
          reader.read_rows};
}

Tensor mxfp4_stack(const Safetensors& files, const std::string& name) {
  constexpr formats::WeightFormat kFormat = *std::ranges::find(
      formats::kFormats, std::string_view("MXFP4"), &formats::WeightFormat::name);
  constexpr int kCodeBytes = kFormat.block_bytes - 1;
  const Tensor codes = files.bytes(name + kMxfp4Codes);
  const Tensor scales = files.bytes(name + kMxfp4Scales);
  const Shape& shape = scales.shape();
  require(shape.size() == 3 && scales.count() > 0 &&
              codes.shape() == Shape{shape[0], shape[1], shape[2], kCodeBytes},
          "the codes {} and the scales {} of '{}' are no MXFP4 blocks", to_string(codes.shape()),
          to_string(shape), name);
  // Here neighbours share a byte. In a block of the format, codes i and i + 16 do.
  const auto read = [=, blocks = shape[2]](std::int64_t first, std::int64_t count,
                                           std::uint8_t* to) {
    const Tensor own_codes = codes.part(first * blocks * kCodeBytes, count * blocks * kCodeBytes);
    const Tensor own_scales = scales.part(first * blocks, count * blocks);
    const std::uint8_t* from = own_codes.span<std::uint8_t>().data();
    for (const std::uint8_t scale : own_scales.span<std::uint8_t>()) {
      *to++ = scale;
      std::array<std::uint8_t, kCodeBytes> given;  // Copies, so that the loop can be vectorised.
      std::array<std::uint8_t, kCodeBytes> moved;
      std::memcpy(given.data(), from, kCodeBytes);
      for (int i = 0; i < kCodeBytes / 2; ++i) {
        moved[2 * i] = (given[i] & 0x0F) | given[i + kCodeBytes / 2] << 4;
        moved[2 * i + 1] = given[i] >> 4 | (given[i + kCodeBytes / 2] & 0xF0);
      }
      to = std::ranges::copy(moved, to).out;
      from += kCodeBytes;
    }
  };
  const std::int64_t inputs = shape[2] * kFormat.block_weights;
  return formats::as_tensor({kFormat, shape[0] * shape[1], inputs, read})
      .reshaped({shape[0], shape[1], inputs});
}

}  // namespace tw::hub
