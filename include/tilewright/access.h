#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

#ifdef __CUDACC__
#define TW_HOST_DEVICE __host__ __device__
#else
#define TW_HOST_DEVICE
#endif

/// How a task declares the memory that it touches.
namespace tw {

/// Tasks are numbered in submission order.
enum class TaskId : std::uint64_t {};

/// A 2-D view whose rows start `stride` elements apart. It covers the rows, not the gaps.
template <class T>
struct View2D {
  T* data = nullptr;
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::size_t stride = 0;

  TW_HOST_DEVICE T& operator()(std::size_t row, std::size_t column) const {
    return data[row * stride + column];
  }
  TW_HOST_DEVICE View2D block(std::size_t row, std::size_t column, std::size_t height,
                              std::size_t width) const {
    return {data + row * stride + column, height, width, stride};
  }
  template <std::same_as<const T> Const>
  TW_HOST_DEVICE operator View2D<Const>() const {
    return {data, rows, columns, stride};
  }
};

template <class T>
View2D(T*, std::size_t, std::size_t, std::size_t) -> View2D<T>;

/// `rows` runs of `row_bytes` bytes that start `pitch` bytes apart. The address is never followed,
/// so it may be a device's.
struct Access {
  std::uintptr_t address = 0;
  std::size_t row_bytes = 0;
  std::size_t rows = 1;
  std::size_t pitch = 0;
  bool writes = false;
};

/// A tensor argument, as made by `in`, `out` and `inout`. The kernel receives `view`.
template <class View, bool kWrites>
struct Operand {
  View view;
};

template <class T, std::size_t kExtent, bool kWrites>
Access access_of(const Operand<std::span<T, kExtent>, kWrites>& operand) {
  return {reinterpret_cast<std::uintptr_t>(operand.view.data()), operand.view.size_bytes(), 1, 0,
          kWrites};
}
template <class T, bool kWrites>
Access access_of(const Operand<View2D<T>, kWrites>& operand) {
  const View2D<T>& view = operand.view;
  return {reinterpret_cast<std::uintptr_t>(view.data), view.columns * sizeof(T), view.rows,
          view.stride * sizeof(T), kWrites};
}

/// The task reads `view`.
template <class T, std::size_t kExtent>
Operand<std::span<const T, kExtent>, false> in(std::span<T, kExtent> view) {
  return {view};
}
template <class T>
Operand<View2D<const T>, false> in(View2D<T> view) {
  return {view};
}

/// The task writes `view`.
template <class T, std::size_t kExtent>
Operand<std::span<T, kExtent>, true> out(std::span<T, kExtent> view) {
  static_assert(!std::is_const_v<T>, "a task cannot write through a const view");
  return {view};
}
template <class T>
Operand<View2D<T>, true> out(View2D<T> view) {
  static_assert(!std::is_const_v<T>, "a task cannot write through a const view");
  return {view};
}

/// The task reads and writes `view`. It is ordered as a write is.
template <class View>
auto inout(View view) -> decltype(tw::out(view)) {
  return tw::out(view);
}

}  // namespace tw
