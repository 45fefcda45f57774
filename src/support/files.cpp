#include "support/files.h"

#include <zlib.h>

#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "support/error.h"
#include "support/file_batch.h"
#include "support/file_ledger.h"
#include "support/memory.h"

namespace tw {
namespace {

namespace fs = std::filesystem;

struct CloseFile {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

std::string last_error() { return std::generic_category().message(errno); }

std::string read_range(const fs::path& path, std::int64_t offset, std::int64_t length) {
  const File file(std::fopen(path.c_str(), "rb"));
  if (!file) fail("cannot read '{}': {}", path.string(), last_error());
  std::string bytes(length, '\0');
  if (fseeko(file.get(), offset, SEEK_SET) != 0 ||
      std::fread(bytes.data(), 1, bytes.size(), file.get()) != bytes.size()) {
    fail("cannot read '{}': {}", path.string(),
         std::feof(file.get()) != 0 ? "it ends early" : last_error());
  }
  return bytes;
}

}  // namespace

std::int64_t size_of_file(const fs::path& path) {
  FileLedger::note_read(path);  // Every reader but one starts here.
  std::error_code error;
  const auto size = fs::file_size(path, error);
  require(!error, "cannot read '{}': {}", path.string(), error.message());
  return static_cast<std::int64_t>(size);
}

void require_range(const fs::path& path, std::int64_t size, std::int64_t offset,
                   std::int64_t length) {
  require(offset >= 0 && length >= 0 && offset <= size && length <= size - offset,
          "'{}' is cut short: it has {} bytes, but {} are needed from offset {}", path.string(),
          size, length, offset);
}

void refuse_lfs_pointer(const fs::path& path) {
  constexpr std::string_view kStart = "version https://git-lfs";
  constexpr std::uintmax_t kLargestPointer = 1024;
  std::error_code error;
  const std::uintmax_t size = fs::file_size(path, error);
  require(error || size < kStart.size() || size > kLargestPointer ||
              read_range(path, 0, kStart.size()) != kStart,
          "'{}' is a Git LFS pointer, not the file itself; fetch that with 'git lfs pull'",
          path.string());
}

std::string read_file(const fs::path& path) { return read_file(path, 0, size_of_file(path)); }

std::string read_file(const fs::path& path, std::int64_t offset, std::int64_t length) {
  const std::int64_t size = size_of_file(path);
  refuse_lfs_pointer(path);
  require_range(path, size, offset, length);
  require_memory(length, fmt::format("'{}'", path.string()));
  return read_range(path, offset, length);
}

std::string read_gzip_or_plain(const fs::path& path, std::int64_t limit) {
  FileLedger::note_read(path);
  refuse_lfs_pointer(path);
  const std::unique_ptr<gzFile_s, decltype(&gzclose)> file(gzopen(path.c_str(), "rb"), &gzclose);
  if (!file) fail("cannot read '{}': {}", path.string(), last_error());
  std::string bytes;
  std::string chunk(1 << 16, '\0');
  for (int got = 0; (got = gzread(file.get(), chunk.data(), chunk.size())) > 0;) {
    require(std::ssize(bytes) + got <= limit, "'{}' is past the limit of {} bytes", path.string(),
            limit);
    if (bytes.size() + got > bytes.capacity())
      require_memory(2 * std::ssize(bytes), fmt::format("'{}'", path.string()));
    bytes.append(chunk, 0, got);
  }
  int status = Z_OK;
  const char* message = gzerror(file.get(), &status);
  require(status == Z_OK, "cannot read {}", message);  // zlib's message starts with the path.
  return bytes;
}

void write_file(const fs::path& path, std::initializer_list<std::string_view> parts) {
  FileBatch batch;
  batch.add(path, parts);
  batch.commit();
}

}  // namespace tw
