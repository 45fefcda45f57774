#pragma once

#include <tilewright/access.h>
#include <tilewright/cuda/detail/launch.h>

#include <algorithm>
#include <cuda/std/span>
#include <utility>

namespace tw::cuda {
/// What a kernel receives for `in`, `out` or `inout` of a std::span.
template <class T>
using Span = ::cuda::std::span<T>;
}  // namespace tw::cuda

/// How a kernel's arguments are laid out as `args[]`, and how the kernel is called on them.
namespace tw::cuda::detail {

template <std::size_t kIndex, class T>
struct Field {
  T value;
};

/// Tensors are in global memory, which lets the compiler use global loads, not generic ones.
template <class T>
__device__ T loaded(const T& scalar) {
  return scalar;
}
template <class T, std::size_t kExtent>
__device__ ::cuda::std::span<T, kExtent> loaded(::cuda::std::span<T, kExtent> view) {
  __builtin_assume(__isGlobal(view.data()));
  return view;
}
template <class T>
__device__ View2D<T> loaded(View2D<T> view) {
  __builtin_assume(__isGlobal(view.data));
  return view;
}

template <class Indices, class... Parameters>
struct Fields;

template <std::size_t... kIndex, class... Parameters>
struct alignas(kCopyBytes) Fields<std::index_sequence<kIndex...>, Parameters...>
    : Field<kIndex, Parameters>... {
  static_assert((std::is_trivially_copyable_v<Parameters> && ...),
                "a kernel's parameters must be trivially copyable");
  static constexpr std::size_t kCount = sizeof...(Parameters);

  explicit Fields(Parameters... values) : Field<kIndex, Parameters>{values}... {}

  template <class Kernel, class... Leading>
  __device__ void run(Leading&... leading) const {
    Kernel::run(leading..., loaded(Field<kIndex, Parameters>::value)...);
  }
  template <class Kernel>
  __device__ void prefetch() const {
    Kernel::prefetch(loaded(Field<kIndex, Parameters>::value)...);
  }
};

template <class... Parameters>
Fields<std::index_sequence_for<Parameters...>, std::remove_cvref_t<Parameters>...> fields_of(
    void (*)(Parameters...));

template <class Kernel>
using Arguments = decltype(fields_of(&Kernel::run));

template <class Kernel>
concept Prefetches = requires {
  &Kernel::prefetch;
};

template <class Kernel, class... Kernels>
constexpr std::uint32_t index_among() {
  static_assert((std::is_same_v<Kernel, Kernels> || ...),
                "list the kernel among the runtime's template arguments");
  std::uint32_t index = 0;
  static_cast<void>(((std::is_same_v<Kernel, Kernels> || (++index, false)) || ...));
  return index;
}

/// The kernels of one runtime. A task names its kernel by index, and every call is inlined.
template <class... Kernels>
struct KernelTable {
  static_assert(sizeof...(Kernels) > 0, "a runtime needs a kernel");
  static constexpr std::uint32_t kArgumentBytes = std::max({sizeof(Arguments<Kernels>)...});
  static_assert(kArgumentBytes <= kMostArgumentBytes,
                "a kernel's parameters may take 512 bytes at most");

  static __device__ __forceinline__ void run(std::uint32_t kernel, const void* args) {
    std::uint32_t index = 0;
    static_cast<void>(((kernel == index++ && (run_one<Kernels>(args), true)) || ...));
  }
  static __device__ __forceinline__ bool prefetches(std::uint32_t kernel) {
    std::uint32_t index = 0;
    return ((kernel == index++ && Prefetches<Kernels>) || ...);
  }
  static __device__ __forceinline__ void prefetch(std::uint32_t kernel, const void* args) {
    std::uint32_t index = 0;
    static_cast<void>(((kernel == index++ && (prefetch_one<Kernels>(args), true)) || ...));
  }

 private:
  template <class Kernel>
  static __device__ __forceinline__ void run_one(const void* args) {
    static_cast<const Arguments<Kernel>*>(args)->template run<Kernel>();
  }
  template <class Kernel>
  static __device__ __forceinline__ void prefetch_one(const void* args) {
    if constexpr (Prefetches<Kernel>) {
      static_cast<const Arguments<Kernel>*>(args)->template prefetch<Kernel>();
    }
  }
};

}  // namespace tw::cuda::detail
