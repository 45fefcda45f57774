#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "support/file_range.h"
#include "support/tensor.h"

namespace tw {

/// The tensors of a Hugging Face folder: `model.safetensors`, or the shards that its index names.
class Safetensors {
 public:
  /// Throws Error, naming the file, if one is missing or damaged.
  explicit Safetensors(const std::filesystem::path& folder);

  bool contains(const std::string& name) const { return entries_.contains(name); }
  /// It stays in its file. Throws Error unless it is there, and of a floating-point type.
  Tensor tensor(const std::string& name) const;

 private:
  struct Entry {
    std::shared_ptr<const OpenFile> file;
    std::string dtype;
    Shape shape;
    std::int64_t offset;
    std::int64_t bytes;
  };

  void add_file(const std::filesystem::path& path);

  std::map<std::string, Entry> entries_;
};

}  // namespace tw
