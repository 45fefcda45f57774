// ONNX Runtime's operators on bytes. Each is a float operator between dequantising and quantising.

#include <numeric>

#include "import/onnx/quantization.h"
#include "import/onnx/term.h"
#include "support/error.h"

namespace tw::onnx {
namespace {

/// An opset in which the float operators have their attributes as these do.
constexpr int kOpsetOfFloats = 12;

/// The bytes are input `first`, and their scale and zero point come next.
ValueId real_input(Builder& b, const NodeView& node, int first) {
  return from_bytes(b, node.input(first), scaling_at(b, node, first + 1));
}

ValueId run_as(const std::string& name, Builder& b, const NodeView& node,
               const std::vector<ValueId>& operands, int opset = kOpsetOfFloats) {
  return converter_of(name)(b, node.with({operands.begin(), operands.end()}, opset))[0];
}

/// Its inputs are `count` sets of three, and then the result's scale and zero point.
Converter on_bytes(const std::string& name, int count = 1) {
  return [=](Builder& b, const NodeView& node) -> Results {
    std::vector<ValueId> operands(count);
    for (int i = 0; i < count; ++i) operands[i] = real_input(b, node, 3 * i);
    const auto opset = static_cast<int>(node.integer("opset", kOpsetOfFloats));
    return {to_bytes(b, run_as(name, b, node, operands, opset), scaling_at(b, node, 3 * count),
                     b.dtype(node.input(0)))};
  };
}

/// Scales that are multiples of each other make exact ties, as in the 1 + erf of a GELU. So this
/// follows ONNX Runtime's order: it divides the scales first, and rounds with the zero point added.
Results add_on_bytes(Builder& b, const NodeView& node) {
  const Scaling result = scaling_at(b, node, 6);
  const auto steps = [&](int first) {
    const Scaling own = scaling_at(b, node, first + 1);
    return Term(b, from_bytes(b, node.input(first), {Term(b, own.scale) / result.scale, own.zero}));
  };
  const Term sum = steps(0) + steps(3);
  const Term zero = result.zero ? sum.with(*result.zero).cast(DType::kF32) : sum.with(0);
  return {to_bytes(b, (sum + zero).apply(Function::kRound) - zero, {sum.with(1), result.zero},
                   b.dtype(node.input(0)))};
}

Results where_on_bytes(Builder& b, const NodeView& node) {
  const Term chosen = Term(b, node.input(0)).choose(real_input(b, node, 1), real_input(b, node, 4));
  return {to_bytes(b, chosen, scaling_at(b, node, 7), b.dtype(node.input(1)))};
}

Results concat_on_bytes(Builder& b, const NodeView& node) {
  require(node.input_count() % 3 == 2, "each of its tensors needs a scale and a zero point");
  std::vector<ValueId> parts;
  for (int i = 2; i < node.input_count(); i += 3) parts.push_back(real_input(b, node, i));
  return {to_bytes(b, run_as("Concat", b, node, parts), scaling_at(b, node, 0),
                   b.dtype(node.input(1)))};
}

/// `converter` takes the channels second, whatever the node's `channels_last` says.
Converter in_either_layout(const Converter& converter, bool is_usually_last = false) {
  return [=](Builder& b, const NodeView& node) -> Results {
    if (!node.flag("channels_last", is_usually_last)) return converter(b, node);
    const int rank = b.rank(node.input(0));
    require(rank >= 3, "its input has rank {}, but must have rank 3 or more", rank);
    std::vector<std::optional<ValueId>> operands{channels_second(b, node.input(0))};
    for (int i = 1; i < node.input_count(); ++i) operands.push_back(node.optional_input(i));
    Shape back(rank);
    std::iota(back.begin(), back.end(), 0);
    std::rotate(back.begin() + 1, back.begin() + 2, back.end());
    return {b.transpose(converter(b, node.with(operands, node.opset()))[0], back)};
  };
}

/// For a converter of the standard's, which may not be in the table yet.
Converter same_as(const std::string& name) {
  return [=](Builder& b, const NodeView& node) { return converter_of(name)(b, node); };
}

}  // namespace

void add_qoperator_converters(Converters& table) {
  table.insert({
      {"com.microsoft.QuantizeLinear", same_as("QuantizeLinear")},
      {"com.microsoft.DequantizeLinear", same_as("DequantizeLinear")},
      {"com.microsoft.QLinearAdd", add_on_bytes},
      {"com.microsoft.QLinearMul", on_bytes("Mul", 2)},
      {"com.microsoft.QLinearSigmoid", on_bytes("Sigmoid")},
      {"com.microsoft.QLinearLeakyRelu", on_bytes("LeakyRelu")},
      {"com.microsoft.QLinearSoftmax", on_bytes("Softmax")},
      {"com.microsoft.QLinearReduceMean", on_bytes("ReduceMean")},
      {"com.microsoft.QLinearAveragePool", in_either_layout(on_bytes("AveragePool"))},
      {"com.microsoft.QLinearGlobalAveragePool", in_either_layout(on_bytes("GlobalAveragePool"))},
      {"com.microsoft.QLinearConv", in_either_layout(same_as("QLinearConv"))},
      {"com.microsoft.NhwcMaxPool", in_either_layout(same_as("MaxPool"), true)},
      {"com.microsoft.QLinearWhere", where_on_bytes},
      {"com.microsoft.QLinearConcat", concat_on_bytes},
  });
}

}  // namespace tw::onnx
