#pragma once

#include <cstdint>
#include <string_view>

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
};
inline constexpr int kFunctionCount = static_cast<int>(Function::kWhere) + 1;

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

std::string_view name_of(Function function);
std::string_view name_of(Reduction reduction);
int arity(Function function);
bool yields_bool(Function function);
bool is_gelu(Function function);

}  // namespace tw
