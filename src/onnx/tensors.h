#pragma once

#include <onnx/onnx_pb.h>

#include <map>

#include "onnx/data_folder.h"
#include "support/tensor.h"

namespace tw::onnx {

namespace proto = ::onnx;

/// Throws Error for an element type that we do not support.
DType dtype_of(std::int64_t code);

TensorType type_of(const proto::TensorProto& message);

/// The files that tensors have been left in. Each stays mapped for as long as one of those lives.
using MappedFiles = std::map<std::filesystem::path, std::weak_ptr<const MappedFile>>;

/// Takes the tensor's data, from the message or from a file in `folder`. Given `mapped`, it leaves
/// large data in its file.
Tensor read_tensor(proto::TensorProto message, const DataFolder& folder,
                   MappedFiles* mapped = nullptr);

}  // namespace tw::onnx
