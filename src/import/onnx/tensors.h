#pragma once

#include <onnx/onnx_pb.h>

#include <map>

#include "import/onnx/data_folder.h"
#include "support/file_range.h"
#include "support/tensor.h"

namespace tw::onnx {

namespace proto = ::onnx;

/// Throws Error for an element type that we do not support.
DType dtype_of(std::int64_t code);

TensorType type_of(const proto::TensorProto& message);

/// The files that tensors have been left in. Each stays open for as long as one of those lives.
using OpenFiles = std::map<std::filesystem::path, std::weak_ptr<const OpenFile>>;

/// Takes the data of a message that is not external.
Tensor read_tensor(proto::TensorProto message);
/// The same for any, from a file in `folder` if need be. Given `open`, it leaves large data there.
Tensor read_tensor(proto::TensorProto message, const DataFolder& folder, OpenFiles* open = nullptr);

}  // namespace tw::onnx
