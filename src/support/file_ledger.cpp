#include "support/file_ledger.h"

#include <sys/stat.h>

#include <algorithm>
#include <utility>

#include "support/error.h"

namespace tw {
namespace {

thread_local FileLedger* open_ledger = nullptr;

[[noreturn]] void refuse_clash(const std::filesystem::path& result,
                               const std::filesystem::path& input) {
  fail("cannot write '{}': it would replace the input '{}'\n  help: give the result another name",
       result.string(), input.string());
}

}  // namespace

FileLedger::Open::Open(FileLedger* ledger) : former_(std::exchange(open_ledger, ledger)) {}
FileLedger::Open::~Open() { open_ledger = former_; }
FileLedger* FileLedger::current() { return open_ledger; }

std::optional<FileLedger::Identity> FileLedger::identity_of(const std::filesystem::path& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return {};
  return Identity{status.st_dev, status.st_ino, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

void FileLedger::note_read(const std::filesystem::path& path) {
  const auto file = open_ledger ? identity_of(path) : std::nullopt;
  if (!file) return;
  const std::lock_guard lock(open_ledger->mutex_);
  if (open_ledger->reserved_.contains(*file)) refuse_clash(open_ledger->reserved_[*file], path);
  open_ledger->read_.emplace(*file, path);
}

std::vector<std::filesystem::path> FileLedger::files_read() {
  const std::lock_guard lock(mutex_);
  std::vector<std::filesystem::path> paths;
  paths.reserve(read_.size());
  for (const auto& [identity, path] : read_) paths.push_back(path);
  std::ranges::sort(paths);
  return paths;
}

void FileLedger::refuse_if_read(const std::filesystem::path& path) {
  const auto file = open_ledger ? identity_of(path) : std::nullopt;
  if (!file) return;
  const std::lock_guard lock(open_ledger->mutex_);
  if (open_ledger->read_.contains(*file)) refuse_clash(path, open_ledger->read_[*file]);
}

void FileLedger::reserve(const std::filesystem::path& path) {
  if (!open_ledger) return;
  refuse_if_read(path);
  const auto file = identity_of(path);
  std::error_code error;
  if (!file && exists(path, error)) return;  // A device or a pipe can take several results.
  const std::lock_guard lock(open_ledger->mutex_);
  require(
      open_ledger->places_.insert(weakly_canonical(absolute(path, error), error)).second || error,
      "two results would both be written to '{}'", path.string());
  if (file) open_ledger->reserved_.emplace(*file, path);
}

}  // namespace tw
