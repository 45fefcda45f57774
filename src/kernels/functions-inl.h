// The pointwise functions on one vector, compiled once for each instruction set.

#if defined(TW_KERNELS_FUNCTIONS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TW_KERNELS_FUNCTIONS_INL_H
#undef TW_KERNELS_FUNCTIONS_INL_H
#else
#define TW_KERNELS_FUNCTIONS_INL_H
#endif

#include <cmath>
#include <numbers>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {

HWY_INLINE V truth(hn::Mask<Floats> mask) { return hn::IfThenElseZero(mask, splat(1)); }
HWY_INLINE hn::Mask<Floats> is_true(V x) { return hn::Not(hn::Eq(x, hn::Zero(kD))); }
HWY_INLINE V sigmoid(V x) { return hn::Div(splat(1), hn::Add(splat(1), exponential(hn::Neg(x)))); }

/// Abramowitz and Stegun, formula 7.1.26: an absolute error below 1.5e-7.
HWY_INLINE V error_function_far_from_zero(V x) {
  const V t = hn::Div(splat(1), hn::MulAdd(splat(0.3275911F), hn::Abs(x), splat(1)));
  V series = splat(1.061405429F);
  for (const float c : {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F}) {
    series = hn::MulAdd(series, t, splat(c));
  }
  return hn::CopySign(
      hn::NegMulAdd(hn::Mul(series, t), exponential(hn::Neg(hn::Mul(x, x))), splat(1)), x);
}

/// Near zero that error would be all of the result, so there it is the Taylor series.
HWY_INLINE V error_function(V x) {
  V series = splat(-1.0F / 1320);
  for (const float c : {1.0F / 216, -1.0F / 42, 1.0F / 10, -1.0F / 3, 1.0F})
    series = hn::MulAdd(series, hn::Mul(x, x), splat(c));
  const V near = hn::Mul(hn::Mul(x, splat(2 * std::numbers::inv_sqrtpi_v<float>)), series);
  return hn::IfThenElse(hn::Lt(hn::Abs(x), splat(0.5F)), near, error_function_far_from_zero(x));
}

/// x times a gate. In F16 the gate is rounded first, as a kernel that works in halves has to.
HWY_INLINE V gelu(Function form, V x, const Extent& extent) {
  V gate;
  if (form == Function::kGeluErf) {
    gate = hn::MulAdd(
        splat(0.5F),
        error_function_far_from_zero(hn::Mul(x, splat(1 / std::numbers::sqrt2_v<float>))),
        splat(0.5F));
  } else if (form == Function::kGeluTanh) {  // (1 + tanh u) / 2 is sigmoid(2 u).
    const V cubic = hn::MulAdd(hn::Mul(splat(0.044715F), x), hn::Mul(x, x), x);
    gate = sigmoid(hn::Mul(splat(1.5957691216F), cubic));
  } else {
    gate = sigmoid(hn::Mul(splat(1.702F), x));
  }
  return hn::Mul(x, rounded(gate, extent));
}

/// The functions that are too rare, or have too many special cases, to vectorise.
inline float by_library(Function function, float a, float b) {
  using enum Function;
  switch (function) {
    case kPow: return std::pow(a, b);
    case kLog: return std::log(a);
    case kSin: return std::sin(a);
    case kCos: return std::cos(a);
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
    case kFmod: return std::fmod(a, b);
    case kMod: {
      const float rest = std::fmod(a, b);
      if (rest == 0) return std::copysign(0.0F, b);
      return (rest < 0) != (b < 0) ? rest + b : rest;
    }
    default: return std::numeric_limits<float>::quiet_NaN();  // It takes only integers.
  }
}

/// Two values that have both overflowed may be in either order. Giving the other answer than for
/// equal ones shows whether it matters.
HWY_INLINE V compared(hn::Mask<Floats> answer, V a, V b, bool doubts_infinities) {
  if (!doubts_infinities) return truth(answer);
  return truth(hn::Xor(answer, hn::And(hn::IsInf(a), hn::Eq(a, b))));
}

HWY_INLINE V compute(Function function, V a, V b, V c, const Extent& extent,
                     bool doubts_infinities) {
  using enum Function;
  switch (function) {
    case kAdd: return hn::Add(a, b);
    case kSub: return hn::Sub(a, b);
    case kMul: return hn::Mul(a, b);
    case kDiv: return hn::Div(a, b);
    case kMax: return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b);
    case kMin: return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b);
    case kAnd: return truth(hn::And(is_true(a), is_true(b)));
    case kOr: return truth(hn::Or(is_true(a), is_true(b)));
    case kXor: return truth(hn::Xor(is_true(a), is_true(b)));
    case kEqual: return compared(hn::Eq(a, b), a, b, doubts_infinities);
    case kLess: return compared(hn::Lt(a, b), a, b, doubts_infinities);
    case kLessOrEqual: return compared(hn::Le(a, b), a, b, doubts_infinities);
    case kNot: return truth(hn::Not(is_true(a)));
    case kIsNaN: return truth(hn::IsNaN(a));
    case kNeg: return hn::Neg(a);
    case kAbs: return hn::Abs(a);
    case kFloor: return hn::Floor(a);
    case kRoundToByte:
      return hn::IfThenElse(hn::IsNaN(a), a,
                            hn::Min(hn::Max(hn::Round(a), b), hn::Add(b, splat(255))));
    case kSqrt: return hn::Sqrt(a);
    case kExp: return exponential(a);
    case kErf: return error_function(a);
    case kTanh: return hn::IfThenElse(hn::IsNaN(a), a, hn::Tanh(kD, clamp(a, 10)));
    case kSigmoid: return sigmoid(a);
    case kSilu: return hn::Mul(a, sigmoid(a));
    case kGeluErf:
    case kGeluTanh:
    case kGeluQuick: return gelu(function, a, extent);
    case kWhere: return hn::IfThenElse(is_true(a), b, c);
    case kRound: return hn::Round(a);
    case kHardSwish: return hard_swish(a);
    case kLeakyRelu: return hn::IfThenElse(hn::Lt(a, splat(0)), hn::Mul(a, b), a);
    default: break;
  }
  std::array<float, kLanes> x{};
  std::array<float, kLanes> y{};
  store(a, x.data());
  store(b, y.data());
  for (int i = 0; i < kLanes; ++i) x[i] = by_library(function, x[i], y[i]);
  return load(x.data());
}

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
