#pragma once

#include <tilewright/access.h>
#include <tilewright/task_options.h>

#include <tilewright/cuda/detail/kernels.cuh>
#include <tuple>
#include <vector>

namespace tw::cuda::detail {

template <class T>
inline constexpr bool kIsView = false;
template <class T, std::size_t kExtent>
inline constexpr bool kIsView<std::span<T, kExtent>> = true;
template <class T, std::size_t kExtent>
inline constexpr bool kIsView<::cuda::std::span<T, kExtent>> = true;
template <class T>
inline constexpr bool kIsView<View2D<T>> = true;

/// Sorts the arguments of `submit` into the kernel's `args[]` and what the task depends on.
template <class Kernel>
class PackedTask {
 public:
  template <class... Args>
  explicit PackedTask(const Args&... args) : arguments_(pack(std::tuple_cat(take(args)...))) {}

  std::span<const std::byte> bytes() const { return std::as_bytes(std::span(&arguments_, 1)); }

  std::vector<Access> accesses;
  std::vector<TaskId> after;

 private:
  template <class... Values>
  static Arguments<Kernel> pack(const std::tuple<Values...>& values) {
    static_assert(sizeof...(Values) == Arguments<Kernel>::kCount,
                  "submit needs one argument for each parameter of the kernel's run");
    return std::make_from_tuple<Arguments<Kernel>>(values);
  }

  template <class T>
  std::tuple<T> take(const T& scalar) {
    static_assert(!kIsView<T>, "pass a view through tw::in, tw::out or tw::inout");
    static_assert(!std::is_same_v<T, tw::detail::Blocks>,
                  "a CUDA task is one thread block: submit a task for each tile");
    return {scalar};
  }
  template <class T, std::size_t kExtent, bool kWrites>
  std::tuple<::cuda::std::span<T>> take(const Operand<std::span<T, kExtent>, kWrites>& operand) {
    accesses.push_back(access_of(operand));
    return {::cuda::std::span<T>(operand.view.data(), operand.view.size())};
  }
  template <class T, bool kWrites>
  std::tuple<View2D<T>> take(const Operand<View2D<T>, kWrites>& operand) {
    accesses.push_back(access_of(operand));
    return {operand.view};
  }
  template <class Ids>
  std::tuple<> take(const tw::detail::After<Ids>& earlier) {
    for (const TaskId task : earlier.tasks) after.push_back(task);
    return {};
  }

  Arguments<Kernel> arguments_;
};

}  // namespace tw::cuda::detail
