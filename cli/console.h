#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "support/json.h"
#include "support/stopwatch.h"

namespace tw::cli {

/// Says on stderr what is going on, at most once a second, so that quick work stays silent.
class Progress {
 public:
  void update(std::string_view activity);

 private:
  Stopwatch watch_;
  double last_shown_ = 0;
};

/// What a command found, gathered both as lines of text and as JSON.
struct Report {
  std::string text;
  Json json = Json::object();

  void line(std::string_view label, std::string_view content);
  void print(bool as_json) const;
};

/// 1234567 as "1,234,567".
std::string with_commas(std::int64_t number);

}  // namespace tw::cli
