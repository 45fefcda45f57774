#pragma once

#include <cuda_runtime_api.h>
#include <tilewright/runtime_error.h>

#include <memory>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

namespace tw::cuda {

/// Throws RuntimeError, saying what was being done, unless `status` is cudaSuccess.
void check(cudaError_t status, std::string_view doing);

/// Throws RuntimeError, saying why, unless the current device can run the task runtime.
void require_device();

namespace detail {
struct FreeOnDevice {
  void operator()(void* memory) const;
};
void* allocate_on_device(std::size_t count, std::size_t element_bytes);
/// Returns when the bytes have arrived, so that any stream may use them.
void copy_and_wait(void* to, const void* from, std::size_t bytes);
}  // namespace detail

/// Owns an array in device memory. Tasks accept memory from any other CUDA allocator as well.
template <class T>
class Array {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  /// Uninitialised.
  explicit Array(std::size_t size)
      : data_(static_cast<T*>(detail::allocate_on_device(size, sizeof(T)))), size_(size) {}
  explicit Array(const std::vector<T>& values) : Array(values.size()) { assign(values); }

  T* data() const { return data_.get(); }
  std::size_t size() const { return data_ ? size_ : 0; }
  /// For `in`, `out` and `inout`. The host must not read through it.
  std::span<T> span() const { return {data(), size()}; }

  void assign(const std::vector<T>& values) {
    if (values.size() != size()) throw RuntimeError("assign needs one value for each element");
    detail::copy_and_wait(data(), values.data(), size() * sizeof(T));
  }
  std::vector<T> to_host() const {
    std::vector<T> values(size());
    detail::copy_and_wait(values.data(), data(), size() * sizeof(T));
    return values;
  }

 private:
  std::unique_ptr<T, detail::FreeOnDevice> data_;
  std::size_t size_;
};

}  // namespace tw::cuda
