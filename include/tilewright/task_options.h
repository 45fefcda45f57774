#pragma once

#include <tilewright/access.h>

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>

/// Arguments of `Runtime::submit` that are neither tensors nor scalars.
namespace tw {

/// Which of a task's blocks a call of its kernel is to do.
struct Block {
  std::uint32_t index;
  std::uint32_t count;
};

/// A kernel object may have a member `bool prefetch(PrefetchStep) const noexcept`. A worker that
/// waits at the task's gate calls it between polls, with steps from 0 on, until it returns false.
/// The producers still run then, so it must not read what they write.
struct PrefetchStep {
  std::uint32_t index;
};

namespace detail {
struct Blocks {
  std::size_t count;
};
template <class Ids>
struct After {
  Ids tasks;
};
}  // namespace detail

/// Calls the kernel `count` times, on any cores, with a Block in this argument's place. The task
/// ends when all have returned.
inline detail::Blocks blocks(std::size_t count) { return {count}; }

/// Orders the task after others, whatever memory they touch. The kernel gets no argument for it.
template <std::same_as<TaskId>... Ids>
detail::After<std::array<TaskId, sizeof...(Ids)>> after(Ids... tasks) {
  return {{tasks...}};
}
inline detail::After<std::span<const TaskId>> after(std::span<const TaskId> tasks) {
  return {tasks};
}

}  // namespace tw
