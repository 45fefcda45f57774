#include "report/command.h"

#include <algorithm>

#include "support/error.h"

namespace tw::report {
namespace {

/// In bash's $'...' quotes, which can spell out control characters.
std::string escaped_word(std::string_view text) {
  std::string word;
  for (const char c : text) {
    if (c == '\\' || c == '\'' || c == '\n') word += '\\';
    word += c == '\n' ? 'n' : c;
  }
  return "$'" + printable(word) + '\'';
}

std::string shell_word(std::string_view text) {
  constexpr std::string_view kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./:=";
  if (!text.empty() && text.find_first_not_of(kPlain) == std::string_view::npos)
    return std::string(text);
  if (text.find('\n') != std::string_view::npos || printable(text) != text)
    return escaped_word(text);
  std::string word = "'";
  for (const char c : text) c == '\'' ? word += "'\\''" : word += c;
  return word + '\'';
}

}  // namespace

Command Command::without(std::initializer_list<std::string_view> names) const {
  Command result = *this;
  std::erase_if(result.flags,
                [&](const Flag& flag) { return std::ranges::count(names, flag.name) > 0; });
  return result;
}

Command Command::with(Flag flag) const {
  Command result = without({flag.name});
  result.flags.push_back(std::move(flag));
  return result;
}

std::string Command::text() const {
  // A word that starts with a dash would be read as a flag.
  std::string line = "tilewright " + verb + (model.starts_with('-') ? " ./" : " ");
  line += shell_word(model);
  for (const auto& [name, value] : flags) {
    line.append(" ").append(name);
    if (value) line.append(value->starts_with('-') ? "=" : " ").append(shell_word(*value));
  }
  return line;
}

}  // namespace tw::report
