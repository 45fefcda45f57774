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
  void note(std::int64_t rows, double seconds);

  /// Zero until a pass has been noted.
  double seconds(std::int64_t rows) const { return level_ * ratio(rows); }

 private:
  struct Measured {
    double ratio;
    int count = 0;
  };

  double ratio(std::int64_t rows) const;

  std::map<std::int64_t, Measured> ratios_;
  double level_ = 0;
  std::int64_t last_rows_ = 0;
};

}  // namespace tw::generate
