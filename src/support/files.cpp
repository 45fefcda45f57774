#include "support/files.h"

#include <unistd.h>
#include <zlib.h>

#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "support/error.h"

namespace tw {
namespace {

namespace fs = std::filesystem;

struct CloseFile {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

std::string last_error() { return std::generic_category().message(errno); }

bool write_all(std::FILE* file, std::initializer_list<std::string_view> parts) {
  for (const std::string_view part : parts) {
    if (std::fwrite(part.data(), 1, part.size(), file) != part.size()) return false;
  }
  return std::fflush(file) == 0;
}

}  // namespace

std::int64_t size_of_file(const fs::path& path) {
  std::error_code error;
  const auto size = fs::file_size(path, error);
  require(!error, "cannot read '{}': {}", path.string(), error.message());
  return static_cast<std::int64_t>(size);
}

std::string read_file(const fs::path& path) { return read_file(path, 0, size_of_file(path)); }

std::string read_file(const fs::path& path, std::int64_t offset, std::int64_t length) {
  const std::int64_t size = size_of_file(path);
  require(offset >= 0 && length >= 0 && offset <= size && length <= size - offset,
          "'{}' is cut short: it has {} bytes, but {} are needed from offset {}", path.string(),
          size, length, offset);
  const File file(std::fopen(path.c_str(), "rb"));
  std::string bytes(length, '\0');
  if (!file || fseeko(file.get(), offset, SEEK_SET) != 0 ||
      std::fread(bytes.data(), 1, bytes.size(), file.get()) != bytes.size()) {
    fail("cannot read '{}': {}", path.string(), last_error());
  }
  return bytes;
}

std::string read_gzip_or_plain(const fs::path& path, std::int64_t limit) {
  const std::unique_ptr<gzFile_s, decltype(&gzclose)> file(gzopen(path.c_str(), "rb"), &gzclose);
  if (!file) fail("cannot read '{}': {}", path.string(), last_error());
  std::string bytes;
  std::string chunk(1 << 20, '\0');
  for (int got = 0; (got = gzread(file.get(), chunk.data(), chunk.size())) > 0;) {
    require(std::ssize(bytes) + got <= limit, "'{}' is past the limit of {} bytes", path.string(),
            limit);
    bytes.append(chunk, 0, got);
  }
  int status = Z_OK;
  const char* message = gzerror(file.get(), &status);
  require(status == Z_OK, "cannot read {}", message);  // zlib's message starts with the path.
  return bytes;
}

void write_file(const fs::path& path, std::initializer_list<std::string_view> parts) {
  // Renaming would replace a device or a pipe instead of writing to it.
  std::error_code ignored;
  const bool special = fs::is_other(fs::status(path, ignored));
  const fs::path temporary =
      special ? path : fs::path(fmt::format("{}.{}.tmp", path.string(), getpid()));
  const File file(std::fopen(temporary.c_str(), "wb"));
  if (file && write_all(file.get(), parts) &&
      (special ||
       (fsync(fileno(file.get())) == 0 && std::rename(temporary.c_str(), path.c_str()) == 0))) {
    return;
  }
  const std::string reason = last_error();
  if (!special) fs::remove(temporary, ignored);
  fail("cannot write '{}': {}", path.string(), reason);
}

}  // namespace tw
