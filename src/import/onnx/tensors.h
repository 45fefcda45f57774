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

/// The files that tensors still refer to. Each stays open for as long as one of those lives.
class OpenFiles {
 public:
  /// Only if it `remembers` does `remember` do anything.
  explicit OpenFiles(bool remembers) : remembers_(remembers) {}

  /// Null if too many are open.
  std::shared_ptr<const OpenFile> open(const std::filesystem::path& path);
  /// Lets a matrix that has been read from there be read again.
  void remember(Tensor& tensor, const std::filesystem::path& path, std::int64_t offset);

 private:
  bool remembers_;
  std::map<std::filesystem::path, std::weak_ptr<const OpenFile>> files_;
};

/// Takes the data of a message that is not external.
Tensor read_tensor(proto::TensorProto message);
/// The same for any, from a file in `folder` if need be. Given `open`, it leaves large data there.
Tensor read_tensor(proto::TensorProto message, const DataFolder& folder, OpenFiles* open = nullptr);

}  // namespace tw::onnx
