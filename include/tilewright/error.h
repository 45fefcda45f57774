#pragma once

#include <stdexcept>

namespace tw {

/// Input that we refuse. The message is for the user: where, what was needed, what was found.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace tw
