#pragma once

#include <optional>
#include <string>

namespace tw::cuda::detail {

/// What CUDA says of an address.
struct Whereabouts {
  enum class Kind { kPageable, kPinned, kDevice, kManaged };

  Kind kind;
  int device;  // That allocated it.
  /// Whether the current device's pointer to it is that address. CUDA gives a null one for memory
  /// that the device cannot use, such as another GPU's without peer access, and may give another
  /// address for host memory that was registered.
  bool same_on_device;
};

/// Nothing if a task on `device` can use the address, or else the end of "task 'x' has a view of".
std::optional<std::string> why_unreachable(const Whereabouts& memory, int device,
                                           bool reaches_host_memory);

}  // namespace tw::cuda::detail
