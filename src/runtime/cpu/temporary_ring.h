#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <new>

namespace tw::runtime {

/// What a Scope's allocations share.
struct Lease {
  std::uint32_t recording = 0;  // In which it was opened, or 0.
  bool open = true;
  std::uint64_t tasks_end = 0;  // Once closed: only tasks before this one use the memory.
};

/// Hands out memory in a circle. It steps over what open scopes hold, so a long-lived outer scope
/// does not stop inner ones from being reused.
class TemporaryRing {
 public:
  /// Returns once the tasks before the given one no longer need their memory.
  using Reclaim = std::function<void(std::uint64_t tasks_end)>;

  explicit TemporaryRing(std::size_t capacity) : capacity_(capacity) {}

  /// Throws RuntimeError if waiting cannot help.
  std::byte* allocate(std::size_t count, std::size_t element_bytes,
                      const std::shared_ptr<Lease>& lease, const Reclaim& reclaim);

  /// Forgets the oldest allocations, as far as only tasks before `task` used them.
  void release_before(std::uint64_t task);

 private:
  static constexpr std::size_t kAlignment = 64;

  struct Allocation {
    std::size_t begin;
    std::size_t end;
    std::shared_ptr<Lease> lease;
  };
  struct Free {
    void operator()(std::byte* memory) const {
      operator delete (memory, std::align_val_t{kAlignment});
    }
  };

  [[noreturn]] void refuse_when_full(std::size_t bytes) const;

  std::size_t capacity_;
  std::unique_ptr<std::byte, Free> memory_;  // Allocated on first use.
  std::size_t cursor_ = 0;
  std::deque<Allocation> ahead_;  // In the order in which the cursor will meet them.
};

}  // namespace tw::runtime
