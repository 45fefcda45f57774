#pragma once

#include <algorithm>
#include <cstdint>

#include "targets/ipu21/target/target.h"

namespace tw::ipu {

/// Weights load faster from the interleaved region of SRAM.
enum class Region : std::uint8_t { kInterleaved, kExecutable };

/// What a price rests on, from the firmest down.
enum class Basis : std::uint8_t {
  kMeasured,  // Hardware has timed this kernel at a shape near this one.
  kVendor,    // Graphcore's own cycle formulas.
  kGuessed,
};

struct Price {
  Cycles cycles = 0;
  Basis basis = Basis::kMeasured;

  friend Price operator+(Price a, Price b) {
    return {a.cycles + b.cycles, std::max(a.basis, b.basis)};
  }
  friend Price operator*(std::int64_t calls, Price each) {
    return {calls * each.cycles, each.basis};
  }
  auto operator<=>(const Price&) const = default;
};

/// Of some cycles, those whose price was not measured.
struct Assumed {
  Cycles vendor = 0;
  Cycles guessed = 0;

  Cycles total() const { return vendor + guessed; }
  Assumed& operator+=(Price price) {
    if (price.basis == Basis::kVendor) vendor += price.cycles;
    if (price.basis == Basis::kGuessed) guessed += price.cycles;
    return *this;
  }
  Assumed& operator+=(const Assumed& other) {
    vendor += other.vendor;
    guessed += other.guessed;
    return *this;
  }
};

}  // namespace tw::ipu
