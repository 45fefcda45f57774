// As much of CUDA's runtime as tilewright calls. Each call has ended by the time that it returns,
// but a copy to the device reads its source as late as CUDA may.

#include <cuda_runtime_api.h>
#include <tilewright/cuda/detail/list_launch.h>

#include <cstdlib>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "guarded.h"

using emulator::Guarded;
using emulator::setting;
using tw::cuda::detail::ListLaunch;

namespace {

struct State {
  std::mutex one_call;
  std::map<const void*, std::unique_ptr<Guarded>, std::greater<>> memory;  // By first byte.
  std::size_t used_bytes = 0;
  std::map<const void*, int> allowed_shared_bytes;  // By kernel.
  std::vector<std::function<void()>> uploads;       // That have yet to happen.
};

State& state() {
  static State& kept = *new State;  // Static objects may free their memory after it would be gone.
  return kept;
}

int capability() { return static_cast<int>(setting("EMULATED_CAPABILITY", 90)); }
int multiprocessors() { return static_cast<int>(setting("EMULATED_MULTIPROCESSORS", 3)); }
std::size_t memory_bytes() { return setting("EMULATED_MEMORY", std::int64_t{1} << 36); }

/// From the CUDA Programming Guide's table of compute capabilities.
int shared_bytes() { return (capability() == 90 ? 228 : capability() == 80 ? 164 : 100) << 10; }
constexpr int kReservedBytes = 1 << 10;

int allowed_shared_bytes(const void* kernel) {
  return state().allowed_shared_bytes.try_emplace(kernel, 48 << 10).first->second;
}

/// Null for the host's memory.
const Guarded* owner_of(const void* first, std::size_t bytes) {
  const auto found = state().memory.lower_bound(first);
  if (found == state().memory.end() || !found->second->holds(first, 1)) return nullptr;
  if (!found->second->holds(first, bytes)) emulator::fail("a copy goes past an allocation's end");
  return found->second.get();
}

/// Lets the host touch some device memory for a while.
class Opened {
 public:
  Opened(const void* first, std::size_t bytes) : owner_(owner_of(first, bytes)) {
    if (owner_ != nullptr) owner_->set_open(true);
  }
  Opened(const Opened&) = delete;
  Opened& operator=(const Opened&) = delete;
  ~Opened() {
    if (owner_ != nullptr) owner_->set_open(false);
  }
  bool is_device() const { return owner_ != nullptr; }

 private:
  const Guarded* owner_;
};

/// Takes the lock, for a call that comes after the uploads on their stream.
std::unique_lock<std::mutex> after_uploads() {
  std::unique_lock lock(state().one_call);
  for (const auto& upload : std::exchange(state().uploads, {})) upload();
  return lock;
}

cudaError_t await_stream() {
  after_uploads();
  return cudaSuccess;
}

cudaError_t launch(const void* kernel, const emulator::Grid& grid, const ListLaunch& argument) {
  const auto lock = after_uploads();
  if (grid.shared_bytes > static_cast<std::size_t>(allowed_shared_bytes(kernel)))
    return cudaErrorInvalidValue;
  for (const auto& [first, memory] : state().memory) memory->set_open(true);
  emulator::run(
      grid, [&] { reinterpret_cast<void (*)(ListLaunch)>(const_cast<void*>(kernel))(argument); });
  for (const auto& [first, memory] : state().memory) memory->set_open(false);
  return cudaSuccess;
}

template <class T, class Value>
cudaError_t give(T* to, const Value& value) {
  *to = value;
  return cudaSuccess;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory" : "invalid argument";
}

cudaError_t cudaGetDeviceCount(int* count) { return give(count, 1); }
cudaError_t cudaGetDevice(int* device) { return give(device, 0); }
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  std::strcpy(properties->name, "an emulated GPU");
  properties->multiProcessorCount = multiprocessors();
  properties->sharedMemPerMultiprocessor = shared_bytes();
  return cudaSuccess;
}
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int /*device*/) {
  switch (which) {
    case cudaDevAttrComputeCapabilityMajor: return give(value, capability() / 10);
    case cudaDevAttrCooperativeLaunch: return give(value, 1);
    case cudaDevAttrPageableMemoryAccess: return give(value, 0);
    case cudaDevAttrMultiProcessorCount: return give(value, multiprocessors());
    case cudaDevAttrClockRate: return give(value, 1'000'000);
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return give(value, shared_bytes());
    case cudaDevAttrMaxSharedMemoryPerBlockOptin:
      return give(value, shared_bytes() - kReservedBytes);
    case cudaDevAttrReservedSharedMemoryPerBlock: return give(value, kReservedBytes);
    default: return cudaErrorInvalidValue;
  }
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* kernel) {
  const std::lock_guard lock(state().one_call);
  *attributes = {};
  return give(&attributes->maxDynamicSharedSizeBytes, allowed_shared_bytes(kernel));
}
cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute /*which*/, int bytes) {
  const std::lock_guard lock(state().one_call);
  return give(&state().allowed_shared_bytes[kernel], bytes);
}
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* /*kernel*/,
                                                          int /*threads*/, size_t bytes) {
  return give(blocks, shared_bytes() / static_cast<int>(bytes + kReservedBytes));
}

cudaError_t cudaMalloc(void** first, size_t bytes) {
  const std::lock_guard lock(state().one_call);
  if (state().used_bytes + bytes > memory_bytes()) return cudaErrorMemoryAllocation;
  auto memory = std::make_unique<Guarded>(bytes, 256);
  memory->set_open(false);
  *first = memory->data();
  state().used_bytes += bytes;
  state().memory[*first] = std::move(memory);
  return cudaSuccess;
}
cudaError_t cudaFree(void* first) {
  const auto lock = after_uploads();
  state().used_bytes -= state().memory.at(first)->size();
  state().memory.erase(first);
  return cudaSuccess;
}
cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  const std::lock_guard lock(state().one_call);
  *total = memory_bytes();
  return give(free, *total - std::min(*total, state().used_bytes));
}
cudaError_t cudaHostAlloc(void** first, size_t bytes, unsigned /*flags*/) {
  return give(first, std::malloc(bytes));
}
cudaError_t cudaFreeHost(void* first) {
  await_stream();
  std::free(first);
  return cudaSuccess;
}
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* found, const void* address) {
  const std::lock_guard lock(state().one_call);
  *found = {};
  if (owner_of(address, 1) == nullptr) return cudaSuccess;
  found->type = cudaMemoryTypeDevice;
  return give(&found->devicePointer, const_cast<void*>(address));
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t /*stream*/) {
  const auto copy = [=] {
    const Opened target(to, bytes);
    const Opened source(from, bytes);
    std::memcpy(to, from, bytes);
  };
  const auto lock =
      kind == cudaMemcpyHostToDevice ? std::unique_lock(state().one_call) : after_uploads();
  const int direction = 2 * (owner_of(from, bytes) != nullptr) + (owner_of(to, bytes) != nullptr);
  if (kind != cudaMemcpyDefault && kind != direction) return cudaErrorInvalidValue;
  if (kind == cudaMemcpyHostToDevice) {
    state().uploads.emplace_back(copy);
  } else {
    copy();
  }
  return cudaSuccess;
}
cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t /*stream*/) {
  const auto lock = after_uploads();
  const Opened target(to, bytes);
  if (!target.is_device()) return cudaErrorInvalidValue;
  std::memset(to, value, bytes);
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  return give(stream, nullptr);
}
cudaError_t cudaStreamDestroy(cudaStream_t /*stream*/) { return cudaSuccess; }
cudaError_t cudaStreamQuery(cudaStream_t /*stream*/) { return await_stream(); }
cudaError_t cudaStreamSynchronize(cudaStream_t /*stream*/) { return await_stream(); }
cudaError_t cudaStreamIsCapturing(cudaStream_t /*stream*/, cudaStreamCaptureStatus* status) {
  return give(status, cudaStreamCaptureStatusNone);
}

cudaError_t cudaLaunchCooperativeKernel(const void* kernel, dim3 blocks, dim3 threads,
                                        void** arguments, size_t bytes, cudaStream_t /*stream*/) {
  return launch(kernel, {blocks.x, threads.x, bytes}, *static_cast<ListLaunch*>(arguments[0]));
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
