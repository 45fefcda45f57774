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
  /// What targets price it as.
  enum Work : std::uint8_t { kOneAdd, kTwoAdds, kOneGelu, kTwoGelus };
  enum Flags : std::uint8_t {
    kYieldsBool = 1,
    /// It turns on its operand's last bits, or on one far from 1, so float16 will not do.
    kNeedsFloat32 = 2,
  };

  /// No row can be left out, or leave out its work.
  constexpr FunctionTraits(Function function, std::string_view name, int arity, Work work,
                           int flags = 0, std::string_view onnx = {})
      : function(function), name(name), arity(arity), work(work), flags(flags), onnx(onnx) {}

  Function function;
  std::string_view name;
  int arity;
  Work work;
  int flags;
  /// If an ONNX operator is this function of one float, with no attributes, its name. The importer
  /// then needs nothing more.
  std::string_view onnx;
};

inline constexpr auto kFunctionTraits = [] {
  using enum Function;
  using enum FunctionTraits::Work;
  using enum FunctionTraits::Flags;
  return std::array<FunctionTraits, kFunctionCount>{{
      {kAdd, "add", 2, kOneAdd},
      {kSub, "sub", 2, kOneAdd},
      {kMul, "mul", 2, kOneAdd},
      {kDiv, "div", 2, kOneGelu},
      {kPow, "pow", 2, kTwoGelus},
      {kMax, "max", 2, kOneAdd},
      {kMin, "min", 2, kOneAdd},
      {kMod, "mod", 2, kTwoGelus, kNeedsFloat32},
      {kFmod, "fmod", 2, kTwoGelus, kNeedsFloat32},
      {kAnd, "and", 2, kOneAdd, kYieldsBool},
      {kOr, "or", 2, kOneAdd, kYieldsBool},
      {kXor, "xor", 2, kOneAdd, kYieldsBool},
      {kEqual, "equal", 2, kOneAdd, kYieldsBool | kNeedsFloat32},
      {kLess, "less", 2, kOneAdd, kYieldsBool | kNeedsFloat32},
      {kLessOrEqual, "less_or_equal", 2, kOneAdd, kYieldsBool | kNeedsFloat32},
      {kNot, "not", 1, kOneAdd, kYieldsBool},
      {kIsNaN, "is_nan", 1, kOneAdd, kYieldsBool, "IsNaN"},
      {kNeg, "neg", 1, kOneAdd},
      {kAbs, "abs", 1, kOneAdd},
      {kFloor, "floor", 1, kOneAdd, kNeedsFloat32, "Floor"},
      {kSqrt, "sqrt", 1, kOneGelu, kNeedsFloat32, "Sqrt"},
      {kExp, "exp", 1, kOneGelu, 0, "Exp"},
      {kLog, "log", 1, kOneGelu, kNeedsFloat32, "Log"},
      {kErf, "erf", 1, kOneGelu, 0, "Erf"},
      {kTanh, "tanh", 1, kOneGelu, 0, "Tanh"},
      {kSigmoid, "sigmoid", 1, kOneGelu, 0, "Sigmoid"},
      {kGeluErf, "gelu_erf", 1, kOneGelu},
      {kGeluTanh, "gelu_tanh", 1, kOneGelu},
      {kGeluQuick, "gelu_quick", 1, kOneGelu},
      {kWhere, "where", 3, kTwoAdds},
      {kSin, "sin", 1, kTwoGelus, kNeedsFloat32, "Sin"},
      {kCos, "cos", 1, kTwoGelus, kNeedsFloat32, "Cos"},
      {kSilu, "silu", 1, kOneGelu},
      {kRoundToByte, "round_to_byte", 2, kOneGelu, kNeedsFloat32},
      {kRound, "round", 1, kTwoAdds, kNeedsFloat32, "Round"},
      {kTan, "tan", 1, kTwoGelus, kNeedsFloat32, "Tan"},
      {kAsin, "asin", 1, kTwoGelus, kNeedsFloat32, "Asin"},
      {kAcos, "acos", 1, kTwoGelus, kNeedsFloat32, "Acos"},
      {kAtan, "atan", 1, kTwoGelus, kNeedsFloat32, "Atan"},
      {kSinh, "sinh", 1, kTwoGelus, kNeedsFloat32, "Sinh"},
      {kCosh, "cosh", 1, kTwoGelus, kNeedsFloat32, "Cosh"},
      {kAsinh, "asinh", 1, kTwoGelus, kNeedsFloat32, "Asinh"},
      {kAcosh, "acosh", 1, kTwoGelus, kNeedsFloat32, "Acosh"},
      {kAtanh, "atanh", 1, kTwoGelus, kNeedsFloat32, "Atanh"},
      {kLog1p, "log1p", 1, kOneGelu, kNeedsFloat32},
      {kExpm1, "expm1", 1, kOneGelu},
      {kHardSwish, "hard_swish", 1, kOneGelu},
      {kLeakyRelu, "leaky_relu", 2, kTwoAdds},
      {kBitAnd, "bit_and", 2, kOneAdd},
      {kBitOr, "bit_or", 2, kOneAdd},
      {kBitXor, "bit_xor", 2, kOneAdd},
      {kShiftLeft, "shift_left", 2, kOneAdd},
      {kShiftRight, "shift_right", 2, kOneAdd},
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
