#pragma once

#include <optional>
#include <span>

#include "targets/ipu21/mid/planner.h"

/// How each family of operators is laid out on tiles. Each adds its work to the planner.
namespace tw::ipu::mid {

/// The operands have one type. With `wide_sums`, F16 ones have an F32 result, unless they go to
/// FP8.
Source plan_matmul(Planner& planner, const Source& left, const Source& right, bool wide_sums);
/// What the graph adds to a product next, in order: rows, or values of its own shape.
struct Addends {
  std::vector<Source> sources;
  /// How many the planner may take unasked. The user's plan has choices for the next one.
  std::size_t free = 0;
  /// Set to how many the result includes.
  std::size_t taken = 0;
};
/// The same. A product whose partial sums meet in rows can take addends as further partials.
Source plan_matmul(Planner& planner, const Source& left, const Source& right, bool wide_sums,
                   Addends& addends);
/// Whether the product that is being planned takes F16 operands to FP8.
bool multiplies_in_fp8(Planner& planner);

/// `x` in F16 or F32. A constant is just stored so. Values that are too large for F16 clip.
Source plan_conversion(Planner& planner, const Source& x, DType dtype);
/// The model's own cast of F32 to F16, in which they become infinite.
Source plan_rounding(Planner& planner, const Source& x);

/// An operand of a pointwise kernel: a tensor, or a number held in the call.
using Argument = std::variant<Source, float>;

/// `kernel` is kPointwise or kBiasGelu. The arguments broadcast to `type`, and have its dtype.
Source plan_pointwise(Planner& planner, Kernel kernel, Function function,
                      std::span<const Argument> arguments, const TensorType& type);

Source plan_layer_norm(Planner& planner, const Source& x, const Source& gain, const Source& bias,
                       float epsilon);
Source plan_reduce(Planner& planner, Reduction reduction, const Source& x);
Source plan_softmax(Planner& planner, const Source& x);
Source plan_running_sums(Planner& planner, const Source& x);
/// Picks from each row of `x`. `positions` are F32: one row for all, or one for each.
Source plan_select(Planner& planner, const Source& x, const Source& positions);
/// The mask may be F32 where the other operands are F16.
Source plan_attention(Planner& planner, const graph::Attention& op,
                      std::span<const Source> operands);

/// Whole rows, in even shares.
Layout whole_rows(const Planner& planner, const Shape& shape);

}  // namespace tw::ipu::mid
