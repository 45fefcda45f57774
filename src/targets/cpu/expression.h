#pragma once

#include "kernels/kernels.h"
#include "targets/cpu/kernels/dense.h"
#include "tiled/frame.h"

namespace tw::cpu {

/// Where matrix `index` of a stack starts in its buffer. The matrices are counted in order.
std::int64_t matrix_offset(const tiled::View& stack, std::int64_t index);
std::int64_t matrix_count(const tiled::View& stack);

template <class T = const float>
kernels::MatrixOf<T> matrix_of(const tiled::Frame& frame, const tiled::View& stack,
                               std::int64_t index) {
  return {frame.start_of<T>(stack.buffer) + matrix_offset(stack, index), stack.stride(-2),
          stack.stride(-1)};
}

/// For the kernels that take rows. These are dense, or have one value each.
kernels::Input rows_of(const tiled::Frame& frame, const tiled::View& stack, std::int64_t index);

/// Applies the steps to one matrix of `out`, whose rows are dense. It holds the value so far.
void apply_steps(const tiled::Frame& frame, std::span<const tiled::Expression::Step> steps,
                 const tiled::View& out, std::int64_t index);

/// The first steps of an epilogue, as far as the product's kernel does them in its registers.
struct FusedSteps {
  std::optional<tiled::View> scale;  // Only for sums of bytes.
  std::optional<tiled::View> bias;
  std::optional<tiled::View> gain;
  std::array<std::optional<tiled::View>, 2> addends;
  kernels::Activation activation = kernels::Activation::kNone;
  float parameter = 0;
  std::optional<tiled::View> gate;
  std::optional<tiled::View> residual;
  std::size_t count = 0;
};
/// `part` is a task's part of `whole`.
FusedSteps fused_steps(const tiled::Program& program, const tiled::Product& whole,
                       const tiled::Product& part);

}  // namespace tw::cpu
