#include <algorithm>
#include <cmath>

#include "import/onnx/narrow_tensor.h"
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
  return spread_blocks(b, given, shape, axis, block);
}

std::optional<ValueId> spread_zero(Builder& b, const NodeView& node) {
  return node.has_input(2) ? std::optional(spread(b, node, node.input(2), node.input(0)))
                           : std::nullopt;
}

Results quantize_linear(Builder& b, const NodeView& node) {
  const std::int64_t asked = node.integer("output_dtype", 0);
  const std::optional<NarrowType> narrow = NarrowType::of(asked);
  const DType dtype = narrow              ? DType::kI8
                      : node.has_input(2) ? b.dtype(node.input(2))
                      : asked != 0        ? dtype_of(asked)
                                          : DType::kU8;
  require(is_byte(dtype) || dtype == DType::kI16 || dtype == DType::kU16,
          "it gives {}, but only integers of up to 16 bits are supported", name_of(dtype));
  const std::int64_t precision = node.integer("precision", 0);
  const DType working = precision != 0 ? dtype_of(precision) : b.dtype(node.input(1));
  require(is_float(working), "its division must be in a floating-point type");
  const ValueId zero = floats_or_zero(b, spread_zero(b, node));
  const ValueId scale = b.cast(spread(b, node, node.input(1), node.input(0)), working);
  if (narrow || !is_byte(dtype)) {
    const Term steps =
        (Term(b, node.input(0)).cast(working) / scale).cast(DType::kF32).apply(kRound);
    const NarrowType range = narrow.value_or(NarrowType{16, dtype == DType::kI16});
    return {(steps + zero).clamp(range.lowest(), range.highest()).cast(dtype)};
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
  if (!b.graph().is_constant(bytes) || b.rank(bytes) < 2 || !is_byte(b.dtype(bytes)) ||
      b.graph().type(bytes).count() == 0)
    return {b.cast(b.apply(kMul, {steps_of(b, bytes, zero), scale}), dtype)};
  // Not folded yet, in case a product can take the bytes.
  const ValueId wide = b.add_node(graph::Cast{DType::kF32}, {bytes})[0];
  return {b.cast(b.apply(kMul, {b.apply(kSub, {wide, floats_or_zero(b, zero)}), scale}), dtype)};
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

ValueId convolve_bytes(Builder& b, const NodeView& node, const ByteOperand& image,
                       const ByteOperand& filters, DType result) {
  const Shape kernels = b.shape(filters.bytes);
  const graph::Conv conv{read_window(node, b.dims(image.bytes), kernels), node.integer("group", 1)};
  const ValueId zero = b.reshape(floats_or_zero(b, image.zero), {});
  const ValueId steps = steps_of(b, image.bytes, zero);
  std::vector<ValueId> operands = rounding_behind(b, steps).value_or(
      std::vector{steps, number(b, 1), lowest_step(b, b.dtype(image.bytes), zero)});
  for (const int i : {1, 2}) operands[i] = b.reshape(operands[i], {});
  operands.push_back(filters.bytes);
  operands.push_back(b.expand(floats_or_zero(b, filters.zero), {kernels[0]}));
  // So few products of bytes add up exactly in float32, which the kernels give.
  constexpr std::int64_t kMostInFloat32 = (1 << 24) / (255 * 255);
  const bool is_short = element_count(std::span(kernels).subspan(1)) <= kMostInFloat32;
  return b.cast(b.add(graph::IntegerConv{conv, is_short ? DType::kF32 : result}, operands), result);
}

Results conv_integer(Builder& b, const NodeView& node) {
  return {convolve_bytes(b, node, operand_of(node, 0, 2), operand_of(node, 1, 3), DType::kI32)};
}

ValueId with_bias(Builder& b, ValueId x, const NodeView& node, int index) {
  return node.has_input(index) ? b.apply(kAdd, {x, b.cast(node.input(index), DType::kF32)}) : x;
}

Results q_linear_conv(Builder& b, const NodeView& node) {
  Term sums(b,
            convolve_bytes(b, node, operand_of(node, 0, 2), operand_of(node, 3, 5), DType::kF32));
  const auto by_filter = [&](int index) {
    return sums.with(node.input(index)).cast(DType::kF32).along(1, sums.rank());
  };
  if (node.has_input(8)) sums = sums + by_filter(8);
  const ValueId y = rescaled(b, sums, b.reshape(node.input(1), {}), by_filter(4));
  return {to_bytes(b, y, scaling_at(b, node, 6), b.dtype(node.input(7)))};
}

/// Without a scale for its result, it gives floats.
Results gemm_of_bytes(Builder& b, const NodeView& node) {
  const auto matrix = [&](int index, const char* flag) {
    require(b.rank(node.input(index)) == 2, "input {} must be a matrix", index);
    return b.swap_axes(node.input(index), 0, node.flag(flag) ? 1 : 0);
  };
  const Scaling left = scaling_at(b, node, 1);
  const ValueId sums = multiply_bytes(b, {matrix(0, "transA"), left.zero},
                                      {matrix(3, "transB"), node.input(5)}, DType::kF32);
  const ValueId y = rescaled(b, with_bias(b, sums, node, 6),
                             scaled(b, left.scale, node.real("alpha", 1)), node.input(4));
  require(b.dims(y) == b.dims(sums), "C or the scales of B are larger than the product");
  if (!node.has_input(7)) return {y};
  return {to_bytes(b, y, scaling_at(b, node, 7), b.dtype(node.input(8)))};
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
  const Results left = quantized_by_range(b, node.input(0));
  const ValueId sums = multiply_bytes(b, {left[0], left[2]}, operand_of(node, 1, 3), DType::kF32);
  return {with_bias(b, with_fused_scales(b, sums, left[1], node.input(2)), node, 4)};
}

Results matmul_integer_to_float(Builder& b, const NodeView& node) {
  const ValueId sums =
      multiply_bytes(b, operand_of(node, 0, 4), operand_of(node, 1, 5), DType::kF32);
  return {b.cast(with_bias(b, with_fused_scales(b, sums, node.input(2), node.input(3)), node, 6),
                 b.dtype(node.input(2)))};
}

/// What two operands were before they were dequantised.
struct Quantized {
  std::vector<ValueId> rounding;  // As `rounding_behind` gives it.
  ValueId step;
  ValueId bytes, zeros, scales;
};

/// The weights' scales and zero points have to be single, or of shape `by_result`.
std::optional<Quantized> behind_dequantizing(const Builder& b, ValueId x, ValueId weights,
                                             const Shape& by_result) {
  const auto scaled_steps = made_by(b, weights, kMul);
  const auto steps = scaled_steps.empty() ? scaled_steps : made_by(b, scaled_steps[0], kSub);
  const auto bytes = steps.empty() ? steps : made_by(b, steps[0], {});
  const auto values = made_by(b, x, kMul);
  const auto rounding = values.empty() ? std::nullopt : rounding_behind(b, values[0]);
  if (bytes.empty() || !rounding || !is_byte(b.dtype(bytes[0])) ||
      !b.graph().is_constant(bytes[0]) || b.dims(bytes[0]) != b.dims(weights) ||
      !is_single(b, values[1]) || !b.same_type(values[0], x) ||
      !b.same_type(steps[0], scaled_steps[0]))
    return {};
  const auto follows_results = [&](ValueId id) {
    return b.graph().is_constant(id) && (b.rank(id) == 0 || b.shape(id) == by_result);
  };
  if (!follows_results(scaled_steps[1]) || !follows_results(steps[1])) return {};
  const std::vector<float> zeros = b.graph().values[steps[1]].constant->to<float>();
  if (std::ranges::any_of(
          zeros, [](float zero) { return std::fabs(zero) > 255 || zero != std::floor(zero); }))
    return {};
  return Quantized{*rounding, values[1], bytes[0], steps[1], scaled_steps[1]};
}

}  // namespace

Scaling scaling_at(Builder& b, const NodeView& node, int scale) {
  return scaling_at(b, node, scale, scale + 1);
}

Scaling scaling_at(Builder& b, const NodeView& node, int scale, int zero) {
  const auto scalar = [&](int index) {
    require(is_single(b, node.input(index)), "input {} must be one value", index);
    return b.reshape(node.input(index), {});
  };
  require(b.dtype(node.input(scale)) == DType::kF32, "input {} must be a float32 scale", scale);
  return {scalar(scale), node.has_input(zero) ? std::optional(scalar(zero)) : std::nullopt};
}

ValueId from_bytes(Builder& b, ValueId bytes, const Scaling& scaling) {
  return b.apply(kMul, {steps_of(b, bytes, scaling.zero), scaling.scale});
}

ValueId to_bytes(Builder& b, ValueId x, const Scaling& scaling, DType dtype) {
  const ValueId zero = floats_or_zero(b, scaling.zero);
  return quantized(b, x, scaling.scale, zero, lowest_step(b, dtype, zero), dtype);
}

Results quantized_by_range(Builder& b, ValueId x) {
  const ValueId range = b.add(graph::ByteRange{}, {x});
  const ValueId scale = b.reshape(b.slice(range, 0, 0, 1), {});
  const ValueId lowest = b.reshape(b.slice(range, 0, 1, 1), {});
  const ValueId zero = b.apply(kNeg, {lowest});
  return {quantized(b, x, scale, zero, lowest, DType::kU8), scale, b.cast(zero, DType::kU8)};
}

ValueId spread_blocks(Builder& b, ValueId given, const Dims& shape, int axis, std::int64_t block) {
  Dims blocks = shape;
  blocks[axis] = (shape[axis] + (block - 1)) / block;
  require(b.dims(given) == blocks, "a scale or zero point does not suit blocks of {}", block);
  return b.add(graph::Gather{graph::Gather::Form::kSlices, axis},
               {given, count_up(b, shape[axis]) / static_cast<double>(block)});
}

ByteOperand operand_of(const NodeView& node, int bytes, int zero) {
  return {node.input(bytes), node.optional_input(zero)};
}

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
  const Shape by_column = is_transposed ? Shape{b.shape(right)[1], 1} : Shape{b.shape(right)[1]};
  const auto found =
      behind_dequantizing(b, left, is_transposed ? move->inputs[0] : right, by_column);
  if (!found) return {};
  const auto as_row = [&](ValueId x) { return Term(b, x).merged_from(0); };
  std::vector<ValueId> operands = found->rounding;
  operands.push_back(is_transposed ? b.swap_axes(found->bytes, 0, 1) : found->bytes);
  operands.push_back(as_row(found->zeros));
  return rescaled(b, b.add(graph::IntegerMatMul{DType::kF32}, operands), found->step,
                  as_row(found->scales));
}

std::optional<ValueId> dequantized_convolution(Builder& b, const graph::Conv& op, ValueId image,
                                               ValueId filters) {
  Shape by_filter = b.shape(filters);
  std::fill(by_filter.begin() + 1, by_filter.end(), 1);
  const auto found =
      op.groups == 1 ? behind_dequantizing(b, image, filters, by_filter) : std::nullopt;
  if (!found || !b.graph().is_constant(found->step)) return {};
  const auto one = [&](ValueId x) { return b.reshape(x, {}); };
  const auto list = [&](ValueId x) { return Term(b, x).merged_from(0).expand({by_filter[0]}); };
  const std::vector<ValueId>& rounding = found->rounding;
  return b.add(graph::IntegerConv{op, DType::kF32},
               {rounding[0], one(rounding[1]), one(rounding[2]), found->bytes, list(found->zeros),
                one(found->step), list(found->scales)});
}

ValueId as_floats(Builder& b, ValueId x) {
  constexpr std::size_t kMostMoves = 3;
  if (const Node* node = b.producer(x); node != nullptr && node->as<graph::IntegerConv>()) {
    const Node sums = *node;
    return b.add(graph::IntegerConv{sums.as<graph::IntegerConv>()->conv, DType::kF32}, sums.inputs);
  }
  if (const auto cast = made_by(b, x, {}); !cast.empty() && b.dtype(x) == DType::kI32) {
    const Node* node = b.producer(cast[0]);
    if (node != nullptr && node->as<graph::IntegerConv>() &&
        node->inputs.size() <= graph::IntegerConv::kStep)
      return cast[0];
  }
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
      {"com.microsoft.QGemm", gemm_of_bytes},
      {"QLinearMatMul", q_linear_matmul},
      {"QLinearConv", q_linear_conv},
      {"ConvInteger", conv_integer},
      {"com.microsoft.DynamicQuantizeMatMul", dynamic_quantize_matmul},
      {"com.microsoft.MatMulIntegerToFloat", matmul_integer_to_float},
  });
  table["DynamicQuantizeLinear"] = [](Builder& b, const NodeView& node) {
    return quantized_by_range(b, node.input(0));
  };
  table["MatMulInteger"] = [](Builder& b, const NodeView& node) -> Results {
    return {multiply_bytes(b, operand_of(node, 0, 2), operand_of(node, 1, 3), DType::kI32)};
  };
}

}  // namespace tw::onnx
