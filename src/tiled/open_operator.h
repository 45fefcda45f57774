#pragma once

#include "tiled/emitter.h"

namespace tw::tiled {

/// An operator that is not emitted yet, and can still take the pointwise nodes after it as steps.
class OpenOperator {
 public:
  /// Adds the operator. The steps' views and `out`, which is dense, have the shape of the stack.
  using Emit = std::function<void(Emitter& emitter, Expression steps, const View& out)>;

  /// `result` is how the node's value lies in the operator's result, whose shape is `stack`.
  OpenOperator(Strided result, Shape stack, Emit emit, Expression steps = {});

  // Each returns false, and changes nothing, if that is not possible.
  bool try_reshape(const Shape& shape);
  /// For a transposition.
  bool try_move(const Strided& op);
  /// The step's views broadcast to `shape()`.
  bool try_apply(Expression::Step step);

  const Shape& shape() const { return result_.shape(); }
  View emit(Emitter& emitter) &&;

 private:
  View result_;  // It has no buffer yet.
  Shape stack_;
  Emit emit_;
  Expression steps_;
};

}  // namespace tw::tiled
