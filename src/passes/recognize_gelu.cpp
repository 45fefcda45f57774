// Every GELU, SiLU and hard swish is a product of x, a number and a gate of x, multiplied in
// whatever order.

#include <cmath>
#include <numbers>

#include "passes/patterns.h"

namespace tw::passes {
namespace {

using enum Function;

/// coefficient * x^power * others...
struct Product {
  double coefficient = 1;
  int power = 0;
  std::vector<ValueId> others;
};

void multiply(const Builder& b, ValueId value, std::optional<ValueId> x, int depth,
              Product& product) {
  const auto scaled = as_scaled(b, value);
  const auto factors = operands_of(b, value, kMul);
  const auto raised = operands_of(b, value, kPow);
  if (value == x) {
    ++product.power;
  } else if (depth > 0 && scaled) {
    product.coefficient *= scaled->factor;
    multiply(b, scaled->value, x, depth - 1, product);
  } else if (depth > 0 && !factors.empty()) {
    for (const ValueId factor : factors) multiply(b, factor, x, depth - 1, product);
  } else if (!raised.empty() && raised[0] == x && uniform_value(b, raised[1]) == 3.0) {
    product.power += 3;
  } else {
    product.others.push_back(value);
  }
}

Product as_product(const Builder& b, ValueId value, std::optional<ValueId> x) {
  constexpr int kDeepestSpelling = 3;
  Product product;
  multiply(b, value, x, kDeepestSpelling, product);
  return product;
}

/// Equal, to within how the model's type stores a constant.
bool is_near(double found, double wanted, DType dtype) {
  return std::fabs(found / wanted - 1) < (dtype == DType::kBF16  ? 4e-3
                                          : dtype == DType::kF16 ? 1e-3
                                                                 : 1e-5);
}

/// x, if `value` is function(factor * x).
std::optional<ValueId> argument(const Builder& b, ValueId value, Function function, double factor) {
  const auto in = operands_of(b, value, function);
  const auto scaled = in.empty() ? std::nullopt : as_scaled(b, in[0]);
  if (!scaled || !is_near(scaled->factor, factor, b.dtype(value))) return {};
  return scaled->value;
}

struct Gate {
  Function gelu;
  ValueId x;
  double coefficient;  // gelu(x) = coefficient * x * gate
};

/// clamp(x + 3, 0, 6), or else clamp(x / 6 + 1 / 2, 0, 1).
std::optional<Gate> as_hard_gate(const Builder& b, ValueId value) {
  const auto below = operands_of(b, value, kMin);
  const auto above = below.empty() ? below : operands_of(b, below[0], kMax);
  if (above.empty() || uniform_value(b, above[1]) != 0.0) return {};
  const auto top = uniform_value(b, below[1]);
  for (const auto& [x, shift] : either_order(b, above[0], kAdd)) {
    if (top == 6.0 && uniform_value(b, shift) == 3.0) return Gate{kHardSwish, x, 1.0 / 6};
    const auto sixth = as_scaled(b, x);
    if (top == 1.0 && uniform_value(b, shift) == 0.5 && sixth &&
        is_near(sixth->factor, 1.0 / 6, b.dtype(x)))
      return Gate{kHardSwish, sixth->value, 1};
  }
  return {};
}

std::optional<Gate> as_gate(const Builder& b, ValueId value) {
  if (const auto gate = as_hard_gate(b, value)) return gate;
  if (const auto x = argument(b, value, kSigmoid, 1.702)) return Gate{kGeluQuick, *x, 1};
  if (const auto in = operands_of(b, value, kSigmoid); !in.empty()) return Gate{kSilu, in[0], 1};
  for (const auto& [curve, one] : either_order(b, value, kAdd)) {
    if (uniform_value(b, one) != 1.0) continue;
    if (const auto x = argument(b, curve, kErf, 1 / std::numbers::sqrt2))
      return Gate{kGeluErf, *x, 0.5};
    const auto sum = argument(b, curve, kTanh, std::sqrt(2 / std::numbers::pi));
    if (!sum) continue;
    for (const auto& [x, rest] : either_order(b, *sum, kAdd)) {
      const Product cube = as_product(b, rest, x);
      if (cube.power == 3 && cube.others.empty() &&
          is_near(cube.coefficient, 0.044715, b.dtype(x))) {
        return Gate{kGeluTanh, x, 0.5};
      }
    }
  }
  return {};
}

}  // namespace

std::optional<ValueId> recognize_gelu(Builder& b, ValueId value) {
  if (operands_of(b, value, kMul).empty() && !as_scaled(b, value)) return {};
  for (const ValueId factor : as_product(b, value, {}).others) {
    const auto gate = as_gate(b, factor);
    if (!gate) continue;
    const Product product = as_product(b, value, gate->x);
    if (product.power == 1 && product.others == std::vector{factor} &&
        (product.coefficient == gate->coefficient ||
         (gate->gelu == kHardSwish &&
          is_near(product.coefficient, gate->coefficient, b.dtype(value))))) {
      return b.apply(gate->gelu, {gate->x});
    }
  }
  return {};
}

}  // namespace tw::passes
