#include "runtime/cuda/reach.h"

namespace tw::cuda::detail {

std::optional<std::string> why_unreachable(const Whereabouts& memory, int device,
                                           bool reaches_host_memory) {
  using Kind = Whereabouts::Kind;
  const bool on_host = memory.kind == Kind::kPageable || memory.kind == Kind::kPinned;
  if (on_host && reaches_host_memory) return std::nullopt;
  if (memory.same_on_device && memory.kind != Kind::kPageable) return std::nullopt;

  const std::string here = "device " + std::to_string(device);
  if (!on_host && memory.device != device) {
    return "the memory of device " + std::to_string(memory.device) + ", which " + here +
           " cannot reach: allocate it on " + here + ", or enable peer access";
  }
  return std::string("memory that the device cannot reach: ") +
         (memory.kind == Kind::kPinned ? "pass the address that cudaHostGetDevicePointer gives"
                                       : "allocate it with tw::cuda::Array or cudaMalloc");
}

}  // namespace tw::cuda::detail
