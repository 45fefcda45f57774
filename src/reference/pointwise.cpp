#include <algorithm>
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
      if (rest == 0) return std::copysign(0.0, b);
      return (rest < 0) != (b < 0) ? rest + b : rest;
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
    case kRound: return std::nearbyint(a);
    case kTan: return std::tan(a);
    case kAsin: return std::asin(a);
    case kAcos: return std::acos(a);
    case kAtan: return std::atan(a);
    case kSinh: return std::sinh(a);
    case kCosh: return std::cosh(a);
    case kAsinh: return std::asinh(a);
    case kAcosh: return std::acosh(a);
    case kAtanh: return std::atanh(a);
    case kLog1p: return std::log1p(a);
    case kExpm1: return std::expm1(a);
    case kHardSwish: return a * std::clamp(a / 6 + 0.5, 0.0, 1.0);
    case kLeakyRelu: return a < 0 ? a * b : a;
    case kBitAnd:
    case kBitOr:
    case kBitXor:
    case kShiftLeft:
    case kShiftRight: fail("{} needs integers", name_of(function));
    case kCount: break;
  }
  throw InternalError("unknown pointwise function");
}

template <std::integral T>
T integer_power(T base, T exponent) {
  if (std::cmp_less(exponent, 0)) return convert<T>(std::pow(base, exponent));
  std::uint64_t result = 1;
  for (auto square = static_cast<std::uint64_t>(base); exponent > 0; exponent /= 2) {
    if (exponent % 2 != 0) result *= square;
    square *= square;
  }
  return static_cast<T>(result);
}

/// Exact for every integer of 64 bits, which a double is not. Overflow wraps.
template <std::integral T>
T compute(Function function, T a, T b, T c) {
  using enum Function;
  const auto x = static_cast<std::uint64_t>(a);
  const auto y = static_cast<std::uint64_t>(b);
  const bool is_negative = std::cmp_less(a, 0);
  if (function == kDiv || function == kMod || function == kFmod) {
    require(b != 0, "integer division by zero");
    if (std::cmp_equal(b, -1)) return function == kDiv ? static_cast<T>(-x) : 0;
  }
  switch (function) {
    case kAdd: return static_cast<T>(x + y);
    case kSub: return static_cast<T>(x - y);
    case kMul: return static_cast<T>(x * y);
    case kDiv: return a / b;
    case kPow: return integer_power(a, b);
    case kMod: return a % b != 0 && is_negative != std::cmp_less(b, 0) ? a % b + b : a % b;
    case kFmod: return a % b;
    case kMax: return std::max(a, b);
    case kMin: return std::min(a, b);
    case kEqual: return a == b;
    case kLess: return a < b;
    case kLessOrEqual: return a <= b;
    case kNeg: return static_cast<T>(-x);
    case kAbs: return is_negative ? static_cast<T>(-x) : a;
    case kWhere: return a != 0 ? b : c;
    case kLeakyRelu: return is_negative ? static_cast<T>(x * y) : a;
    case kBitAnd: return a & b;
    case kBitOr: return a | b;
    case kBitXor: return a ^ b;
    case kShiftLeft: return y < 64 ? static_cast<T>(x << y) : 0;
    case kShiftRight: return y < 64 ? a >> y : -T{is_negative};
    default:
      return convert<T>(compute(function, static_cast<double>(a), static_cast<double>(b), 0.0));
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
  return with_widest(floats ? DType::kF64 : operands.front().dtype(),
                     [&]<class T>(T) { return map<T>(function, operands, result); });
}

}  // namespace tw::reference
