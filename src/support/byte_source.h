#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

namespace tw {

/// Bytes that take no memory until some are asked for.
class ByteSource {
 public:
  virtual ~ByteSource() = default;

  /// Always gives the same bytes, or throws Error. Any thread may call it.
  virtual void read(std::int64_t first, std::span<std::byte> to) const = 0;
  /// A hash of all its bytes, if that is known without reading them.
  virtual std::optional<std::uint64_t> fingerprint() const { return {}; }
};

}  // namespace tw
