#include "support/pages.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <memory>
#include <new>
#include <utility>

namespace tw {
namespace {

constexpr std::size_t kLineBytes = 64;

std::size_t in_huge_pages(std::size_t bytes) {
  return (bytes + kHugePage - 1) / kHugePage * kHugePage;
}

class HugePages final : public std::pmr::memory_resource {
  void* do_allocate(std::size_t bytes, std::size_t /*alignment*/) override {
    const std::size_t size = in_huge_pages(bytes);
    std::size_t room = size + kHugePage;
    void* const mapped = mmap(nullptr, room, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapped == MAP_FAILED) throw std::bad_alloc();
    void* start = mapped;
    std::align(kHugePage, size, start, room);
    if (start != mapped) munmap(mapped, size + kHugePage - room);
    munmap(static_cast<std::byte*>(start) + size, room - size);
    madvise(start, size, MADV_HUGEPAGE);  // If it is refused, small pages do.
    return start;
  }

  void do_deallocate(void* start, std::size_t bytes, std::size_t /*alignment*/) override {
    munmap(start, in_huge_pages(bytes));
  }

  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }
};

}  // namespace

std::pmr::memory_resource* huge_pages() {
  static auto* const resource = new HugePages;  // It has to outlive any static that uses it.
  return resource;
}

void reserve_pages(std::string& buffer, std::size_t bytes) {
  buffer.reserve(bytes);
  void* start = buffer.data();
  if (bytes >= 2 * kHugePage && std::align(kHugePage, kHugePage, start, bytes) != nullptr)
    madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
}

void keep_freed_memory() {
  constexpr int kLargestKeptBlock = 32 << 20;  // The most that glibc allows.
  mallopt(M_MMAP_THRESHOLD, kLargestKeptBlock);
  mallopt(M_TOP_PAD, 2 * kLargestKeptBlock);
  mallopt(M_TRIM_THRESHOLD, 16 * kLargestKeptBlock);
}

void discard_pages(std::span<std::byte> bytes) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  void* start = bytes.data();
  std::size_t room = bytes.size();
  if (std::align(page, page, start, room) != nullptr)
    madvise(start, room / page * page, MADV_DONTNEED);
}

float* AlignedFloats::at_least(std::int64_t count) {
  if (count > count_) {
    release();
    data_ = static_cast<float*>(memory_->allocate(count * sizeof(float), kLineBytes));
    count_ = count;
  }
  return data_;
}

void AlignedFloats::release() {
  if (data_ == nullptr) return;
  memory_->deallocate(std::exchange(data_, nullptr), std::exchange(count_, 0) * sizeof(float),
                      kLineBytes);
}

}  // namespace tw
