#include <limits>

#include "import/onnx/quantization.h"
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

double largest_float(DType dtype) {
  return dtype == DType::kF16    ? kLargestHalf
         : dtype == DType::kBF16 ? kLargestBFloat16
         : dtype == DType::kF32  ? std::numeric_limits<float>::max()
                                 : std::numeric_limits<double>::max();
}

Results clip(Builder& b, const NodeView& node) {
  ValueId x = node.input(0);
  for (const auto& [index, function] : {std::pair{1, kMax}, {2, kMin}}) {
    if (!node.has_input(index)) {  // The default is the type's limit, so infinities still clip.
      const auto* given = node.attribute(index == 1 ? "min" : "max");
      const double limit = given ? given->f() : (index == 1 ? -1 : 1) * largest_float(b.dtype(x));
      if (is_float(b.dtype(x))) x = b.apply(function, {x, b.scalar(limit, x)});
      continue;
    }
    require(b.type(node.input(index)).count() == 1, "input {} is not a scalar", index);
    x = b.apply(function, {x, b.reshape(node.input(index), {})});
  }
  return {x};
}

Results gelu(Builder& b, const NodeView& node) {
  const std::string form = node.choice("approximate", {"none", "tanh"});
  return {b.apply(form == "tanh" ? kGeluTanh : kGeluErf, {node.input(0)})};
}

Results dropout(Builder& b, const NodeView& node) {
  require(!node.has_input(2) || node.constant_ints(2) == Shape{0} ||
              (node.has_input(1) && node.number(1) == 0),
          "training mode is not supported");
  if (node.output_count() == 1) return {node.input(0)};
  const ValueId kept = b.constant(
      Tensor::filled({node.opset() < 10 ? b.dtype(node.input(0)) : DType::kBool, {}}, 1));
  return {node.input(0), b.expand(kept, b.dims(node.input(0)))};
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
      {"Neg", direct(kNeg)},
      {"Abs", direct(kAbs)},
      {"Where", direct(kWhere)},
      {"Max", variadic(kMax)},
      {"Min", variadic(kMin)},
      {"Sum", variadic(kAdd)},
      {"Clip", clip},
      {"Gelu", gelu},
      {"Dropout", dropout},
  });
  for (const FunctionTraits& function : kFunctionTraits) {
    if (!function.onnx.empty()) table.emplace(function.onnx, direct(function.function));
  }
  table["Identity"] = [](Builder&, const NodeView& node) -> Results { return {node.input(0)}; };
  // Only a tensor can be given, and that is always there.
  table["OptionalGetElement"] = table["Identity"];
  table["OptionalHasElement"] = [](Builder& b, const NodeView& node) -> Results {
    return {b.constant(Tensor::filled({DType::kBool, {}}, node.has_input(0) ? 1 : 0))};
  };
  table["Mod"] = [](Builder& b, const NodeView& node) -> Results {
    const std::int64_t fmod = node.integer("fmod", 0);
    require(fmod == 0 || fmod == 1, "fmod is {}, but must be 0 or 1", fmod);
    return {b.apply(fmod == 1 ? kFmod : kMod, node.inputs())};
  };
  table["Relu"] = [](Builder& b, const NodeView& node) -> Results {
    return {b.apply(kMax, {node.input(0), b.scalar(0, node.input(0))})};
  };
  table["Reciprocal"] = [](Builder& b, const NodeView& node) -> Results {
    return {b.apply(kDiv, {b.scalar(1, node.input(0)), node.input(0)})};
  };
  table["Cast"] = [](Builder& b, const NodeView& node) -> Results {
    const DType to = dtype_of(node.integer("to"));
    return {to == DType::kF32 ? as_floats(b, node.input(0)) : b.cast(node.input(0), to)};
  };
  table["CastLike"] = [](Builder& b, const NodeView& node) -> Results {
    return {b.add(graph::Cast{b.dtype(node.input(1))}, {node.input(0)})};
  };
}

}  // namespace tw::onnx
