#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "support/json.h"

namespace tw::report {

/// Something to try, and the run's own figures that speak for it.
struct Advice {
  std::string id;
  /// The share of the run that it saves, or on cpu could touch. Zero for a note.
  double stake = 0;
  std::string headline;
  std::string reason;
  std::string command = {};
  int op = -1;  // The operator that it is about, if any.
};

/// What is worth a reader's time, with most at stake first and the cautions last.
Json ranked(std::vector<Advice> advice);

/// Zero if `whole` is.
double share_of(double part, double whole);
/// 0.0612 as "6.1%", and 0.612 as "61%".
std::string percent(double share);

}  // namespace tw::report
