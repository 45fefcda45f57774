#pragma once

#include <filesystem>

#include "import/onnx/tensors.h"

namespace tw::onnx {

/// Throws an Error that names the file if it is no model, or before parsing if it is past a limit.
proto::ModelProto read_model_file(const std::filesystem::path& path);
proto::ModelProto read_model_bytes(std::string_view bytes);

}  // namespace tw::onnx
