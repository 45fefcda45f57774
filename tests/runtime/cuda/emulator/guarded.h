#pragma once

#include <sys/mman.h>

#include <cstring>

#include "emulator.h"

namespace emulator {

/// Bytes that read as NaN, and end as near to an unmapped page as their alignment lets them.
class Guarded {
 public:
  Guarded(std::size_t bytes, std::size_t alignment) : bytes_(bytes) {
    open_bytes_ = (bytes + kPage - 1) / kPage * kPage;
    void* mapped =
        mmap(nullptr, open_bytes_ + 2 * kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) fail("the host is out of memory");
    first_page_ = static_cast<std::byte*>(mapped) + kPage;
    data_ = first_page_ + (open_bytes_ - bytes) / alignment * alignment;
    set_open(true);
    std::memset(first_page_, 0xFF, open_bytes_);
  }
  Guarded(const Guarded&) = delete;
  Guarded& operator=(const Guarded&) = delete;
  ~Guarded() { munmap(first_page_ - kPage, open_bytes_ + 2 * kPage); }

  std::byte* data() const { return data_; }
  std::size_t size() const { return bytes_; }
  bool holds(const void* first, std::size_t bytes) const {
    return first >= data_ && static_cast<const std::byte*>(first) + bytes <= data_ + bytes_;
  }
  void set_open(bool is_open) const {
    mprotect(first_page_, open_bytes_, is_open ? PROT_READ | PROT_WRITE : PROT_NONE);
  }

 private:
  static constexpr std::size_t kPage = 4096;

  std::size_t bytes_;
  std::size_t open_bytes_;
  std::byte* first_page_;
  std::byte* data_;
};

}  // namespace emulator
