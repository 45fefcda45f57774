#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "targets/ipu21/package/package.h"
#include "targets/ipu21/sim/run_kernel.h"

namespace tw::ipu::sim {

/// Where values left the range of their type.
struct Strain {
  enum class Kind : std::uint8_t { kClipped, kInfiniteInFp8, kAboveFp8Scale, kBelowFp8Scale };
  Kind kind;
  /// A step of the package. The inputs come before step 0, so the last of them is -1.
  std::int64_t place;
  int iteration = 0;
  float largest = 0;  // For the last two kinds: of the values, and of what their scale holds.
  float limit = 0;

  bool is_out_of_calibration() const { return kind >= Kind::kAboveFp8Scale; }
};

/// Follows the range of the values through one inference.
///
/// A strain need not matter: a clipped mask still hides. To find out, an inference can be run again
/// with its strains relieved, which no chip could do. Float16 then overflows to infinity, and a
/// cast to FP8 takes the scale that its values need.
class RangeWatch {
 public:
  /// Relieves the strains up to and including that place.
  explicit RangeWatch(std::optional<std::int64_t> relieved = {}) : relieved_(relieved) {}

  /// In the device's type.
  Tensor convert_input(std::int64_t place, const Tensor& tensor, DType dtype);

  /// Runs a step's calls on all tiles at a scale, starting from and adding to `numerics`.
  using Run = std::function<void(int scale, Numerics& numerics)>;
  void run_step(const ComputeStep& step, std::int64_t place, int iteration, const Run& run);

  /// The first at each place, in order of place.
  std::vector<Strain> strains() const;

 private:
  bool relieves(std::int64_t place) const { return relieved_ && place <= *relieved_; }

  std::optional<std::int64_t> relieved_;
  std::map<std::int64_t, Strain> strains_;
  /// What the casts since the last product have added to their scales. Its operands come from
  /// those.
  int shift_ = 0;
};

}  // namespace tw::ipu::sim
