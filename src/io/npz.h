#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "support/tensor.h"

namespace tw {

/// What numpy.savez or savez_compressed wrote. Every Error names the file.
class NpzFile {
 public:
  /// Goes by the file's first bytes, not by its name.
  static bool is_one(const std::filesystem::path& path);

  explicit NpzFile(const std::filesystem::path& path);

  const std::vector<std::string>& names() const { return names_; }
  /// `name` is one of `names`. No other array is unpacked.
  Tensor read(const std::string& name);

 private:
  Tensor read_current();

  std::filesystem::path path_;
  std::unique_ptr<void, int (*)(void*)> archive_;
  std::vector<std::string> names_;
};

}  // namespace tw
