#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <span>

namespace tw {

/// SplitMix64, with its own distributions because <random>'s differ between libraries.
class Rng {
 public:
  explicit Rng(std::uint64_t seed) : state_(seed) {}

  std::uint64_t next() {
    std::uint64_t z = state_ += 0x9E3779B97F4A7C15;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    return z ^ z >> 31;
  }

  /// In [low, high].
  std::int64_t integer(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(next() % static_cast<std::uint64_t>(high - low + 1));
  }

  /// In [0, 1).
  float uniform() { return static_cast<float>(next() >> 40) * 0x1p-24F; }

  void fill_normal(std::span<float> values, float deviation) {
    for (std::size_t i = 0; i < values.size(); i += 2) {
      const float radius = deviation * std::sqrt(-2 * std::log(1 - uniform()));
      const float angle = 2 * std::numbers::pi_v<float> * uniform();
      values[i] = radius * std::cos(angle);
      if (i + 1 < values.size()) values[i + 1] = radius * std::sin(angle);
    }
  }

 private:
  std::uint64_t state_;
};

}  // namespace tw
