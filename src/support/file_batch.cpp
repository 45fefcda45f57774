#include "support/file_batch.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>
#include <utility>

#include "support/error.h"

namespace tw {
namespace {

namespace fs = std::filesystem;

constexpr int kMostLinks = 40;
/// An unnamed draft must stay open, and a process may open only so many files.
constexpr std::size_t kMostUnnamedDrafts = 64;

/// The end of a chain of links, which need not exist. Empty for a descriptor, such as /dev/stdout.
fs::path link_target(fs::path path) {
  std::error_code error;
  for (int links = 0; links < kMostLinks && fs::is_symlink(path, error); ++links) {
    if (fs::canonical(path.parent_path(), error).string().starts_with("/proc/")) return {};
    path = path.parent_path() / fs::read_symlink(path, error);
  }
  return path;
}

}  // namespace

/// Where the file system allows, a draft has no name until it is whole, so that a process that is
/// killed leaves nothing behind.
class FileBatch::Draft {
 public:
  explicit Draft(const fs::path& path) : path_(path), target_(link_target(path)) {}
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() {
    if (descriptor_ >= 0) close(descriptor_);
    if (!name_.empty()) unlink(name_.c_str());
  }

  void write(std::initializer_list<std::string_view> parts) {
    create();
    for (std::string_view rest : parts) {
      while (!rest.empty()) {
        const ssize_t written = ::write(descriptor_, rest.data(), rest.size());
        check(written >= 0 || errno == EINTR);
        if (written > 0) rest.remove_prefix(written);
      }
    }
    check(target_.empty() || fsync(descriptor_) == 0);
  }

  void name_and_close() {
    if (descriptor_ < 0) return;
    if (!target_.empty() && name_.empty()) {
      const fs::path name = fresh_name();
      check(linkat(AT_FDCWD, fmt::format("/proc/self/fd/{}", descriptor_).c_str(), AT_FDCWD,
                   name.c_str(), AT_SYMLINK_FOLLOW) == 0);
      name_ = name;
    }
    check(close(std::exchange(descriptor_, -1)) == 0);
  }

  void replace_target() {
    check(target_.empty() || std::rename(name_.c_str(), target_.c_str()) == 0);
    name_.clear();
  }

 private:
  void check(bool succeeded) const {
    if (!succeeded)
      fail("cannot write '{}': {}", path_.string(), std::generic_category().message(errno));
  }

  fs::path fresh_name() const {
    std::random_device random;
    return target_.parent_path() / fmt::format(".tilewright-{:08x}{:08x}.tmp", random(), random());
  }

  void create() {
    struct stat earlier {};
    const bool exists = stat(path_.c_str(), &earlier) == 0;
    check(exists || errno == ENOENT);
    if (target_.empty() || (exists && !S_ISREG(earlier.st_mode))) {
      target_.clear();  // Renaming would replace a device or a pipe instead of writing to it.
      descriptor_ = open(path_.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
      return check(descriptor_ >= 0);
    }
    check(!exists || access(path_.c_str(), W_OK) == 0);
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

  fs::path path_;
  fs::path target_;  // What the draft is to replace. Empty if `path_` is written in place.
  fs::path name_;
  int descriptor_ = -1;
};

FileBatch::FileBatch() = default;
FileBatch::~FileBatch() = default;

void FileBatch::add(const fs::path& path, std::initializer_list<std::string_view> parts) {
  std::list<Draft> fresh;  // Joins the others only if it is whole.
  fresh.emplace_back(path).write(parts);
  if (drafts_.size() >= kMostUnnamedDrafts) fresh.back().name_and_close();
  drafts_.splice(drafts_.end(), fresh);
}

void FileBatch::commit() {
  for (Draft& draft : drafts_) draft.name_and_close();
  for (Draft& draft : drafts_) draft.replace_target();
  drafts_.clear();
}

}  // namespace tw
