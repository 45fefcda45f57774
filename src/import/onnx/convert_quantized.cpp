#include <algorithm>
#include <cmath>

#include "import/onnx/quantization.h"
#include "import/onnx/term.h"
#include "support/error.h"

namespace tw::onnx {
namespace {

using enum Function;
using graph::Node;

ValueId number(Builder& b, double value) { return b.constant(Tensor::filled({}, value)); }
ValueId floats_or_zero(Builder& b, std::optional<ValueId> x) {
  return x ? b.cast(*x, DType::kF32) : number(b, 0);
}
bool is_single(const Builder& b, ValueId x) {
  return b.dims(x).is_fixed() && b.graph().type(x).count() == 1;
}
bool is_byte(DType dtype) { return dtype == DType::kI8 || dtype == DType::kU8; }

/// The operands of the node that made `x`, if that is this function, or else a cast.
std::vector<ValueId> made_by(const Builder& b, ValueId x, std::optional<Function> function) {
  const Node* node = b.producer(x);
  const auto* pointwise = node != nullptr ? node->as<graph::Pointwise>() : nullptr;
  const bool matches = function ? pointwise != nullptr && pointwise->function == *function
                                : node != nullptr && node->as<graph::Cast>() != nullptr;
  return matches ? node->inputs : std::vector<ValueId>();
}

/// The least that a byte less its zero point can be.
ValueId lowest_step(Builder& b, DType dtype, ValueId zero) {
  return b.apply(kSub, {number(b, dtype == DType::kI8 ? -128 : 0), zero});
}

/// The zero point is a float.
ValueId quantized(Builder& b, ValueId x, ValueId scale, ValueId zero, ValueId lowest, DType dtype) {
  const ValueId ratio = b.cast(b.apply(kDiv, {x, scale}), DType::kF32);
  return b.cast(b.apply(kAdd, {b.apply(kRoundToByte, {ratio, lowest}), zero}), dtype);
}

/// Bytes less their zero point, as floats. `zero` broadcasts to them.
ValueId steps_of(Builder& b, ValueId bytes, std::optional<ValueId> zero) {
  const ValueId offset = floats_or_zero(b, zero);
  const auto cast = made_by(b, bytes, {});
  const auto sum = cast.empty() ? cast : made_by(b, cast[0], kAdd);
  if (!sum.empty() && !made_by(b, sum[0], kRoundToByte).empty()) {
    const auto& values = b.graph().values;
    if ((zero && made_by(b, *zero, {}) == std::vector{sum[1]}) ||
        (values[offset].constant && values[offset].constant == values[sum[1]].constant))
      return sum[0];
  }
  return b.apply(kSub, {b.cast(bytes, DType::kF32), offset});
}

/// The first three operands of an IntegerMatMul, if these steps were rounded from floats.
std::optional<std::vector<ValueId>> rounding_behind(const Builder& b, ValueId steps) {
  const auto rounding = made_by(b, steps, kRoundToByte);
  const auto ratio = rounding.empty() ? rounding : made_by(b, rounding[0], kDiv);
  if (ratio.empty() || !is_single(b, ratio[1]) || !is_single(b, rounding[1]) ||
      !b.same_type(ratio[0], steps))
    return {};
  return std::vector{ratio[0], ratio[1], rounding[1]};
}

/// A scale or a zero point, in a shape that broadcasts to `x`.
ValueId spread(Builder& b, const NodeView& node, ValueId given, ValueId x) {
  const std::int64_t block = node.integer("block_size", 0);
  require(block >= 0 && block <= kMaxElements, "block_size is {}, which is out of range", block);
  if (is_single(b, given) && block == 0) return b.reshape(given, {});
  const int axis = normalize_axis(node.integer("axis", 1), b.rank(x));
  const Dims shape = b.dims(x);
  if (block == 0) {
    require(b.dims(given) == Dims{shape[axis]}, "a scale or zero point does not suit axis {}",
            axis);
    Dims column(shape.size() - axis, 1);
    column[0] = shape[axis];
    return b.reshape(given, column);
  }
  Dims blocks = shape;
  blocks[axis] = (shape[axis] + (block - 1)) / block;
  require(b.dims(given) == blocks, "a scale or zero point does not suit blocks of {}", block);
  const ValueId places =
      b.generate(graph::Generate::Rule::kRange, DType::kI64, {shape[axis]}, {0, 1});
  return b.add(graph::Gather{graph::Gather::Form::kSlices, axis},
               {given, b.apply(kDiv, {places, b.scalar(static_cast<double>(block), places)})});
}

std::optional<ValueId> spread_zero(Builder& b, const NodeView& node) {
  return node.has_input(2) ? std::optional(spread(b, node, node.input(2), node.input(0)))
                           : std::nullopt;
}

Results quantize_linear(Builder& b, const NodeView& node) {
  const std::int64_t asked = node.integer("output_dtype", 0);
  const DType dtype = node.has_input(2) ? b.dtype(node.input(2))
                      : asked != 0      ? dtype_of(asked)
                                        : DType::kU8;
  require(is_byte(dtype) || dtype == DType::kI16 || dtype == DType::kU16,
          "it gives {}, but only integers of 8 and 16 bits are supported", name_of(dtype));
  const std::int64_t precision = node.integer("precision", 0);
  const DType working = precision != 0 ? dtype_of(precision) : b.dtype(node.input(1));
  require(is_float(working), "its division must be in a floating-point type");
  const ValueId zero = floats_or_zero(b, spread_zero(b, node));
  const ValueId scale = b.cast(spread(b, node, node.input(1), node.input(0)), working);
  if (!is_byte(dtype)) {
    const Term steps =
        (Term(b, node.input(0)).cast(working) / scale).cast(DType::kF32).apply(kRound);
    const double lowest = dtype == DType::kI16 ? -32768 : 0;
    return {(steps + zero).clamp(lowest, lowest + 65535).cast(dtype)};
  }
  return {quantized(b, b.cast(node.input(0), working), scale, zero, lowest_step(b, dtype, zero),
                    dtype)};
}

Results dequantize_linear(Builder& b, const NodeView& node) {
  const ValueId bytes = node.input(0);
  const ValueId scale = b.cast(spread(b, node, node.input(1), bytes), DType::kF32);
  const std::optional<ValueId> zero = spread_zero(b, node);
  const std::int64_t asked = node.integer("output_dtype", 0);
  const DType dtype = asked != 0 ? dtype_of(asked) : b.dtype(node.input(1));
  if (!b.graph().is_constant(bytes) || b.rank(bytes) != 2 || !is_byte(b.dtype(bytes)) ||
      b.graph().type(bytes).count() == 0)
    return {b.cast(b.apply(kMul, {steps_of(b, bytes, zero), scale}), dtype)};
  // Not folded yet, in case a product can take the bytes.
  const ValueId wide = b.add_node(graph::Cast{DType::kF32}, {bytes})[0];
  return {b.cast(b.apply(kMul, {b.apply(kSub, {wide, floats_or_zero(b, zero)}), scale}), dtype)};
}

Results dynamic_quantize_linear(Builder& b, const NodeView& node) {
  const ValueId range = b.add(graph::ByteRange{}, {node.input(0)});
  const ValueId scale = b.reshape(b.slice(range, 0, 0, 1), {});
  const ValueId lowest = b.reshape(b.slice(range, 0, 1, 1), {});
  const ValueId zero = b.apply(kNeg, {lowest});
  return {quantized(b, node.input(0), scale, zero, lowest, DType::kU8), scale,
          b.cast(zero, DType::kU8)};
}

ByteOperand operand_of(const NodeView& node, int bytes, int zero) {
  return {node.input(bytes), node.has_input(zero) ? std::optional(node.input(zero)) : std::nullopt};
}

/// A list for the left operand of a product has one value for each row.
ValueId by_row(Builder& b, ValueId x) {
  return is_single(b, x) ? b.reshape(x, {}) : b.rank(x) == 1 ? b.reshape(x, {b.dims(x)[0], 1}) : x;
}

ValueId rescaled(Builder& b, ValueId sums, ValueId left_scale, ValueId right_scale) {
  return b.apply(kMul, {sums, b.apply(kMul, {by_row(b, b.cast(left_scale, DType::kF32)),
                                             b.cast(right_scale, DType::kF32)})});
}

Results q_linear_matmul(Builder& b, const NodeView& node) {
  const ValueId sums =
      multiply_bytes(b, operand_of(node, 0, 2), operand_of(node, 3, 5), DType::kF32);
  const DType dtype = b.dtype(node.input(7));
  const ValueId zero = by_row(b, b.cast(node.input(7), DType::kF32));
  return {quantized(b, rescaled(b, sums, node.input(1), node.input(4)),
                    by_row(b, b.cast(node.input(6), DType::kF32)), zero,
                    lowest_step(b, dtype, zero), dtype)};
}

/// The int32 sums, with their channels last.
ValueId convolve_bytes(Builder& b, const NodeView& node, const ByteOperand& image,
                       const ByteOperand& filters) {
  const ValueId x = image.bytes;
  const Shape kernels = b.shape(filters.bytes);
  const graph::Patches window = read_window(node, b.dims(x), kernels);
  const std::int64_t groups = node.integer("group", 1);
  require(groups > 0 && groups <= kMaxElements && kernels[0] % groups == 0 &&
              b.dims(x)[1] == kernels[1] * groups,
          "weights {} in {} groups do not suit the input", to_string(kernels), groups);
  const ValueId zero = b.reshape(floats_or_zero(b, image.zero), {});
  const ValueId patches = b.add(window, {steps_of(b, x, zero)});
  Dims shape = b.dims(patches);  // [n, position..., filters]
  const Dim inner = std::exchange(shape.back(), kernels[0]) / groups;
  const Dim each = kernels[0] / groups;
  const ValueId left = b.swap_axes(
      b.reshape(patches, {graph::product(std::span(shape).first(shape.size() - 1)), groups, inner}),
      0, 1);
  ValueId right = b.swap_axes(b.reshape(filters.bytes, {groups, each, inner}), 1, 2);
  ValueId zeros =
      b.reshape(b.expand(floats_or_zero(b, filters.zero), {kernels[0]}), {groups, 1, each});
  if (groups == 1)
    std::tie(right, zeros) = std::pair(b.reshape(right, {inner, each}), b.reshape(zeros, {each}));
  const ValueId sums = b.add(graph::IntegerMatMul{DType::kI32},
                             {left, number(b, 1), lowest_step(b, b.dtype(x), zero), right, zeros});
  return b.reshape(b.swap_axes(sums, 0, 1), shape);
}

Results conv_integer(Builder& b, const NodeView& node) {
  return {
      channels_second(b, convolve_bytes(b, node, operand_of(node, 0, 2), operand_of(node, 1, 3)))};
}

ValueId with_bias(Builder& b, ValueId x, const NodeView& node, int index) {
  return node.has_input(index) ? b.apply(kAdd, {x, b.cast(node.input(index), DType::kF32)}) : x;
}

Results q_linear_conv(Builder& b, const NodeView& node) {
  const ValueId sums =
      as_floats(b, convolve_bytes(b, node, operand_of(node, 0, 2), operand_of(node, 3, 5)));
  const ValueId y =
      rescaled(b, with_bias(b, sums, node, 8), b.reshape(node.input(1), {}), node.input(4));
  const DType dtype = b.dtype(node.input(7));
  const ValueId zero = b.reshape(b.cast(node.input(7), DType::kF32), {});
  return {channels_second(
      b, quantized(b, y, b.reshape(node.input(6), {}), zero, lowest_step(b, dtype, zero), dtype))};
}

/// In ONNX Runtime's fused products, each scale broadcasts to the result as it did in the Mul that
/// was fused. So either may be the one for the columns.
ValueId with_fused_scales(Builder& b, ValueId sums, ValueId first, ValueId second) {
  const Dims shape = b.dims(sums);
  const auto fitted = [&](ValueId scale) {
    Dims own = b.dims(scale);
    while (own.size() > shape.size() && own[0] == 1) own.erase(own.begin());
    require(broadcast_dims(shape, own) == shape, "a scale of {} does not suit a product of {}",
            to_string(own.example()), to_string(shape.example()));
    return b.reshape(b.cast(scale, DType::kF32), is_single(b, scale) ? Dims() : own);
  };
  return b.apply(kMul, {sums, b.apply(kMul, {fitted(first), fitted(second)})});
}

Results dynamic_quantize_matmul(Builder& b, const NodeView& node) {
  const Results left = dynamic_quantize_linear(b, node);
  const ValueId sums = multiply_bytes(b, {left[0], left[2]}, operand_of(node, 1, 3), DType::kF32);
  return {with_bias(b, with_fused_scales(b, sums, left[1], node.input(2)), node, 4)};
}

Results matmul_integer_to_float(Builder& b, const NodeView& node) {
  const ValueId sums =
      multiply_bytes(b, operand_of(node, 0, 4), operand_of(node, 1, 5), DType::kF32);
  return {b.cast(with_bias(b, with_fused_scales(b, sums, node.input(2), node.input(3)), node, 6),
                 b.dtype(node.input(2)))};
}

}  // namespace

ValueId multiply_bytes(Builder& b, const ByteOperand& left, const ByteOperand& right,
                       DType result) {
  const ValueId zero = left.zero ? by_row(b, *left.zero) : number(b, 0);
  const ValueId steps = steps_of(b, left.bytes, zero);
  std::vector<ValueId> operands = rounding_behind(b, steps).value_or(std::vector{
      steps, number(b, 1), lowest_step(b, b.dtype(left.bytes), floats_or_zero(b, zero))});
  const bool is_row = b.rank(steps) == 1;
  const bool is_column = b.rank(right.bytes) == 1;
  if (is_row) operands[0] = b.reshape(operands[0], {1, b.dims(steps)[0]});
  operands.push_back(is_column ? b.reshape(right.bytes, {b.dims(right.bytes)[0], 1}) : right.bytes);
  operands.push_back(floats_or_zero(b, right.zero));
  const ValueId sums = b.add(graph::IntegerMatMul{result}, operands);
  Dims shape = b.dims(sums);
  if (is_row) shape.erase(shape.end() - 2);
  if (is_column) shape.pop_back();
  return b.reshape(sums, shape);
}

std::optional<ValueId> dequantized_product(Builder& b, ValueId left, ValueId right) {
  if (b.rank(right) != 2 || b.rank(left) < 2) return {};
  const Node* move = b.producer(right);
  const bool is_transposed =
      move != nullptr && move->as<Strided>() && b.rank(move->inputs[0]) == 2 &&
      move->sizes.empty() &&
      *move->as<Strided>() == transposed(b.graph().type(move->inputs[0]).shape, {1, 0});
  const auto weights = made_by(b, is_transposed ? move->inputs[0] : right, kMul);
  const auto steps = weights.empty() ? weights : made_by(b, weights[0], kSub);
  const auto bytes = steps.empty() ? steps : made_by(b, steps[0], {});
  const auto values = made_by(b, left, kMul);
  auto operands = values.empty() ? std::nullopt : rounding_behind(b, values[0]);
  if (bytes.empty() || !operands || !is_byte(b.dtype(bytes[0])) ||
      !b.graph().is_constant(bytes[0]) || b.rank(bytes[0]) != 2 || !is_single(b, values[1]) ||
      !b.same_type(values[0], left) || !b.same_type(steps[0], weights[0]))
    return {};
  const Shape by_column = is_transposed ? Shape{b.shape(right)[1], 1} : Shape{b.shape(right)[1]};
  const auto follows_columns = [&](ValueId x) {
    return b.graph().is_constant(x) && (b.rank(x) == 0 || b.shape(x) == by_column);
  };
  if (!follows_columns(weights[1]) || !follows_columns(steps[1])) return {};
  const std::vector<float> zeros = b.graph().values[steps[1]].constant->to<float>();
  if (std::ranges::any_of(
          zeros, [](float zero) { return std::fabs(zero) > 255 || zero != std::floor(zero); }))
    return {};

  const auto as_row = [&](ValueId x) { return b.reshape(x, {graph::product(b.dims(x))}); };
  operands->push_back(is_transposed ? b.swap_axes(bytes[0], 0, 1) : bytes[0]);
  operands->push_back(as_row(steps[1]));
  return rescaled(b, b.add(graph::IntegerMatMul{DType::kF32}, *operands), values[1],
                  as_row(weights[1]));
}

ValueId as_floats(Builder& b, ValueId x) {
  constexpr std::size_t kMostMoves = 3;
  std::vector<Node> moves;
  for (const Node* node = b.producer(x); node != nullptr && moves.size() <= kMostMoves;
       node = b.producer(node->inputs[0])) {
    if (node->as<graph::IntegerMatMul>()) {
      const Node product = *node;
      ValueId sums = b.add_node(graph::IntegerMatMul{DType::kF32}, product.inputs)[0];
      for (auto move = moves.rbegin(); move != moves.rend(); ++move)
        sums = b.add_node(move->op, {sums}, move->sizes)[0];
      return sums;
    }
    if (!node->as<graph::Reshape>() && !node->as<Strided>()) break;
    moves.push_back(*node);
  }
  return b.cast(x, DType::kF32);
}

void add_quantized_converters(Converters& table) {
  table.insert({
      {"QuantizeLinear", quantize_linear},
      {"DequantizeLinear", dequantize_linear},
      {"DynamicQuantizeLinear", dynamic_quantize_linear},
      {"QLinearMatMul", q_linear_matmul},
      {"QLinearConv", q_linear_conv},
      {"ConvInteger", conv_integer},
      {"com.microsoft.DynamicQuantizeMatMul", dynamic_quantize_matmul},
      {"com.microsoft.MatMulIntegerToFloat", matmul_integer_to_float},
  });
  table["MatMulInteger"] = [](Builder& b, const NodeView& node) -> Results {
    return {multiply_bytes(b, operand_of(node, 0, 2), operand_of(node, 1, 3), DType::kI32)};
  };
}

}  // namespace tw::onnx
