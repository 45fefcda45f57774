#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "targets/ipu21/package/package.h"
#include "targets/ipu21/sim/run_kernel.h"
#include "targets/ipu21/target/underflow.h"

namespace tw::ipu::sim {

/// Where values left the range of their type.
struct Strain {
  enum class Kind : std::uint8_t {
    kFewUnderflowed,
    kManyUnderflowed,
    kClipped,
    kInfiniteInFp8,
    kAboveFp8Scale,
    kBelowFp8Scale,
  };
  Kind kind;
  /// A step of the chip. The inputs come before step 0, so the last of them is -1.
  std::int64_t place;
  int iteration = 0;
  float largest = 0;  // For the last two kinds: of the values, and of what their scale holds.
  float limit = 0;
  std::size_t chip = 0;

  bool is_underflow() const { return kind <= Kind::kManyUnderflowed; }
  bool is_out_of_calibration() const { return kind >= Kind::kAboveFp8Scale; }
};

/// Which strains to relieve: the underflows or else the others, up to and including a place on a
/// chip.
struct Relief {
  bool of_underflow;
  std::int64_t place;
  std::size_t chip = 0;
};

/// Follows the range of the values through one inference.
///
/// A strain need not matter: a clipped mask still hides. To find out, an inference can be run again
/// with its strains relieved, which no chip could do. Float16 then overflows to infinity, and a
/// cast to FP8 takes the scale that its values need. Digits that underflow cannot be kept, so such
/// a value is rounded the other way instead.
class RangeWatch {
 public:
  explicit RangeWatch(std::optional<Relief> relief = {}) : relief_(relief) {}

  /// In the device's type.
  Tensor convert_input(std::int64_t place, const Tensor& tensor, DType dtype);

  void note(const Chip::TinyWeight& weight);
  /// Whether this inference rounds the other way what underflows at a place.
  bool misrounds_at(std::int64_t place) const { return saturation_at(place).misrounds; }

  /// Runs a step's calls on all tiles at a scale, starting from and adding to `numerics`.
  using Run = std::function<void(int scale, Numerics& numerics)>;
  void run_step(const ComputeStep& step, std::int64_t place, int iteration, const Run& run);

  /// In order of place. Each has at most its worst underflow, and its first other strain.
  std::vector<Strain> strains() const;

 private:
  kernels::Saturation saturation_at(std::int64_t place) const;
  void note(const Strain& strain);
  void note(Underflow underflow, std::int64_t place, int iteration = 0);

  std::optional<Relief> relief_;
  std::map<std::pair<std::int64_t, bool>, Strain> strains_;  // By place, and `is_underflow`.
  /// What the casts since the last product have added to their scales. Its operands come from
  /// those.
  int shift_ = 0;
};

}  // namespace tw::ipu::sim
