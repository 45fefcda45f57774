#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>

namespace tw {

/// Every function here throws an Error that names the file and the system's reason.
std::int64_t size_of_file(const std::filesystem::path& path);
std::string read_file(const std::filesystem::path& path);
std::string read_file(const std::filesystem::path& path, std::int64_t offset, std::int64_t length);

/// Throws Error unless a file of `size` bytes holds the range.
void require_range(const std::filesystem::path& path, std::int64_t size, std::int64_t offset,
                   std::int64_t length);

/// A checkout without Git LFS has a few lines of text in place of each large file. The functions
/// that read check this first.
void refuse_lfs_pointer(const std::filesystem::path& path);

/// Reads a file that may be gzipped, and refuses more than `limit` bytes of content.
std::string read_gzip_or_plain(const std::filesystem::path& path, std::int64_t limit);

/// Writes `parts` one after another. A failed or interrupted write leaves any earlier file whole.
void write_file(const std::filesystem::path& path, std::initializer_list<std::string_view> parts);

}  // namespace tw
