#pragma once

#include <fmt/format.h>

#include "support/tensor.h"

namespace tw {

/// A shape or a type for a message, which becomes text only if the message does. `require` is
/// called far more often than it fails.
template <class T>
struct Shown {
  const T& value;
};

template <class T>
Shown<T> shown(const T& value) {
  return {value};
}

}  // namespace tw

template <class T>
struct fmt::formatter<tw::Shown<T>> : fmt::formatter<std::string> {
  auto format(const tw::Shown<T>& shown, fmt::format_context& context) const {
    return fmt::formatter<std::string>::format(tw::to_string(shown.value), context);
  }
};
