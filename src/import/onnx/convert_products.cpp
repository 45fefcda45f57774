// Operators built around matrix products.

#include <algorithm>
#include <numeric>

#include "import/onnx/converters.h"
#include "support/arithmetic.h"
#include "support/error.h"
#include "support/shown.h"

namespace tw::onnx {
namespace {

using enum Function;

Results matmul(Builder& b, const NodeView& node) {
  const ValueId left = node.input(0);
  const ValueId right = node.input(1);
  const ValueId product =
      b.matmul(b.rank(left) == 1 ? b.reshape(left, {1, b.shape(left)[0]}) : left,
               b.rank(right) == 1 ? b.reshape(right, {b.shape(right)[0], 1}) : right);
  Shape shape = b.shape(product);
  if (b.rank(left) == 1) shape.erase(shape.end() - 2);
  if (b.rank(right) == 1) shape.pop_back();
  return {b.reshape(product, shape)};
}

Results gemm(Builder& b, const NodeView& node) {
  const auto operand = [&](int index, const char* flag) {
    require(b.rank(node.input(index)) == 2, "input {} must be a matrix, but is {}", index,
            shown(b.shape(node.input(index))));
    return b.transpose(node.input(index), node.integer(flag, 0) != 0 ? Shape{1, 0} : Shape{0, 1});
  };
  const ValueId left = operand(0, "transA");
  const ValueId product = scaled(b, b.matmul(left, operand(1, "transB")), node.real("alpha", 1));
  if (!node.has_input(2)) return {product};
  const Shape shape = b.shape(product);
  require(broadcast(shape, b.shape(node.input(2))) == shape, "C is {}, and so larger than Y, {}",
          shown(b.shape(node.input(2))), shown(shape));
  const float beta = node.real("beta", 1);
  return {beta == 0 ? product : b.apply(kAdd, {product, scaled(b, node.input(2), beta)})};
}

graph::Patches read_window(const NodeView& node, const Shape& input, const Shape& weights) {
  require(input.size() >= 3 && weights.size() == input.size(), "weights {} do not suit input {}",
          shown(weights), shown(input));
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
    const std::int64_t reach = (ceil_div(input[2 + i], window.strides[i]) - 1) * window.strides[i] +
                               (window.kernel[i] - 1) * window.dilations[i] + 1;
    const std::int64_t total = std::max<std::int64_t>(0, reach - input[2 + i]);
    window.pads[i] = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
    window.pads[axes + i] = total - window.pads[i];
  }
  return window;
}

Results conv(Builder& b, const NodeView& node) {
  const Shape input = b.shape(node.input(0));
  const Shape weights = b.shape(node.input(1));
  const ValueId patches = b.add(read_window(node, input, weights), {node.input(0)});
  const std::int64_t groups = node.integer("group", 1);
  const std::int64_t filters = weights[0];
  require(groups > 0 && filters % groups == 0 && weights[1] * groups == input[1],
          "weights {} in {} groups do not suit input {}", shown(weights), groups, shown(input));
  Shape result = b.shape(patches);  // [n, position..., filters]
  const std::int64_t inner = result.back() / groups;
  const std::int64_t rows = element_count(std::span(result).first(result.size() - 1));
  result.back() = filters;

  const ValueId left = b.swap_axes(b.reshape(patches, {rows, groups, inner}), 0, 1);
  const ValueId right =
      b.swap_axes(b.reshape(node.input(1), {groups, filters / groups, inner}), 1, 2);
  ValueId y = b.reshape(b.swap_axes(b.matmul(left, right), 0, 1), result);
  if (node.has_input(2)) {
    require(b.shape(node.input(2)) == Shape{filters}, "a bias of {} does not suit {} filters",
            shown(b.shape(node.input(2))), filters);
    y = b.apply(kAdd, {y, node.input(2)});
  }
  Shape channels_second(result.size());
  std::iota(channels_second.begin(), channels_second.end(), 0);
  std::rotate(channels_second.begin() + 1, channels_second.end() - 1, channels_second.end());
  return {b.transpose(y, channels_second)};
}

}  // namespace

void add_product_converters(Converters& table) {
  table.insert({{"MatMul", matmul}, {"Gemm", gemm}, {"Conv", conv}});
}

}  // namespace tw::onnx
