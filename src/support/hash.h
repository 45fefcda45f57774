#pragma once

#include <cstdint>
#include <type_traits>

namespace tw {

/// Folds integers and enumerators into 64 bits, to recognise work that has been done before.
class Hash {
 public:
  template <class... Parts>
  Hash& add(const Parts&... parts) {
    (add_one(parts), ...);
    return *this;
  }
  std::uint64_t value() const { return state_; }

 private:
  template <class Part>
  void add_one(const Part& part) {
    if constexpr (std::is_scalar_v<Part>) {
      constexpr std::uint64_t kOdd = 0x9E3779B97F4A7C15;
      state_ = (state_ + static_cast<std::uint64_t>(part) + 1) * kOdd;
      state_ ^= state_ >> 29;
    } else {
      add_one(part.size());
      for (const auto& item : part) add_one(item);
    }
  }

  std::uint64_t state_ = 0;
};

}  // namespace tw
