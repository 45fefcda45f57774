#pragma once

#include <cstdint>
#include <string_view>

#include "support/memory.h"

namespace tw {

/// Holds to the memory limit what grows by pieces that are each too small for `require_memory`.
class GrowthMeter {
 public:
  /// Notes that `bytes` were allocated. Now and then, throws Error if there is no room to go on.
  void add(std::int64_t bytes, std::string_view purpose) {
    unchecked_ += bytes;
    if (unchecked_ < kBytesPerCheck) return;
    unchecked_ = 0;
    require_memory(kBytesPerCheck, purpose);
  }

 private:
  static constexpr std::int64_t kBytesPerCheck = std::int64_t{16} << 20;

  std::int64_t unchecked_ = 0;
};

/// To be called before a vector grows by one element, since a full one then copies itself.
template <class Vector>
void require_room_in(const Vector& list, std::string_view purpose) {
  if (list.size() == list.capacity())
    require_memory(list.size() * sizeof(typename Vector::value_type), purpose);
}

}  // namespace tw
