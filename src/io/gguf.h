#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "io/row_range.h"
#include "support/file_range.h"
#include "support/json.h"
#include "support/tensor.h"

namespace tw {

/// By its name or else by its first bytes, since some programs store them under a hash.
bool is_gguf(const std::filesystem::path& path);

/// A file in llama.cpp's format, of version 2 or 3, with its other shards if it has any.
class Gguf {
 public:
  /// Takes any of the shards. Throws Error, naming the file, if one is missing or breaks a rule of
  /// the format.
  explicit Gguf(const std::filesystem::path& path);

  /// An object. Its strings need not be valid UTF-8.
  const Json& metadata() const { return metadata_; }

  bool contains(const std::string& name) const { return entries_.contains(name); }
  std::vector<std::string> tensor_names() const;
  /// Slowest axis first, as in PyTorch. Throws Error unless it is there.
  const Shape& shape_of(const std::string& name) const;
  /// It stays in its file, and is formats::as_tensor if it is quantised. Throws Error unless it is
  /// there, and of a type in the table of formats.
  Tensor tensor(const std::string& name, std::optional<RowRange> part = {}) const;

 private:
  struct Entry {
    std::shared_ptr<const OpenFile> file;
    std::uint32_t type;
    Shape shape;
    std::int64_t offset;
    std::int64_t bytes;  // Zero if its type is not in the table.
  };

  /// Gives its metadata.
  Json add_file(const std::filesystem::path& path);
  void add_shards(const std::filesystem::path& given);
  const Entry& entry(const std::string& name) const;

  std::map<std::string, Entry> entries_;  // First, since reading the metadata adds to it.
  Json metadata_;
};

}  // namespace tw
