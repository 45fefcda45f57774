#include <cmath>
#include <numbers>

#include "reference/operators.h"
#include "support/arithmetic.h"
#include "support/error.h"
#include "support/parallel.h"

namespace tw::reference {
namespace {

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

double compute(Function function, double a, double b, double c) {
  using enum Function;
  switch (function) {
    case kAdd: return a + b;
    case kSub: return a - b;
    case kMul: return a * b;
    case kDiv: return a / b;
    case kPow: return std::pow(a, b);
    case kMax: return a > b || std::isnan(a) ? a : b;
    case kMin: return a < b || std::isnan(a) ? a : b;
    case kMod: {
      const double rest = std::fmod(a, b);
      return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
    }
    case kFmod: return std::fmod(a, b);
    case kAnd: return a != 0 && b != 0;
    case kOr: return a != 0 || b != 0;
    case kXor: return (a != 0) != (b != 0);
    case kEqual: return a == b;
    case kLess: return a < b;
    case kLessOrEqual: return a <= b;
    case kNot: return a == 0;
    case kIsNaN: return std::isnan(a);
    case kNeg: return -a;
    case kAbs: return std::fabs(a);
    case kFloor: return std::floor(a);
    case kRoundToByte: return std::min(std::max(std::nearbyint(a), b), b + 255);
    case kSqrt: return std::sqrt(a);
    case kExp: return std::exp(a);
    case kLog: return std::log(a);
    case kErf: return std::erf(a);
    case kTanh: return std::tanh(a);
    case kSigmoid: return sigmoid(a);
    case kGeluErf: return 0.5 * a * (1 + std::erf(a / std::numbers::sqrt2));
    case kGeluTanh:
      return 0.5 * a *
             (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (a + 0.044715 * a * a * a)));
    case kGeluQuick: return a * sigmoid(1.702 * a);
    case kWhere: return a != 0 ? b : c;
    case kSilu: return a * sigmoid(a);
    case kSin: return std::sin(a);
    case kCos: return std::cos(a);
    case kCount: break;
  }
  throw InternalError("unknown pointwise function");
}

std::int64_t integer_power(std::int64_t base, std::int64_t exponent) {
  if (exponent < 0) return convert<std::int64_t>(std::pow(base, exponent));
  std::uint64_t result = 1;
  for (auto square = static_cast<std::uint64_t>(base); exponent > 0; exponent /= 2) {
    if (exponent % 2 != 0) result *= square;
    square *= square;
  }
  return static_cast<std::int64_t>(result);
}

/// Exact for every int64, which a double is not. Overflow wraps.
std::int64_t compute(Function function, std::int64_t a, std::int64_t b, std::int64_t c) {
  using enum Function;
  const auto x = static_cast<std::uint64_t>(a);
  const auto y = static_cast<std::uint64_t>(b);
  if (function == kDiv || function == kMod || function == kFmod) {
    require(b != 0, "integer division by zero");
    if (b == -1) return function == kDiv ? static_cast<std::int64_t>(-x) : 0;
  }
  switch (function) {
    case kAdd: return static_cast<std::int64_t>(x + y);
    case kSub: return static_cast<std::int64_t>(x - y);
    case kMul: return static_cast<std::int64_t>(x * y);
    case kDiv: return a / b;
    case kPow: return integer_power(a, b);
    case kMod: return a % b != 0 && (a < 0) != (b < 0) ? a % b + b : a % b;
    case kFmod: return a % b;
    case kMax: return std::max(a, b);
    case kMin: return std::min(a, b);
    case kEqual: return a == b;
    case kLess: return a < b;
    case kLessOrEqual: return a <= b;
    case kNeg: return static_cast<std::int64_t>(-x);
    case kAbs: return a < 0 ? static_cast<std::int64_t>(-x) : a;
    case kWhere: return a != 0 ? b : c;
    default:
      return convert<std::int64_t>(
          compute(function, static_cast<double>(a), static_cast<double>(b), 0.0));
  }
}

template <class T>
Tensor map(Function function, std::span<const Tensor> operands, const TensorType& type) {
  std::vector<std::vector<T>> in;
  for (const Tensor& operand : operands) {
    in.push_back(read_strided(operand, broadcast_to(operand.shape(), type.shape)).to<T>());
  }
  std::vector<T>& a = in.front();
  const std::vector<T>& b = in[in.size() / 2];
  const std::vector<T>& c = in.back();
  constexpr std::int64_t kChunk = 1 << 15;
  parallel_for(ceil_div(std::ssize(a), kChunk), [&](std::int64_t chunk) {
    for (auto i = chunk * kChunk; i < std::min((chunk + 1) * kChunk, std::ssize(a)); ++i) {
      a[i] = compute(function, a[i], b[i], c[i]);
    }
  });
  return Tensor::from(type, a);
}

}  // namespace

Tensor pointwise(Function function, std::span<const Tensor> operands, const TensorType& result) {
  const bool floats = is_float(operands.front().dtype()) || is_float(operands.back().dtype());
  return floats ? map<double>(function, operands, result)
                : map<std::int64_t>(function, operands, result);
}

}  // namespace tw::reference
