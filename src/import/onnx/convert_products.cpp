// Operators built around matrix products.

#include <algorithm>
#include <numeric>

#include "import/onnx/quantization.h"
#include "support/arithmetic.h"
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

Results conv(Builder& b, const NodeView& node) {
  const graph::Conv op{read_window(node, b.dims(node.input(0)), b.shape(node.input(1))),
                       node.integer("group", 1)};
  std::vector<ValueId> operands{node.input(0), node.input(1)};
  if (node.has_input(2)) operands.push_back(node.input(2));
  return {b.add(op, operands)};
}

}  // namespace

graph::Patches read_window(const NodeView& node, const Dims& input, const Shape& weights) {
  require(input.size() >= 3 && weights.size() == input.size(), "weights {} do not suit input {}",
          shown(weights), shown(input.example()));
  const std::size_t axes = input.size() - 2;
  graph::Patches window{{weights.begin() + 2, weights.end()},
                        node.integers("strides", Shape(axes, 1)),
                        node.integers("dilations", Shape(axes, 1)),
                        node.integers("pads", Shape(2 * axes, 0))};
  require(node.integers("kernel_shape", window.kernel) == window.kernel,
          "kernel_shape {} does not suit weights {}", shown(node.integers("kernel_shape")),
          shown(weights));
  const std::string mode = node.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  require(mode == "NOTSET" || window.pads == Shape(2 * axes, 0),
          "it has both pads and auto_pad '{}'", mode);
  if (mode == "NOTSET" || mode == "VALID") return window;
  require(window.strides.size() == axes && window.dilations.size() == axes &&
              element_count(window.strides) > 0 && element_count(window.dilations) > 0,
          "strides or dilations do not suit the kernel");
  window.pads.resize(2 * axes);
  for (std::size_t i = 0; i < axes; ++i) {
    const std::int64_t size = input[2 + i].pinned();
    const std::int64_t reach = (ceil_div(size, window.strides[i]) - 1) * window.strides[i] +
                               (window.kernel[i] - 1) * window.dilations[i] + 1;
    const std::int64_t total = std::max<std::int64_t>(0, reach - size);
    window.pads[i] = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
    window.pads[axes + i] = total - window.pads[i];
  }
  return window;
}

void add_product_converters(Converters& table) {
  table.insert({{"MatMul", matmul},
                {"Gemm", gemm},
                {"Conv", conv},
                {"com.microsoft.FusedMatMul", fused_matmul}});
}

}  // namespace tw::onnx
