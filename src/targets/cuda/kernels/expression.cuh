#pragma once

#include "targets/cuda/kernels/common.cuh"

namespace tw::gpu {

__device__ inline float sigmoid(float x) { return __fdividef(1, 1 + expf(-x)); }

/// Those that `apply_step` does not inline. Booleans are held as floats.
inline __device__ __noinline__ float rarer_function(Function function, float a, float b, float c) {
  switch (function) {
    case Function::kSub: return a - b;
    case Function::kDiv: return a / b;
    case Function::kPow: return powf(a, b);
    case Function::kMin: return a < b || a != a ? a : b;
    case Function::kMod: {
      const float rest = fmodf(a, b);
      if (rest == 0) return copysignf(0, b);
      return (rest < 0) != (b < 0) ? rest + b : rest;
    }
    case Function::kFmod: return fmodf(a, b);
    case Function::kAnd: return a != 0 && b != 0;
    case Function::kOr: return a != 0 || b != 0;
    case Function::kXor: return (a != 0) != (b != 0);
    case Function::kEqual: return a == b;
    case Function::kLess: return a < b;
    case Function::kLessOrEqual: return a <= b;
    case Function::kNot: return a == 0;
    case Function::kIsNaN: return a != a;
    case Function::kNeg: return -a;
    case Function::kAbs: return fabsf(a);
    case Function::kFloor: return floorf(a);
    case Function::kSqrt: return sqrtf(a);
    case Function::kExp: return expf(a);
    case Function::kLog: return logf(a);
    case Function::kErf: return erff(a);
    case Function::kTanh: return tanhf(a);
    case Function::kSigmoid: return sigmoid(a);
    case Function::kGeluTanh: return a * sigmoid(1.5957691216F * (a + 0.044715F * a * a * a));
    case Function::kGeluQuick: return a * sigmoid(1.702F * a);
    case Function::kWhere: return a != 0 ? b : c;
    case Function::kSin: return sinf(a);
    case Function::kCos: return cosf(a);
    case Function::kRoundToByte: return a != a ? a : fminf(fmaxf(rintf(a), b), b + 255);
    case Function::kRound: return rintf(a);
    case Function::kTan: return tanf(a);
    case Function::kAsin: return asinf(a);
    case Function::kAcos: return acosf(a);
    case Function::kAtan: return atanf(a);
    case Function::kSinh: return sinhf(a);
    case Function::kCosh: return coshf(a);
    case Function::kAsinh: return asinhf(a);
    case Function::kAcosh: return acoshf(a);
    case Function::kAtanh: return atanhf(a);
    case Function::kLog1p: return log1pf(a);
    case Function::kExpm1: return expm1f(a);
    case Function::kHardSwish: return a * fminf(fmaxf(a / 6 + 0.5F, 0), 1);
    case Function::kLeakyRelu: return a < 0 ? a * b : a;
    case Function::kAdd:
    case Function::kMul:
    case Function::kMax:
    case Function::kGeluErf:
    case Function::kSilu:
    // Those on integers run on the host.
    case Function::kBitAnd:
    case Function::kBitOr:
    case Function::kBitXor:
    case Function::kShiftLeft:
    case Function::kShiftRight:
    case Function::kCount: break;
  }
  return NAN;
}

/// Places are of the type Index or Cell.
template <Int kCount, class Place>
__device__ __forceinline__ void apply_step(const Expression::Step& step, const Place (&at)[kCount],
                                           float (&values)[kCount], float early = 0) {
  using Argument = Expression::Argument;
  float x[3][kCount];
#pragma unroll
  for (Int a = 0; a < 3; ++a) {
    const Argument& argument = step.arguments[a];
    const float number = argument.kind == Argument::kEarly ? early : argument.number;
#pragma unroll
    for (Int i = 0; i < kCount; ++i)
      x[a][i] = argument.kind == Argument::kSoFar ? values[i] : number;
    if (argument.kind != Argument::kView) continue;
#pragma unroll
    for (Int i = 0; i < kCount; ++i) x[a][i] = element(argument.view, at[i]);
  }
  const auto each = [&](auto function) {
#pragma unroll
    for (Int i = 0; i < kCount; ++i) values[i] = function(x[0][i], x[1][i], x[2][i]);
  };
  switch (step.function) {
    case Function::kAdd: return each([](float a, float b, float) { return a + b; });
    case Function::kMul: return each([](float a, float b, float) { return a * b; });
    case Function::kMax: return each([](float a, float b, float) { return larger(a, b); });
    case Function::kSilu: return each([](float a, float, float) { return a * sigmoid(a); });
    case Function::kGeluErf:
      return each([](float a, float, float) { return 0.5F * a * erfcf(-0.7071067812F * a); });
    default:
      return each(
          [&](float a, float b, float c) { return rarer_function(step.function, a, b, c); });
  }
}

/// Writes all of `out`: the expression, of `start(index)`. Each thread takes `kCount` elements at a
/// time, so that their loads wait together.
template <Int kCount, class Start>
__device__ __forceinline__ void write_results(const Operand& out, const Index& extents,
                                              const Expression& expression, Start start) {
  const Int count = count_of(extents);
#pragma unroll 1
  for (Int first = thread_id(); first < count; first += kCount * kThreads) {
    Index at[kCount];
    float values[kCount];
#pragma unroll
    for (Int i = 0; i < kCount; ++i) {
      at[i] = index_in(extents, min(first + i * kThreads, count - 1));
      values[i] = start(at[i]);
    }
#pragma unroll 1
    for (Int step = 0; step < expression.count; ++step)
      apply_step(expression.steps[step], at, values);
#pragma unroll
    for (Int i = 0; i < kCount; ++i) {
      if (first + i * kThreads < count) element(out, at[i]) = values[i];
    }
  }
}

inline __device__ __noinline__ void pointwise(const Pointwise& arguments) {
  const Pointwise& op = in_shared(arguments);
  write_results<4>(op.out, op.extents, op.expression, [](const Index&) { return 0.0F; });
}

}  // namespace tw::gpu
