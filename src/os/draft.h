#pragma once

#include <filesystem>
#include <string_view>

namespace tw::os {

/// The next version of a file, which replaces it only once it is whole on disk. A symbolic link is
/// followed, and a file keeps its permissions. A device, a pipe or one of this process's
/// descriptors is written in place. Every failure is a std::system_error.
///
/// Where the file system allows, a draft has no name until it is whole, so that a process that is
/// killed leaves nothing behind.
class Draft {
 public:
  explicit Draft(const std::filesystem::path& path);
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  /// Discards the draft, unless it has replaced its target.
  ~Draft();

  void append(std::string_view bytes) const;

  // These three follow in order. Until the second, an unnamed draft stays so.
  void flush() const;
  void name_and_close();
  void replace_target();

 private:
  void create(const std::filesystem::path& path);
  std::filesystem::path fresh_name() const;

  std::filesystem::path target_;  // What the draft is to replace. Empty if it is written in place.
  std::filesystem::path name_;
  int descriptor_ = -1;
};

}  // namespace tw::os
