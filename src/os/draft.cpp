#include "os/draft.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <string>
#include <system_error>
#include <utility>

namespace tw::os {
namespace {

namespace fs = std::filesystem;

constexpr int kMostLinks = 40;

void check(bool succeeded) {
  if (!succeeded) throw std::system_error(errno, std::generic_category());
}

fs::path real_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::canonical(path.parent_path(), ignored);
}

/// /dev/stdout and the like lead to a link under /proc, which names an open file and not a path.
bool is_descriptor(const fs::path& link) {
  return real_folder(link).string().starts_with("/proc/");
}

/// The end of a chain of links, which need not exist, or the descriptor in it.
fs::path link_target(fs::path path) {
  std::error_code error;
  for (int links = 0; links < kMostLinks && fs::is_symlink(path, error) && !is_descriptor(path);
       ++links)
    path = path.parent_path() / fs::read_symlink(path, error);
  return path;
}

int open_in_place(const fs::path& path) {
  // Opened anew, a file would have a position of its own, and the two writers would overlap.
  if (real_folder(path) == fs::path("/proc") / std::to_string(getpid()) / "fd")
    return fcntl(static_cast<int>(std::strtol(path.filename().c_str(), {}, 10)), F_DUPFD_CLOEXEC,
                 0);
  return open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
}

}  // namespace

Draft::Draft(const fs::path& path) : target_(link_target(path)) { create(path); }

Draft::~Draft() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!name_.empty()) unlink(name_.c_str());
}

void Draft::create(const fs::path& path) {
  struct stat earlier {};
  const bool exists = stat(path.c_str(), &earlier) == 0;
  check(exists || errno == ENOENT);
  if (exists && (!S_ISREG(earlier.st_mode) || is_descriptor(target_))) {
    // Renaming would replace a device or a pipe instead of writing to it.
    descriptor_ = open_in_place(std::exchange(target_, {}));
    return check(descriptor_ >= 0);
  }
  check(!exists || access(path.c_str(), W_OK) == 0);
  const mode_t mode = exists ? earlier.st_mode & 0777 : 0666;
  if (access("/proc/self/fd", F_OK) == 0)
    descriptor_ =
        open((target_.parent_path() / ".").c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
  if (descriptor_ < 0) {
    const fs::path name = fresh_name();
    descriptor_ = open(name.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
    check(descriptor_ >= 0);
    name_ = name;
  }
  if (exists) fchmod(descriptor_, mode);  // Undoes the umask, if the file system has modes.
}

void Draft::append(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
    check(written >= 0 || errno == EINTR);
    if (written > 0) bytes.remove_prefix(written);
  }
}

void Draft::flush() const { check(target_.empty() || fsync(descriptor_) == 0); }

void Draft::name_and_close() {
  if (descriptor_ < 0) return;
  if (!target_.empty() && name_.empty()) {
    const fs::path name = fresh_name();
    const std::string open_file = "/proc/self/fd/" + std::to_string(descriptor_);
    check(linkat(AT_FDCWD, open_file.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0);
    name_ = name;
  }
  check(close(std::exchange(descriptor_, -1)) == 0);
}

void Draft::replace_target() {
  check(target_.empty() || std::rename(name_.c_str(), target_.c_str()) == 0);
  name_.clear();
}

fs::path Draft::fresh_name() const {
  std::random_device random;
  const auto number = std::uint64_t{random()} << 32 | random();
  return target_.parent_path() / (".tilewright-" + std::to_string(number) + ".tmp");
}

}  // namespace tw::os
