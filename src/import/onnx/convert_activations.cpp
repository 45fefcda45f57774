// Pointwise operators that are short formulas of others.

#include <limits>

#include "import/onnx/term.h"

namespace tw::onnx {
namespace {

using enum Function;

/// `tail(x)` where x is negative. It sees nothing positive, on which it might overflow.
Term with_tail(Term x, const std::function<Term(Term)>& tail) {
  return (x < 0).choose(tail(x.apply(kMin, 0)), x);
}

Term swish(Term x, const NodeView& node) {
  const float alpha = node.real("alpha", 1);
  return alpha == 1 ? x.apply(kSilu) : x * (x * alpha).apply(kSigmoid);
}

Term elu(Term x, const NodeView& node) {
  return with_tail(x, [&](Term low) { return low.apply(kExpm1) * node.real("alpha", 1); });
}

Term selu(Term x, const NodeView& node) {
  const float alpha = node.real("alpha", 1.67326319217681884765625F);
  return with_tail(x, [&](Term low) { return low.apply(kExpm1) * alpha; }) *
         node.real("gamma", 1.05070102214813232421875F);
}

Term celu(Term x, const NodeView& node) {
  const float alpha = node.real("alpha", 1);
  return with_tail(x, [&](Term low) { return (low / alpha).apply(kExpm1) * alpha; });
}

Term hard_sigmoid(Term x, const NodeView& node) {
  return (x * node.real("alpha", 0.2F) + node.real("beta", 0.5F)).clamp(0, 1);
}

Term shrink(Term given, const NodeView& node) {
  const Term x = is_float(given.dtype()) ? given : given.cast(DType::kF64);
  const float bias = node.real("bias", 0);
  const float limit = node.real("lambd", 0.5F);
  return (x < -limit).choose(x + bias, (x > limit).choose(x - bias, x.with(0))).cast(given.dtype());
}

/// Zero and NaN stay as they are.
Term sign(Term x, const NodeView& /*node*/) {
  return (x > 0).choose(x.with(1), (x < 0).choose(x.with(-1), x));
}

Term is_infinite(Term x, const NodeView& node) {
  const auto end = [&](const char* wanted, double value) {
    return x.equals(node.flag(wanted, true) ? value : std::numeric_limits<double>::quiet_NaN());
  };
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  return end("detect_negative", -kInfinity).apply(kOr, end("detect_positive", kInfinity));
}

Term mean(Term sum, const NodeView& node) {
  for (int i = 1; i < node.input_count(); ++i) sum = sum + node.input(i);
  return sum / node.input_count();
}

Term bit_shift(Term x, const NodeView& node) {
  const bool left = node.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  return x.apply(left ? kShiftLeft : kShiftRight, node.input(1));
}

Converter binary(Function function) {
  return formula([=](Term x, const NodeView& node) { return x.apply(function, node.input(1)); });
}

}  // namespace

void add_activation_converters(Converters& table) {
  using Node = const NodeView&;
  table.insert({
      {"Elu", formula(elu)},
      {"Selu", formula(selu)},
      {"Celu", formula(celu)},
      {"Swish", formula(swish)},
      {"HardSigmoid", formula(hard_sigmoid)},
      {"Shrink", formula(shrink)},
      {"Sign", formula(sign)},
      {"IsInf", formula(is_infinite)},
      {"Mean", formula(mean)},
      {"BitShift", formula(bit_shift)},
      {"BitwiseAnd", binary(kBitAnd)},
      {"BitwiseOr", binary(kBitOr)},
      {"BitwiseXor", binary(kBitXor)},
      {"PRelu", binary(kLeakyRelu)},
  });
  table["BitwiseNot"] = formula([](Term x, Node) { return x.apply(kBitXor, -1); });
  table["Ceil"] = formula([](Term x, Node) { return -(-x).apply(kFloor); });
  table["HardSwish"] = formula([](Term x, Node) { return x.apply(kHardSwish); });
  table["Softplus"] = formula([](Term x, Node) { return softplus(x); });
  table["Softsign"] = formula([](Term x, Node) { return x / (x.apply(kAbs) + 1); });
  table["Mish"] = formula([](Term x, Node) { return x * softplus(x).apply(kTanh); });
  table["SwiGLU"] = formula([](Term x, Node node) { return swish(x, node) * node.input(1); });
  table["GeGLU"] = [](Builder& b, Node node) -> Results {
    require(b.dims(node.input(0)) == b.dims(node.input(1)), "its inputs differ in shape");
    return {Term(b, converter_of("Gelu")(b, node)[0]) * node.input(1)};
  };
  table["Log1p"] = formula([](Term x, Node) { return x.apply(kLog1p); });
  table["Expm1"] = formula([](Term x, Node) { return x.apply(kExpm1); });
  table["LeakyRelu"] =
      formula([](Term x, Node node) { return x.apply(kLeakyRelu, node.real("alpha", 0.01F)); });
  table["ThresholdedRelu"] =
      formula([](Term x, Node node) { return (x > node.real("alpha", 1)).choose(x, x.with(0)); });
}

}  // namespace tw::onnx
