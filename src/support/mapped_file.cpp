#include "support/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "support/error.h"
#include "support/files.h"

namespace tw {

MappedFile::MappedFile(std::filesystem::path path) : path_(std::move(path)) {
  const int descriptor = open(path_.c_str(), O_RDONLY | O_CLOEXEC);
  void* const start = descriptor >= 0 && fstat(descriptor, &status_) == 0
                          ? mmap(nullptr, status_.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0)
                          : MAP_FAILED;
  const int error = errno;
  if (descriptor >= 0) close(descriptor);
  require(start != MAP_FAILED, "cannot read '{}': {}", path_.string(),
          std::generic_category().message(error));
  start_ = static_cast<std::byte*>(start);
}

MappedFile::~MappedFile() { munmap(start_, status_.st_size); }

std::span<std::byte> MappedFile::bytes(std::int64_t offset, std::int64_t length) const {
  require_range(path_, status_.st_size, offset, length);
  return {start_ + offset, static_cast<std::size_t>(length)};
}

void MappedFile::require_unchanged() const {
  struct stat now {};
  if (stat(path_.c_str(), &now) != 0 || now.st_dev != status_.st_dev ||
      now.st_ino != status_.st_ino)
    return;
  if (now.st_size != status_.st_size || now.st_mtim.tv_sec != status_.st_mtim.tv_sec ||
      now.st_mtim.tv_nsec != status_.st_mtim.tv_nsec) {
    fail(
        "'{}' has changed since the model was loaded, and weights are still read from it\n"
        "  help: load the model again",
        path_.string());
  }
}

}  // namespace tw
