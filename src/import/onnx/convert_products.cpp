// Operators built around matrix products.

#include <algorithm>
#include <numeric>

#include "import/onnx/checked_values.h"
#include "import/onnx/quantization.h"
#include "support/error.h"
#include "support/shown.h"

namespace tw::onnx {
namespace {

using enum Function;

ValueId multiplied(Builder& b, ValueId left, ValueId right) {
  if (const auto in_bytes = dequantized_product(b, left, right)) return *in_bytes;
  const ValueId product =
      b.matmul(b.rank(left) == 1 ? b.reshape(left, {1, b.dims(left)[0]}) : left,
               b.rank(right) == 1 ? b.reshape(right, {b.dims(right)[0], 1}) : right);
  Dims shape = b.dims(product);
  if (b.rank(left) == 1) shape.erase(shape.end() - 2);
  if (b.rank(right) == 1) shape.pop_back();
  return b.reshape(product, shape);
}

Results matmul(Builder& b, const NodeView& node) {
  return {multiplied(b, node.input(0), node.input(1))};
}

Results fused_matmul(Builder& b, const NodeView& node) {
  const auto operand = [&](int index, const char* moves_batch, const char* transposes) {
    ValueId x = node.input(index);
    const int rank = b.rank(x);
    Shape order(rank);
    std::iota(order.begin(), order.end(), 0);
    if (rank > 2 && node.integer(moves_batch, 0) != 0)
      std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
    if (rank > 1 && node.integer(transposes, 0) != 0) std::swap(order[rank - 2], order[rank - 1]);
    return b.transpose(x, order);
  };
  const ValueId left = operand(0, "transBatchA", "transA");
  return {
      scaled(b, multiplied(b, left, operand(1, "transBatchB", "transB")), node.real("alpha", 1))};
}

Results gemm(Builder& b, const NodeView& node) {
  const auto operand = [&](int index, const char* flag) {
    const ValueId x = node.input(index);
    const int rank = b.rank(x);
    require(rank == 2 || (index == 0 && rank > 0 && node.opset() >= 29),
            "input {} must be a matrix, but is {}", index, shown(b.graph().type(x).shape));
    return node.flag(flag) && rank > 1 ? b.swap_axes(x, rank - 2, rank - 1) : x;
  };
  const ValueId left = operand(0, "transA");
  const ValueId product =
      scaled(b, multiplied(b, left, operand(1, "transB")), node.real("alpha", 1));
  if (!node.has_input(2)) return {product};
  const Dims shape = b.dims(product);
  require(broadcast_dims(shape, b.dims(node.input(2))) == shape,
          "C is {}, and so larger than Y, {}", shown(b.graph().type(node.input(2)).shape),
          shown(shape.example()));
  const float beta = node.real("beta", 1);
  return {beta == 0 ? product : b.apply(kAdd, {product, scaled(b, node.input(2), beta)})};
}

/// Every row meets every group, since a copy of the weights for each row would take more memory.
Results grouped_matmul(Builder& b, const NodeView& node) {
  const Term x(b, node.input(0));
  const Term weights(b, node.input(1));
  require(x.rank() == 2 && weights.rank() == 3 && b.rank(node.input(2)) == 2 &&
              b.dims(node.input(2))[0] == x.dims()[0],
          "it needs rows [M, K], weights of rank 3, and indices [M, S]");
  Term all = x.matmul(node.flag("transB") ? weights.swap(1, 2) : weights).swap(0, 1);
  if (node.has_input(3)) all = all + node.input(3);
  const Term groups = unsigned_indices(b, node, 2, "group_indices");
  return {all.pick(1, groups.widened(2).expand({x.dims()[0], groups.dims()[1], all.dims()[2]}))};
}

}  // namespace

void add_product_converters(Converters& table) {
  table.insert({
      {"MatMul", matmul},
      {"Gemm", gemm},
      {"GroupedMatMul", grouped_matmul},
      {"com.microsoft.FusedMatMul", fused_matmul},
  });
}

}  // namespace tw::onnx
