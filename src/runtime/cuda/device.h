#pragma once

#include <tilewright/cuda/runtime_base.h>

#include <unordered_set>

namespace tw::cuda::detail {

/// The device that was current when a runtime was made.
class Device {
 public:
  /// Throws RuntimeError if there is no usable one.
  Device();

  int multiprocessors() const;
  double nominal_ns_per_cycle() const;

  void require_current() const;

  /// Throws RuntimeError, with the limit that is in the way, unless `workers` blocks of the kernel
  /// fit on the device at once.
  void require_resident(const ResidentKernel& kernel, std::size_t shared_bytes, int workers) const;

  /// The dynamic shared memory that each of `workers` can have and still leave an L1 cache.
  std::size_t spare_shared_bytes(const ResidentKernel& kernel, int workers) const;

  /// Throws RuntimeError if a task would fault on the view, which would take the context with it.
  void require_reachable(const Access& access, std::string_view task);

 private:
  void require_reachable(std::uintptr_t address, std::string_view task);

  int index_ = 0;
  bool reaches_host_memory_ = false;
  std::unordered_set<std::uintptr_t> reachable_pages_;
};

}  // namespace tw::cuda::detail
