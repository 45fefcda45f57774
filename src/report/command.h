#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tw::report {

/// A tilewright command line that takes a model, to be changed and then shown for pasting.
struct Command {
  struct Flag {
    std::string name;  // With its dashes.
    std::optional<std::string> value = {};
  };
  std::string verb;
  std::string model;
  std::vector<Flag> flags = {};

  Command without(std::initializer_list<std::string_view> names) const;
  /// With this flag in place of any of its name.
  Command with(Flag flag) const;
  /// Quoted for a POSIX shell.
  std::string text() const;
};

}  // namespace tw::report
