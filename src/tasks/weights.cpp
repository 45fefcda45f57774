#include "tasks/weights.h"

#include <xxhash.h>

#include <algorithm>

#include "tasks/view.h"

namespace tw::tasks {
namespace {

/// Whether the weight can be had back from this packed form of it.
bool holds_all(const Strided& matrix, const TensorType& type) {
  const Shape& shape = matrix.shape;
  return type.dtype != DType::kF64 && element_count(shape) == type.count() &&
         (matrix.strides == Shape{shape[1], 1} || matrix.strides == Shape{1, shape[0]});
}

}  // namespace

Weights::Weights(NamedTensors weights) {
  for (auto& [name, tensor] : weights) weights_[name] = {tensor.type(), std::move(tensor)};
}

const Tensor& Weights::restored(Weight& weight) {
  if (weight.plain) return *weight.plain;
  const auto& [matrix, packed] = *std::ranges::find_if(
      weight.forms, [&](const auto& form) { return holds_all(form.first, weight.type); });
  Tensor values({DType::kF32, weight.type.shape});
  packed->unpack({values.mutable_span<float>().data(), matrix.strides[0], matrix.strides[1]});
  return weight.plain.emplace(values.cast(weight.type.dtype));
}

Tensor Weights::plain(const std::string& name) {
  Weight& weight = weights_.at(name);
  weight.read_plain = true;
  return restored(weight);
}

Weights::Packed Weights::packed(const std::string& name, const Strided& matrix) {
  Weight& weight = weights_.at(name);
  for (const auto& [form, packed] : weight.forms) {
    if (form == matrix) return packed;
  }
  Packed packed = weight.forms.emplace_back(matrix, pack(restored(weight), matrix, &pool_)).second;
  if (!weight.read_plain && holds_all(matrix, weight.type)) {
    // The allocator might keep the memory, and the model would then be resident twice.
    if (!weight.plain->is_shared()) discard_pages(weight.plain->mutable_span<std::byte>());
    weight.plain.reset();
  }
  return packed;
}

Weights::Packed Weights::packed(const Tensor& constant, const Strided& matrix) {
  std::erase_if(constants_, [](const auto& entry) { return entry.second.expired(); });
  const XXH128_hash_t hash = XXH3_128bits(constant.bytes().data(), constant.bytes().size());
  auto& known = constants_[{
      {hash.high64, hash.low64}, constant.dtype(), matrix.shape, matrix.strides, matrix.offset}];
  Packed packed = known.lock();
  if (!packed) known = packed = pack(constant, matrix, std::pmr::new_delete_resource());
  return packed;
}

Weights::Packed Weights::pack(const Tensor& source, const Strided& matrix,
                              std::pmr::memory_resource* memory) {
  ++packings_;
  const Tensor floats = source.cast(DType::kF32);
  return std::make_shared<kernels::PackedMatrix>(
      matrix.shape[0], matrix.shape[1],
      kernels::Matrix{floats.span<float>().data() + matrix.offset, matrix.strides[0],
                      matrix.strides[1]},
      memory);
}

}  // namespace tw::tasks
