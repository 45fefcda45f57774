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

/// The tensors of a Hugging Face folder: `model.safetensors`, or the shards that its index names.
class Safetensors {
 public:
  /// `name` is that of another file or index in the folder, or empty. Throws Error, naming the
  /// file, if one is missing or breaks a rule of the format.
  Safetensors(const std::filesystem::path& folder, std::string name);

  bool contains(const std::string& name) const { return entries_.contains(name); }
  /// It stays in its file. Throws Error unless it is there, and of a floating-point type.
  Tensor tensor(const std::string& name, std::optional<RowRange> rows = {}) const;
  /// The same for one of bytes.
  Tensor bytes(const std::string& name) const;

 private:
  struct Entry {
    std::shared_ptr<const OpenFile> file;
    std::string dtype;
    std::vector<std::uint64_t> shape;  // That of an empty tensor may be anything.
    std::int64_t offset;
    std::int64_t bytes;
  };

  /// Its offset counts from the end of the header.
  static Entry read_entry(const Json& given);
  Tensor read(const std::string& name, const std::map<std::string, DType>& types,
              std::optional<RowRange> rows) const;
  void add_file(const std::filesystem::path& path);

  std::map<std::string, Entry> entries_;
};

}  // namespace tw
