#pragma once

#include <stdexcept>

namespace tw {

/// A request that the task runtime refuses. The message names the cause, and any setting to change.
class RuntimeError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace tw
