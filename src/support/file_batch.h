#pragma once

#include <filesystem>
#include <initializer_list>
#include <list>
#include <string_view>

namespace tw {

/// Files that replace their earlier versions only once all of them are whole on disk. A symbolic
/// link is followed, and a file keeps its permissions. A device or a pipe is written at once.
class FileBatch {
 public:
  FileBatch();
  /// Discards whatever was not committed.
  ~FileBatch();

  /// Writes `parts` one after another. Throws an Error that names the file.
  void add(const std::filesystem::path& path, std::initializer_list<std::string_view> parts);
  void commit();

 private:
  class Draft;
  std::list<Draft> drafts_;
};

}  // namespace tw
