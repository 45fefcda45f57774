#pragma once

#include "graph/builder.h"

/// The one way in which each fused operator is spelled in plain ones. The reference interpreter
/// computes them directly, so a check also tests these.
namespace tw::graph {

/// Nothing for an operator that is plain. `sizes` are as in Node.
std::optional<ValueId> decompose(Builder& b, const Op& op, const std::vector<ValueId>& in,
                                 const Dims& sizes);

/// What attention passes through, which ONNX can give as outputs.
struct AttentionStages {
  ValueId scores;
  ValueId capped;
  ValueId masked;
  ValueId probabilities;
  ValueId result;
};
AttentionStages spell_attention(Builder& b, const Attention& op, const std::vector<ValueId>& in,
                                const Dim& past);

/// The rows [..., width] that codes stand for, in the type of their scales. `in` holds the
/// operands of QuantizedMatMul from its codes on.
ValueId dequantized(Builder& b, const QuantizedMatMul& op, std::span<const ValueId> in,
                    const Dim& width);

/// `x` with so many of `value`, a scalar, before and after it along an axis.
ValueId padded(Builder& b, ValueId x, int axis, const Dim& before, const Dim& after, ValueId value);

/// [n, position..., c] as [n, c, position...].
ValueId channels_second(Builder& b, ValueId x);

/// The windows of [n, c, size...] as [n, position..., c, kernel volume], with `fill` for padding.
ValueId windows_of(Builder& b, ValueId x, Patches window, double fill);

inline ValueId scaled(Builder& b, ValueId x, double factor) {
  return factor == 1 ? x : b.apply(Function::kMul, {x, b.scalar(factor, x)});
}

}  // namespace tw::graph
