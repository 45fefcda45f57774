#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <filesystem>
#include <span>

namespace tw {

/// A file's bytes, read-only. They come into memory only when they are touched.
class MappedFile {
 public:
  explicit MappedFile(std::filesystem::path path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  /// Throws Error if the file ends before them.
  std::span<std::byte> bytes(std::int64_t offset, std::int64_t length) const;

  /// Throws Error if the file has been written to, since the bytes would have changed with it.
  /// Removing or replacing it leaves them as they were.
  void require_unchanged() const;

 private:
  std::filesystem::path path_;
  struct stat status_ {};
  std::byte* start_ = nullptr;
};

}  // namespace tw
