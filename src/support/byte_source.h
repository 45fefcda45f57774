#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace tw {

/// Bytes that take no memory until some are asked for.
class ByteSource {
 public:
  virtual ~ByteSource() = default;

  /// Always gives the same bytes, or throws Error. Any thread may call it.
  virtual void read(std::int64_t first, std::span<std::byte> to) const = 0;
};

}  // namespace tw
