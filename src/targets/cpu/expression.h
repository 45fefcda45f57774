#pragma once

#include "targets/cpu/kernels/dense.h"
#include "targets/cpu/part.h"

namespace tw::cpu {

/// Applies the steps to one matrix of the result, which holds the value so far.
void apply_steps(const Part& part, std::span<const tiled::Expression::Step> steps);

/// The first steps of an epilogue, as far as a kernel does them in its registers. It points into
/// the epilogue.
class FusedSteps {
 public:
  FusedSteps() = default;
  /// Only sums of bytes take a scale.
  FusedSteps(const tiled::Program& program, const tiled::Expression& epilogue, bool takes_scale);

  // For one matrix of a task.
  kernels::Matrix scale(const Part& part) const;
  const float* bias(const Part& part) const;
  kernels::Tail tail(const Part& part) const;
  void apply_rest(const Part& part) const { apply_steps(part, rest_); }

 private:
  const tiled::View* scale_ = nullptr;
  const tiled::View* bias_ = nullptr;
  const tiled::View* gain_ = nullptr;  // It counts only with a shift.
  const tiled::View* shift_ = nullptr;
  const tiled::View* addend_ = nullptr;
  kernels::Tail clip_;
  std::span<const tiled::Expression::Step> rest_;
};

}  // namespace tw::cpu
