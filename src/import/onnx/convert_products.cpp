// Operators built around matrix products.

#include <algorithm>
#include <numeric>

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
    require(b.rank(node.input(index)) == 2, "input {} must be a matrix, but is {}", index,
            shown(b.graph().type(node.input(index)).shape));
    return b.transpose(node.input(index), node.integer(flag, 0) != 0 ? Shape{1, 0} : Shape{0, 1});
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

}  // namespace

void add_product_converters(Converters& table) {
  table.insert({{"MatMul", matmul}, {"Gemm", gemm}, {"com.microsoft.FusedMatMul", fused_matmul}});
}

}  // namespace tw::onnx
