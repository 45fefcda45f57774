#pragma once

#include <onnx/onnx_pb.h>

#include "onnx/data_folder.h"
#include "support/tensor.h"

namespace tw::onnx {

namespace proto = ::onnx;

/// Throws Error for an element type that we do not support.
DType dtype_of(std::int64_t code);

TensorType type_of(const proto::TensorProto& message);

/// Takes the tensor's data, from the message or from a file in `folder`.
Tensor read_tensor(proto::TensorProto message, const DataFolder& folder);

}  // namespace tw::onnx
