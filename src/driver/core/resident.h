#pragma once

#include <chrono>
#include <exception>
#include <functional>

namespace tw::driver {

/// Called on the calling thread during long work, which it ends by throwing.
using Poll = std::function<void()>;
/// How often a thread that only waits calls it.
inline constexpr std::chrono::milliseconds kPollInterval{10};

/// Carries a caller's exception through the layers, which would reword an Error or try another way
/// after one.
struct Stop {
  std::exception_ptr reason;
};

/// A model that stays loaded, perhaps with threads of its own.
class Resident {
 public:
  virtual ~Resident() = default;

  /// In the child of a fork, between calls: replaces the threads that stayed with the parent.
  virtual void replace_threads() {}
};

}  // namespace tw::driver
