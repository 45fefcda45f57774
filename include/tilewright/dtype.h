#pragma once

#include <cstdint>

namespace tw {

/// Packages store these numbers: append only.
enum class DType : std::uint8_t {
  kF32,
  kF16,
  kF64,
  kI64,
  kI32,
  kI8,
  kU8,
  kBool,
  kF8,  // Only a device holds these: no model takes or gives them.
  kBF16,
  kI16,
  kU16,
  kU32,
  kU64,
  kI4,  // Only a precision for weights.
};

}  // namespace tw
