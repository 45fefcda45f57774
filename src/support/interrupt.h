#pragma once

#include <cstdint>
#include <functional>

/// Lets Ctrl-C end a long loop, without a parameter in each function on the way to it.
namespace tw {

/// While it lives, `check_interrupt` on this thread calls `poll`, which may throw. So the scope
/// must hold only work that can be dropped half done. With null, nothing is called.
class InterruptScope {
 public:
  explicit InterruptScope(const std::function<void()>* poll);
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

 private:
  const std::function<void()>* former_;
};

void check_interrupt();

/// For an inner loop: calls `check_interrupt` after about every 65,000 elements.
class InterruptCounter {
 public:
  void count(std::int64_t elements = 1) {
    left_ -= elements;
    if (left_ > 0) return;
    left_ = kElementsPerCheck;
    check_interrupt();
  }

 private:
  static constexpr std::int64_t kElementsPerCheck = 1 << 16;

  std::int64_t left_ = kElementsPerCheck;
};

}  // namespace tw
