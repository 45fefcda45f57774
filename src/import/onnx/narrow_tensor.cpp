#include "import/onnx/narrow_tensor.h"

#include "support/error.h"
#include "support/memory.h"

namespace tw::onnx {

std::optional<NarrowType> NarrowType::of(std::int64_t code) {
  // These are newer than the definitions that we may be built with.
  enum : std::uint8_t { kUint4 = 21, kInt4 = 22, kUint2 = 25, kInt2 = 26 };
  if (code == kUint4 || code == kInt4) return NarrowType{4, code == kInt4};
  if (code == kUint2 || code == kInt2) return NarrowType{2, code == kInt2};
  return {};
}

NarrowTensor::NarrowTensor(proto::TensorProto message, const DataFolder& folder)
    : code_(message.data_type()),
      type_(NarrowType::of(code_).value()),
      shape_(message.dims().begin(), message.dims().end()) {
  const std::int64_t bytes = (element_count(shape_) * type_.bits + 7) / 8;
  if (message.data_location() == proto::TensorProto::EXTERNAL)
    require_memory(bytes, "its external data");
  message.set_data_type(proto::TensorProto::UINT8);
  message.clear_dims();
  message.add_dims(bytes);
  bytes_ = read_tensor(std::move(message), folder).bytes();
}

Tensor NarrowTensor::widened() const {
  require_memory(element_count(shape_), "a weight");
  Tensor result({DType::kI8, shape_});
  std::int64_t index = 0;
  for (std::int8_t& value : result.mutable_span<std::int8_t>())
    value = static_cast<std::int8_t>(above_lowest(index++) + type_.lowest());
  return result;
}

}  // namespace tw::onnx
