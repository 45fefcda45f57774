#pragma once

#include <filesystem>

#include "import/onnx/tensors.h"

namespace tw::onnx {

struct ParsedModel {
  proto::ModelProto model;
  /// Where the raw data of each of the graph's weights starts in the file, by the weight's name.
  std::map<std::string, std::int64_t> offsets;
};

/// Throws an Error that names the file if it is no model, or before parsing if it is past a limit.
ParsedModel read_model_file(const std::filesystem::path& path);
ParsedModel read_model_bytes(std::string_view bytes);

}  // namespace tw::onnx
