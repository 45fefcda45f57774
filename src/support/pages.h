#pragma once

#include <cstddef>
#include <cstdint>
#include <memory_resource>
#include <span>
#include <string>

namespace tw {

inline constexpr std::size_t kHugePage = std::size_t{2} << 20;

/// Memory that asks for huge pages, with which streaming through it takes far fewer page walks.
/// Only the pages that are touched become resident.
std::pmr::memory_resource* huge_pages();

/// Makes room for `bytes` in all, on huge pages if that is large. They are far quicker to fill.
void reserve_pages(std::string& buffer, std::size_t bytes);

/// Lets the process reuse large blocks that it frees, instead of asking the system for fresh pages
/// each time. That is a choice for a program to make, and not for a library.
void keep_freed_memory();

/// Gives the whole pages among these bytes back to the system. Their contents are lost, unless they
/// are a file's.
void discard_pages(std::span<std::byte> bytes);

/// Uninitialised floats that start on a cache line.
class AlignedFloats {
 public:
  explicit AlignedFloats(std::int64_t count = 0,
                         std::pmr::memory_resource* memory = std::pmr::new_delete_resource())
      : memory_(memory) {
    at_least(count);
  }
  AlignedFloats(const AlignedFloats&) = delete;
  AlignedFloats& operator=(const AlignedFloats&) = delete;
  ~AlignedFloats() { release(); }

  float* data() const { return data_; }
  /// Makes room for `count` floats, and keeps nothing if it has to grow.
  float* at_least(std::int64_t count);

 private:
  void release();

  std::pmr::memory_resource* memory_;
  float* data_ = nullptr;
  std::int64_t count_ = 0;
};

}  // namespace tw
