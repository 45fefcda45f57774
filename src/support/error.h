#pragma once

#include <fmt/core.h>
#include <tilewright/error.h>

#include <stdexcept>
#include <string_view>
#include <utility>

namespace tw {

/// A broken invariant: our fault, not the user's.
class InternalError : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

/// Spells out control characters, since a name from a file could otherwise end the message early or
/// steer the terminal.
std::string printable(std::string_view message);

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(printable(fmt::format(format, std::forward<Args>(args)...)));
}

template <class... Args>
void require(bool condition, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition) fail(format, std::forward<Args>(args)...);
}

template <class... Args>
void invariant(bool condition, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition) throw InternalError(fmt::format(format, std::forward<Args>(args)...));
}

/// Runs `work`, and puts `where()` in front of the message of any Error it throws.
template <class Where, class Work>
decltype(auto) in_context(const Where& where, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    fail("{}: {}", where(), error.what());
  }
}

}  // namespace tw
