#include "support/file_range.h"

#include <fcntl.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>

#include "support/arithmetic.h"
#include "support/error.h"
#include "support/parallel.h"

namespace tw {
namespace {

/// About a row of an embedding table, since a lookup reads whole blocks.
constexpr std::int64_t kBlockBytes = 4 << 10;
/// Few enough to stay in the L2 cache between being read, checked and copied.
constexpr std::int64_t kBytesAtOnce = 32 * kBlockBytes;

[[noreturn]] void refuse_unreadable(const std::filesystem::path& path) {
  fail("cannot read '{}': {}", path.string(), std::generic_category().message(errno));
}

}  // namespace

OpenFile::OpenFile(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (descriptor_ < 0) refuse_unreadable(path_);
}

OpenFile::~OpenFile() { close(descriptor_); }

bool OpenFile::read(std::int64_t offset, std::span<std::byte> to) const {
  while (!to.empty()) {
    const ssize_t got = pread(descriptor_, to.data(), to.size(), offset);
    if (got == 0) return false;
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) refuse_unreadable(path_);
    offset += got;
    to = to.subspan(got);
  }
  return true;
}

template <class Visit>
void FileRange::for_each_block(std::int64_t first, std::int64_t end, Visit visit) const {
  thread_local std::vector<std::byte> buffer(kBytesAtOnce);
  end = std::min(round_up(end, kBlockBytes), size_);
  for (std::int64_t at = round_down(first, kBlockBytes); at < end; at += kBytesAtOnce) {
    const auto bytes = std::span(buffer).first(std::min(kBytesAtOnce, end - at));
    if (!file_->read(offset_ + at, bytes)) refuse_changed();
    for (std::int64_t i = 0; i < std::ssize(bytes); i += kBlockBytes)
      visit((at + i) / kBlockBytes, bytes.subspan(i, std::min(kBlockBytes, std::ssize(bytes) - i)));
  }
}

FileRange::FileRange(std::shared_ptr<const OpenFile> file, std::int64_t offset, std::int64_t size)
    : file_(std::move(file)),
      offset_(offset),
      size_(size),
      checksums_(ceil_div(size, kBlockBytes)) {
  constexpr std::int64_t kShare = 8 * kBytesAtOnce;
  const auto note = [&](std::int64_t block, std::span<const std::byte> bytes) {
    checksums_[block] = XXH3_64bits(bytes.data(), bytes.size());
  };
  parallel_for(ceil_div(size, kShare),
               [&](std::int64_t i) { for_each_block(i * kShare, (i + 1) * kShare, note); });
}

FileRange::FileRange(std::shared_ptr<const OpenFile> file, std::int64_t offset,
                     std::string_view bytes)
    : file_(std::move(file)), offset_(offset), size_(std::ssize(bytes)) {
  for (std::int64_t at = 0; at < size_; at += kBlockBytes) {
    const std::string_view block = bytes.substr(at, kBlockBytes);
    checksums_.push_back(XXH3_64bits(block.data(), block.size()));
  }
}

void FileRange::read(std::int64_t first, std::span<std::byte> to) const {
  const std::int64_t end = first + std::ssize(to);
  for_each_block(first, end, [&](std::int64_t block, std::span<const std::byte> bytes) {
    if (XXH3_64bits(bytes.data(), bytes.size()) != checksums_[block]) refuse_changed();
    const std::int64_t start = block * kBlockBytes;
    const std::int64_t from = std::max(first, start);
    std::memcpy(&to[from - first], &bytes[from - start],
                std::min(end, start + std::ssize(bytes)) - from);
  });
}

std::optional<std::uint64_t> FileRange::fingerprint() const {
  return XXH3_64bits(checksums_.data(), checksums_.size() * sizeof(std::uint64_t));
}

void FileRange::refuse_changed() const {
  fail(
      "'{}' has changed since the model was loaded, and weights are still read from it\n"
      "  help: load the model again",
      file_->path().string());
}

}  // namespace tw
