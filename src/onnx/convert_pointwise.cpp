#include "onnx/converters.h"
#include "support/error.h"

namespace tw::onnx {
namespace {

using enum Function;

Converter direct(Function function) {
  return [=](Builder& b, const NodeView& node) -> Results {
    return {b.apply(function, node.inputs())};
  };
}

Converter swapped(Function function) {
  return [=](Builder& b, const NodeView& node) -> Results {
    return {b.apply(function, {node.input(1), node.input(0)})};
  };
}

Converter variadic(Function function) {
  return [=](Builder& b, const NodeView& node) -> Results {
    ValueId result = node.input(0);
    for (int i = 1; i < node.input_count(); ++i)
      result = b.apply(function, {result, node.input(i)});
    return {result};
  };
}

Results clip(Builder& b, const NodeView& node) {
  ValueId x = node.input(0);
  if (node.has_input(1)) x = b.apply(kMax, {x, node.input(1)});
  if (node.has_input(2)) x = b.apply(kMin, {x, node.input(2)});
  return {x};
}

Results gelu(Builder& b, const NodeView& node) {
  const std::string form = node.text("approximate", "none");
  require(form == "none" || form == "tanh", "approximation '{}' is unknown", form);
  return {b.apply(form == "tanh" ? kGeluTanh : kGeluErf, {node.input(0)})};
}

Results dropout(Builder& /*b*/, const NodeView& node) {
  require(!node.has_input(2) || node.constant_ints(2) == Shape{0},
          "training mode is not supported");
  return {node.input(0)};
}

}  // namespace

void add_pointwise_converters(Converters& table) {
  table.insert({
      {"Add", direct(kAdd)},
      {"Sub", direct(kSub)},
      {"Mul", direct(kMul)},
      {"Div", direct(kDiv)},
      {"Pow", direct(kPow)},
      {"And", direct(kAnd)},
      {"Or", direct(kOr)},
      {"Xor", direct(kXor)},
      {"Not", direct(kNot)},
      {"Equal", direct(kEqual)},
      {"Less", direct(kLess)},
      {"LessOrEqual", direct(kLessOrEqual)},
      {"Greater", swapped(kLess)},
      {"GreaterOrEqual", swapped(kLessOrEqual)},
      {"IsNaN", direct(kIsNaN)},
      {"Neg", direct(kNeg)},
      {"Abs", direct(kAbs)},
      {"Floor", direct(kFloor)},
      {"Sqrt", direct(kSqrt)},
      {"Exp", direct(kExp)},
      {"Log", direct(kLog)},
      {"Erf", direct(kErf)},
      {"Tanh", direct(kTanh)},
      {"Sigmoid", direct(kSigmoid)},
      {"Where", direct(kWhere)},
      {"Max", variadic(kMax)},
      {"Min", variadic(kMin)},
      {"Sum", variadic(kAdd)},
      {"Clip", clip},
      {"Gelu", gelu},
      {"Dropout", dropout},
  });
  table["Identity"] = [](Builder&, const NodeView& node) -> Results { return {node.input(0)}; };
  table["Mod"] = [](Builder& b, const NodeView& node) -> Results {
    return {b.apply(node.integer("fmod", 0) != 0 ? kFmod : kMod, node.inputs())};
  };
  table["Relu"] = [](Builder& b, const NodeView& node) -> Results {
    return {b.apply(kMax, {node.input(0), b.scalar(0, node.input(0))})};
  };
  table["Reciprocal"] = [](Builder& b, const NodeView& node) -> Results {
    return {b.apply(kDiv, {b.scalar(1, node.input(0)), node.input(0)})};
  };
  table["Cast"] = [](Builder& b, const NodeView& node) -> Results {
    return {b.add(graph::Cast{dtype_of(node.integer("to"))}, {node.input(0)})};
  };
  table["CastLike"] = [](Builder& b, const NodeView& node) -> Results {
    return {b.add(graph::Cast{b.dtype(node.input(1))}, {node.input(0)})};
  };
}

}  // namespace tw::onnx
