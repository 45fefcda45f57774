#pragma once

#include <functional>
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
/// An RMSNorm that is still to be done to a product's left operand.
struct PendingNorm {
  /// Does it in this layout, or with null wherever is best for it.
  std::function<Source(const Layout*)> plan;
};

/// The same. A product whose partial sums meet in rows can take addends as further partials.
Source plan_matmul(Planner& planner, const Source& left, const Source& right, bool wide_sums,
                   Addends& addends, const PendingNorm* norm = nullptr);

/// In one pass, as the problem says. `right` is transposed: [batch or taps, columns, inner].
ValueId plan_product(Planner& planner, const GemmProblem& problem, const Source& left,
                     const Source& right);

/// `weights` are constant, and the result has that shape. A bias is another node's.
Source plan_convolution(Planner& planner, const graph::Conv& op, const Source& x,
                        const Source& weights, const Shape& result, bool wide_sums);

struct Pooling {
  bool maximum;
  float scale;   // Of a sum.
  DType result;  // That of the operand, or F32.
};
Source plan_pool(Planner& planner, const graph::Patches& patches, const Source& x,
                 const Shape& result, const Pooling& pooling);
/// Over the last axis of [n, channels, positions], which is stored as images.
Source plan_global_pool(Planner& planner, const Source& x, Pooling pooling);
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
/// `where` has whole rows, and may have replicas. With null, the planner chooses.
Source plan_rms_norm(Planner& planner, const Source& x, const Source& gain, float epsilon,
                     const Layout* where);
/// `function` of x, times y.
Source plan_gate(Planner& planner, Function function, const Source& x, const Source& y);
/// Not interleaved.
Source plan_rotation(Planner& planner, const Source& x, const Source& cosines, const Source& sines);
Source plan_reduce(Planner& planner, Reduction reduction, const Source& x);
Source plan_softmax(Planner& planner, const Source& x);
Source plan_running_sums(Planner& planner, const Source& x);
/// Picks from each row of `x`. `positions` are F32: one row for all, or one for each.
Source plan_select(Planner& planner, const Source& x, const Source& positions);
/// The mask may be F32 where the other operands are F16.
Source plan_attention(Planner& planner, const graph::Attention& op,
                      std::span<const Source> operands);

/// The operands are the queries, keys and values, and then the rows' ranges in F32.
Source plan_cached_attention(Planner& planner, const graph::CachedAttention& op,
                             std::span<const Source> operands);
/// For each row of `logits`, which is stored whole, the largest and its column, in F32.
ValueId plan_argmax(Planner& planner, ValueId logits);

/// Whole rows, in even shares.
Layout whole_rows(const Planner& planner, const Shape& shape);

}  // namespace tw::ipu::mid
