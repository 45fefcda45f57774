#pragma once

#include "tiled/convolution.h"

namespace tw::tiled {

/// A matrix product that can still take the pointwise operators after it into its epilogue.
class OpenProduct {
 public:
  OpenProduct(View left, View right, graph::Origin origin);
  /// By a weight that is quantised.
  OpenProduct(View left, Weight right, graph::Origin origin,
              std::optional<std::array<View, 2>> rounding = {});

  /// `shape` is that of its result.
  OpenProduct(View image, Convolution convolution, Shape shape, graph::Origin origin);

  /// Each returns false, and changes nothing, if that is not possible.
  bool try_reshape(const Shape& shape);
  /// The step's views broadcast to `shape()`.
  bool try_apply(Expression::Step step);

  const Shape& shape() const { return shape_; }
  View emit(Emitter& emitter) const;

 private:
  /// Whether all rows share one right operand, and so make one matrix.
  bool is_flat() const;
  bool convolves() const { return std::holds_alternative<Convolution>(right_); }
  /// Of the operator's result.
  Shape stack() const;

  View left_;
  std::variant<View, Weight, Convolution> right_;
  graph::Origin origin_;
  Shape shape_;
  Expression epilogue_;
  std::optional<std::array<View, 2>> rounding_;
};

}  // namespace tw::tiled
