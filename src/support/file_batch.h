#pragma once

#include <filesystem>
#include <initializer_list>
#include <memory>
#include <string_view>
#include <vector>

#include "os/draft.h"

namespace tw {

/// Files that replace their earlier versions only once all of them are whole on disk. Whatever is
/// not committed is discarded.
class FileBatch {
 public:
  /// Writes `parts` one after another. Throws an Error that names the file.
  void add(const std::filesystem::path& path, std::initializer_list<std::string_view> parts);
  void commit();

 private:
  struct Entry {
    std::filesystem::path path;
    std::unique_ptr<os::Draft> draft;
  };
  std::vector<Entry> drafts_;
};

}  // namespace tw
