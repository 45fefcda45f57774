#include <tilewright/cuda/array.h>

#include <algorithm>
#include <limits>
#include <string>

#include "runtime/cuda/device.h"
#include "runtime/cuda/reach.h"

namespace tw::cuda {
namespace {

int current_device() {
  int device = 0;
  check(cudaGetDevice(&device), "finding the current device");
  return device;
}

int attribute(cudaDeviceAttr which, int device) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, device), "reading the device's properties");
  return value;
}

detail::Whereabouts::Kind kind_of(cudaMemoryType type) {
  using Kind = detail::Whereabouts::Kind;
  switch (type) {
    case cudaMemoryTypeHost: return Kind::kPinned;
    case cudaMemoryTypeDevice: return Kind::kDevice;
    case cudaMemoryTypeManaged: return Kind::kManaged;
    default: return Kind::kPageable;
  }
}

}  // namespace

void check(cudaError_t status, std::string_view doing) {
  if (status == cudaSuccess) return;
  static_cast<void>(cudaGetLastError());  // Reported here, so a later call must not inherit it.
  throw RuntimeError("CUDA failed while " + std::string(doing) + ": " + cudaGetErrorString(status));
}

void require_device() {
  int devices = 0;
  const cudaError_t status = cudaGetDeviceCount(&devices);
  if (status != cudaSuccess || devices == 0) {
    throw RuntimeError(
        std::string("no usable CUDA device: this needs an NVIDIA GPU and its driver (CUDA says: ") +
        cudaGetErrorString(status == cudaSuccess ? cudaErrorNoDevice : status) + ")");
  }
  const int device = current_device();
  if (attribute(cudaDevAttrComputeCapabilityMajor, device) < 8 ||
      attribute(cudaDevAttrCooperativeLaunch, device) == 0) {
    throw RuntimeError("no usable CUDA device: device " + std::to_string(device) +
                       " lacks compute capability 8.0 or cooperative launches");
  }
}

namespace detail {

void FreeOnDevice::operator()(void* memory) const {
  // A destructor cannot report. This fails only once the context is lost, and its memory with it.
  static_cast<void>(cudaFree(memory));
}

void* allocate_on_device(std::size_t count, std::size_t element_bytes) {
  require_device();
  if (count > std::numeric_limits<std::size_t>::max() / element_bytes) {
    throw RuntimeError("an array of " + std::to_string(count) + " elements is too large");
  }
  const std::size_t bytes = count * element_bytes;
  void* memory = nullptr;
  const cudaError_t status = bytes > 0 ? cudaMalloc(&memory, bytes) : cudaSuccess;
  std::size_t free = 0;
  std::size_t total = 0;
  std::string doing = "allocating " + std::to_string(bytes) + " bytes";
  if (status == cudaErrorMemoryAllocation && cudaMemGetInfo(&free, &total) == cudaSuccess)
    doing += " of the GPU's " + std::to_string(total) + ", with " + std::to_string(free) + " free";
  check(status, doing);
  return memory;
}

void copy_and_wait(void* to, const void* from, std::size_t bytes) {
  if (bytes == 0) return;
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, cudaStreamLegacy), "copying an array");
  check(cudaStreamSynchronize(cudaStreamLegacy), "copying an array");
}

Device::Device() {
  require_device();
  index_ = current_device();
  reaches_host_memory_ = attribute(cudaDevAttrPageableMemoryAccess, index_) != 0;
}

int Device::multiprocessors() const { return attribute(cudaDevAttrMultiProcessorCount, index_); }

double Device::nominal_ns_per_cycle() const {
  return 1e6 / attribute(cudaDevAttrClockRate, index_);  // Which is in kHz.
}

void Device::require_current() const {
  if (current_device() == index_) return;
  throw RuntimeError("this runtime belongs to device " + std::to_string(index_) + ", but device " +
                     std::to_string(current_device()) + " is current");
}

void Device::require_resident(const ResidentKernel& kernel, std::size_t shared_bytes,
                              int workers) const {
  using std::to_string;
  cudaFuncAttributes compiled{};
  check(cudaFuncGetAttributes(&compiled, kernel.entry), "loading the resident kernel");
  const std::size_t room =
      attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, index_) - compiled.sharedSizeBytes;
  if (shared_bytes > room) {
    throw RuntimeError("the option 'shared_bytes' and any pages come to " +
                       to_string(shared_bytes) + " bytes, and a worker has room for " +
                       to_string(room));
  }
  // Only ever raised, since other runtimes may have the same kernels.
  if (shared_bytes > static_cast<std::size_t>(compiled.maxDynamicSharedSizeBytes)) {
    check(cudaFuncSetAttribute(kernel.entry, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               static_cast<int>(shared_bytes)),
          "reserving shared memory");
  }
  int each = 0;
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, kernel.entry, kernel.threads,
                                                      shared_bytes),
        "counting resident blocks");
  if (workers <= each * multiprocessors()) return;
  throw RuntimeError(to_string(workers) + " workers cannot all be resident: each of the " +
                     to_string(multiprocessors()) + " multiprocessors holds " + to_string(each) +
                     " of " + to_string(kernel.threads) + " threads, " +
                     to_string(compiled.numRegs) + " registers a thread and " +
                     to_string(compiled.sharedSizeBytes + shared_bytes) +
                     " bytes of shared memory. Lower the option 'workers' or 'shared_bytes'");
}

std::size_t Device::spare_shared_bytes(const ResidentKernel& kernel, int workers) const {
  // The L1 cache has what shared memory leaves. CUDA's figure already spares it 28 KiB, but on an
  // H100 the last step, from 196 to 228 KiB, is reported to slow a stream of weights.
  constexpr int kMostShared = 196 << 10;
  cudaFuncAttributes compiled{};
  check(cudaFuncGetAttributes(&compiled, kernel.entry), "loading the resident kernel");
  const std::int64_t whole =
      std::min(attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor, index_), kMostShared);
  const std::int64_t sharers = (workers - 1) / multiprocessors() + 1;
  const std::int64_t taken = attribute(cudaDevAttrReservedSharedMemoryPerBlock, index_) +
                             static_cast<std::int64_t>(compiled.sharedSizeBytes);
  return std::max<std::int64_t>(whole / sharers - taken, 0);
}

void Device::require_reachable(const Access& access, std::string_view task) {
  if (access.rows == 0 || access.row_bytes == 0) return;
  require_reachable(access.address, task);
  require_reachable(access.address + (access.rows - 1) * access.pitch + access.row_bytes - 1, task);
}

void Device::require_reachable(std::uintptr_t address, std::string_view task) {
  constexpr std::uintptr_t kPage = 4096;
  if (reachable_pages_.contains(address / kPage)) return;
  require_current();  // CUDA answers for the current device.
  const auto* pointer = reinterpret_cast<const void*>(address);
  cudaPointerAttributes found{};
  check(cudaPointerGetAttributes(&found, pointer), "looking up a view");
  const Whereabouts memory{kind_of(found.type), found.device, found.devicePointer == pointer};
  if (const auto why = why_unreachable(memory, index_, reaches_host_memory_)) {
    throw RuntimeError("task '" + std::string(task) + "' has a view of " + *why);
  }
  reachable_pages_.insert(address / kPage);
}

}  // namespace detail
}  // namespace tw::cuda
