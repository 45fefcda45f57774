#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "support/ids.h"

namespace tw {

/// The pointwise functions. Packages store these numbers: append only.
enum class Function : std::uint8_t {
  kAdd,
  kSub,
  kMul,
  kDiv,
  kPow,
  kMax,
  kMin,
  kMod,   // The result has the divisor's sign.
  kFmod,  // The result has the dividend's sign.
  kAnd,
  kOr,
  kXor,
  kEqual,
  kLess,
  kLessOrEqual,
  kNot,
  kIsNaN,
  kNeg,
  kAbs,
  kFloor,
  kSqrt,
  kExp,
  kLog,
  kErf,
  kTanh,
  kSigmoid,
  kGeluErf,
  kGeluTanh,
  kGeluQuick,  // x * sigmoid(1.702 x)
  kWhere,
  kSin,
  kCos,
  kSilu,         // x * sigmoid(x)
  kRoundToByte,  // (x, lowest): to the nearest of the 256 integers from there on, ties to even.
  kRound,        // Ties go to even.
  kTan,
  kAsin,
  kAcos,
  kAtan,
  kSinh,
  kCosh,
  kAsinh,
  kAcosh,
  kAtanh,
  kLog1p,
  kExpm1,
  kHardSwish,
  kLeakyRelu,  // (x, slope)
  // These take only integers. A count that is negative, or past the width, shifts every bit out.
  kBitAnd,
  kBitOr,
  kBitXor,
  kShiftLeft,
  kShiftRight,
  kCount,
};
inline constexpr int kFunctionCount = static_cast<int>(Function::kCount);

struct FunctionTraits {
  enum Flags : std::uint8_t {
    kYieldsBool = 1,
    /// It turns on its operand's last bits, or on one far from 1, so float16 will not do.
    kNeedsFloat32 = 2,
  };

  /// No row can be left out.
  constexpr FunctionTraits(Function function, std::string_view name, int arity, int flags = 0,
                           std::string_view onnx = {})
      : function(function), name(name), arity(arity), flags(flags), onnx(onnx) {}

  Function function;
  std::string_view name;
  int arity;
  int flags;
  /// If an ONNX operator is this function of one float, with no attributes, its name. The importer
  /// then needs nothing more.
  std::string_view onnx;
};

inline constexpr auto kFunctionTraits = [] {
  using enum Function;
  using enum FunctionTraits::Flags;
  return std::array<FunctionTraits, kFunctionCount>{{
      {kAdd, "add", 2},
      {kSub, "sub", 2},
      {kMul, "mul", 2},
      {kDiv, "div", 2},
      {kPow, "pow", 2},
      {kMax, "max", 2},
      {kMin, "min", 2},
      {kMod, "mod", 2, kNeedsFloat32},
      {kFmod, "fmod", 2, kNeedsFloat32},
      {kAnd, "and", 2, kYieldsBool},
      {kOr, "or", 2, kYieldsBool},
      {kXor, "xor", 2, kYieldsBool},
      {kEqual, "equal", 2, kYieldsBool | kNeedsFloat32},
      {kLess, "less", 2, kYieldsBool | kNeedsFloat32},
      {kLessOrEqual, "less_or_equal", 2, kYieldsBool | kNeedsFloat32},
      {kNot, "not", 1, kYieldsBool},
      {kIsNaN, "is_nan", 1, kYieldsBool, "IsNaN"},
      {kNeg, "neg", 1},
      {kAbs, "abs", 1},
      {kFloor, "floor", 1, kNeedsFloat32, "Floor"},
      {kSqrt, "sqrt", 1, kNeedsFloat32, "Sqrt"},
      {kExp, "exp", 1, 0, "Exp"},
      {kLog, "log", 1, kNeedsFloat32, "Log"},
      {kErf, "erf", 1, 0, "Erf"},
      {kTanh, "tanh", 1, 0, "Tanh"},
      {kSigmoid, "sigmoid", 1, 0, "Sigmoid"},
      {kGeluErf, "gelu_erf", 1},
      {kGeluTanh, "gelu_tanh", 1},
      {kGeluQuick, "gelu_quick", 1},
      {kWhere, "where", 3},
      {kSin, "sin", 1, kNeedsFloat32, "Sin"},
      {kCos, "cos", 1, kNeedsFloat32, "Cos"},
      {kSilu, "silu", 1},
      {kRoundToByte, "round_to_byte", 2, kNeedsFloat32},
      {kRound, "round", 1, kNeedsFloat32, "Round"},
      {kTan, "tan", 1, kNeedsFloat32, "Tan"},
      {kAsin, "asin", 1, kNeedsFloat32, "Asin"},
      {kAcos, "acos", 1, kNeedsFloat32, "Acos"},
      {kAtan, "atan", 1, kNeedsFloat32, "Atan"},
      {kSinh, "sinh", 1, kNeedsFloat32, "Sinh"},
      {kCosh, "cosh", 1, kNeedsFloat32, "Cosh"},
      {kAsinh, "asinh", 1, kNeedsFloat32, "Asinh"},
      {kAcosh, "acosh", 1, kNeedsFloat32, "Acosh"},
      {kAtanh, "atanh", 1, kNeedsFloat32, "Atanh"},
      {kLog1p, "log1p", 1, kNeedsFloat32},
      {kExpm1, "expm1", 1},
      {kHardSwish, "hard_swish", 1},
      {kLeakyRelu, "leaky_relu", 2},
      {kBitAnd, "bit_and", 2},
      {kBitOr, "bit_or", 2},
      {kBitXor, "bit_xor", 2},
      {kShiftLeft, "shift_left", 2},
      {kShiftRight, "shift_right", 2},
  }};
}();

/// Packages store these numbers: append only.
enum class Reduction : std::uint8_t { kSum, kMean, kMax };
inline constexpr int kReductionCount = static_cast<int>(Reduction::kMax) + 1;

/// What Softmax makes of a row that has NaN or +inf, or nothing but -inf. Packages store these
/// numbers: append only.
enum class BadRows : std::uint8_t {
  kZerosIfMasked,  // Zeros for nothing but -inf, and otherwise NaN. Packages 1 and 2 have this.
  kNaN,
  kZeros,
};

inline const FunctionTraits& traits_of(Function function) {
  return kFunctionTraits.at(index_of(function));
}
inline std::string_view name_of(Function function) { return traits_of(function).name; }
inline int arity(Function function) { return traits_of(function).arity; }
inline bool yields_bool(Function function) {
  return (traits_of(function).flags & FunctionTraits::kYieldsBool) != 0;
}
inline bool needs_float32(Function function) {
  return (traits_of(function).flags & FunctionTraits::kNeedsFloat32) != 0;
}
bool is_gelu(Function function);
std::string_view name_of(Reduction reduction);

}  // namespace tw
