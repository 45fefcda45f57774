#include "console.h"

#include <fmt/format.h>

#include <iostream>

#include "support/error.h"

namespace tw::cli {

void Progress::update(std::string_view activity) {
  const double now = watch_.seconds();
  if (now - last_shown_ < 1) return;
  last_shown_ = now;
  std::cerr << fmt::format("[{:5.1f} s] {}\n", now, activity);
}

void Report::line(std::string_view label, std::string_view content) {
  text += fmt::format("{:<10}{}\n", label, content);
}

void Report::print(bool as_json) const {
  std::cout << (as_json ? json.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n'
                        : printable(text));
}

std::string with_commas(std::int64_t number) {
  // fmt 9 groups digits as if the number had no sign.
  return fmt::format("{}{}", number < 0 ? "-" : "", fmt::group_digits(std::abs(number)));
}

}  // namespace tw::cli
