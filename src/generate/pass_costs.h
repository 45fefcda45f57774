#pragma once

#include <cstdint>
#include <map>

namespace tw::generate {

/// What a pass over the weights costs by its number of rows, as measured while it runs.
///
/// A shared machine's speed drifts, and contexts grow. So a cost is a level, which follows every
/// pass, times a ratio for the number of rows, which is learnt when that number changes.
class PassCosts {
 public:
  /// `setup_seconds` came on top, as for compiling a new number of rows.
  void note(std::int64_t rows, double seconds, double setup_seconds);

  /// Zero until a pass has been noted.
  double seconds(std::int64_t rows) const { return level_ * ratio(rows); }
  /// What it would take to get a program for so many rows ready.
  double setup_seconds(std::int64_t rows) const { return ratios_.contains(rows) ? 0 : setup_; }

 private:
  struct Measured {
    double ratio;
    int count = 0;
  };

  double ratio(std::int64_t rows) const;

  std::map<std::int64_t, Measured> ratios_;
  double level_ = 0;
  double setup_ = 0;
  std::int64_t last_rows_ = 0;
};

}  // namespace tw::generate
