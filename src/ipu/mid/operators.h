#pragma once

#include <optional>
#include <span>

#include "ipu/mid/planner.h"

/// How each family of operators is laid out on tiles. Each adds its work to the planner.
namespace tw::ipu::mid {

Source plan_matmul(Planner& planner, const Source& left, const Source& right);

/// An operand of a pointwise kernel: a tensor, or a number held in the call.
using Argument = std::variant<Source, float>;

/// `kernel` is kPointwise or kBiasGelu. The arguments broadcast to `shape`.
Source plan_pointwise(Planner& planner, Kernel kernel, Function function,
                      std::span<const Argument> arguments, const Shape& shape);

Source plan_layer_norm(Planner& planner, const Source& x, const Source& gain, const Source& bias,
                       float epsilon);
Source plan_reduce(Planner& planner, Reduction reduction, const Source& x);
Source plan_softmax(Planner& planner, const Source& x);
/// (q, k transposed, v[, mask]).
Source plan_attention(Planner& planner, std::span<const Source> operands, float scale);

/// Whole rows, in even shares.
Layout whole_rows(const Planner& planner, const Shape& shape);

}  // namespace tw::ipu::mid
