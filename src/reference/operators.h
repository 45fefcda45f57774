#pragma once

#include <span>

#include "graph/graph.h"

/// The arithmetic behind `evaluate`. Operands have passed the type check.
namespace tw::reference {

Tensor pointwise(Function function, std::span<const Tensor> operands, const TensorType& result);

Tensor matmul(const Tensor& left, const Tensor& right);
Tensor reduce(Reduction reduction, const Tensor& x, const TensorType& result);
Tensor cumulative_sum(const Tensor& x);
Tensor sort(const graph::Sort& op, const Tensor& x, const TensorType& result);
Tensor softmax(const Tensor& x);

Tensor attention(const graph::Attention& op, std::span<const Tensor> in, const TensorType& type);
Tensor norm(const graph::Norm& op, std::span<const Tensor> in);
Tensor convolution(const graph::Conv& op, std::span<const Tensor> in, const TensorType& type);
Tensor pool(const graph::Pool& op, const Tensor& x, const TensorType& result);
Tensor rotary(const graph::Rotary& op, std::span<const Tensor> in);

Tensor scatter(const graph::Scatter& op, std::span<const Tensor> in);
Tensor overwrite(const graph::Overwrite& op, std::span<const Tensor> in);

Tensor byte_range(const Tensor& x);
Tensor integer_matmul(std::span<const Tensor> in, const TensorType& type);
Tensor integer_convolution(const graph::IntegerConv& op, std::span<const Tensor> in,
                           const TensorType& type);
Tensor resample(const graph::Resample& op, const Tensor& x, const TensorType& result);
Tensor recurrent(const graph::Recurrent& op, std::span<const Tensor> in, const TensorType& type);
Tensor route(const graph::Route& op, const Tensor& scores);
Tensor experts(const graph::Experts& op, std::span<const Tensor> in);
Tensor quantized_matmul(const graph::QuantizedMatMul& op, std::span<const Tensor> in);

}  // namespace tw::reference
