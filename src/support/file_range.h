#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "support/byte_source.h"

namespace tw {

/// A file that can be read even after it has been renamed or removed.
class OpenFile {
 public:
  explicit OpenFile(std::filesystem::path path);
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile();

  const std::filesystem::path& path() const { return path_; }
  /// False if the file ends too early.
  bool read(std::int64_t offset, std::span<std::byte> to) const;

 private:
  std::filesystem::path path_;
  int descriptor_;
};

/// Bytes that stay in their file, and are read as they were when the object was made, or not at
/// all. A mapping could not promise that: it changes with the file, and raises SIGBUS if that is
/// cut short. Nor can times of change, which a writer may keep. So each block has a checksum.
class FileRange : public ByteSource {
 public:
  FileRange(std::shared_ptr<const OpenFile> file, std::int64_t offset, std::int64_t size);
  /// For bytes that have been read from there already.
  FileRange(std::shared_ptr<const OpenFile> file, std::int64_t offset, std::string_view bytes);

  /// `first` counts from the start of the range. Throws Error if those bytes have changed.
  void read(std::int64_t first, std::span<std::byte> to) const override;
  std::optional<std::uint64_t> fingerprint() const override;

 private:
  /// Calls `visit(block number, its bytes)` for each block that has some of [first, end).
  template <class Visit>
  void for_each_block(std::int64_t first, std::int64_t end, Visit visit) const;
  [[noreturn]] void refuse_changed() const;

  std::shared_ptr<const OpenFile> file_;
  std::int64_t offset_;
  std::int64_t size_;
  std::vector<std::uint64_t> checksums_;
};

}  // namespace tw
