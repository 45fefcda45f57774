#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace tw::onnx {

/// Where a model's external data may lie. With every link followed, it must be under one of:
///   the model's folder;
///   the folder of the file that the model itself is a link to;
///   REPO/blobs, if the model is under REPO/snapshots, as in a Hugging Face cache.
class DataFolder {
 public:
  /// For a model that is no file, and so has no folder.
  DataFolder() = default;
  explicit DataFolder(const std::filesystem::path& model);

  /// The real path for a tensor's `location`. Throws Error if that is anywhere else.
  std::filesystem::path resolve(const std::string& location) const;

 private:
  std::vector<std::filesystem::path> allowed_;  // Real paths; the model's folder is first.
};

}  // namespace tw::onnx
