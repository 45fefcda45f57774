#pragma once

#include <optional>
#include <span>

#include "graph/graph.h"
#include "targets/cpu/emitter.h"

/// The tasks for each family of operators. Each function returns the view of its result.
namespace tw::cpu {

/// What a kernel writes for a value of this type: F32, unless it is an integer.
DType held_as(DType dtype);

/// A matrix product that can still take in the pointwise operators after it.
class Product {
 public:
  Product(View left, View right, graph::Origin origin);

  /// Each returns false, and changes nothing, if that is no longer possible.
  bool try_reshape(const Shape& shape);
  bool try_add(const View& other);
  bool try_activate(kernels::Activation activation);

  const Shape& shape() const { return shape_; }
  View emit(Emitter& emitter) const;

 private:
  /// Whether all rows share one right operand, and so make one matrix.
  bool is_flat() const;

  View left_;
  View right_;
  graph::Origin origin_;
  Shape shape_;
  std::optional<View> bias_;
  kernels::Activation activation_ = kernels::Activation::kNone;
  std::optional<View> residual_;
};

View emit_attention(Emitter& emitter, const graph::Attention& op, std::span<const View> operands);

View emit_pointwise(Emitter& emitter, Function function, std::span<const View> operands,
                    const Shape& shape);
View emit_layer_norm(Emitter& emitter, float epsilon, std::span<const View> operands);
View emit_softmax(Emitter& emitter, const View& x);
View emit_reduce(Emitter& emitter, Reduction reduction, const View& x);

View emit_cast(Emitter& emitter, const View& x, DType from, DType to);
View emit_concat(Emitter& emitter, int axis, std::span<const View> parts, const TensorType& type);
View emit_patches(Emitter& emitter, const graph::Patches& op, const View& x, const Shape& shape);
/// `context` goes in front of the error for an index out of range.
View emit_gather(Emitter& emitter, const graph::Gather& op, std::span<const View> operands,
                 const TensorType& type, const std::string& context);

/// One task on the reference interpreter, for integer and float64 arithmetic and running sums.
View emit_interpreted(Emitter& emitter, const graph::Op& op, std::span<const View> operands,
                      std::span<const DType> dtypes, const TensorType& type);

}  // namespace tw::cpu
