#pragma once

#include <tilewright/cuda/detail/list_launch.h>

#include "runtime/cuda/recording.h"

/// The host's planning for a ListRuntime: dealing tasks to workers, and wiring their gates.
namespace tw::cuda::detail {

/// What a ListRuntime knows of a task beside its name, its kernel and its producers.
struct ListedTask {
  std::vector<std::byte> arguments = {};
  std::vector<StagedLoad> loads = {};
  std::int64_t cost_ns = 0;
  LiveIf live = {};
  bool may_skip_gate = false;
};

/// Indices of tasks, ascending.
using Tasks = std::vector<std::uint32_t>;

/// Gives each task, in the order of submission, to the worker that could start it first. Joins go
/// to none, and no list is empty.
std::vector<Tasks> deal_into_lists(const Recording& recording, std::span<const ListedTask> listed,
                                   std::uint32_t workers);

/// Which task waits at which gate, and which tasks ring it. The vectors are indexed by task.
struct Wiring {
  struct Wait {
    std::uint32_t gate = 0;
    std::uint32_t producers = 0;  // None: the task is not gated.
  };

  std::uint32_t gates = kFirstTaskGate;
  std::vector<Wait> waits;
  std::vector<std::vector<std::uint32_t>> doorbells;
};

/// Tasks that wait for the same producers share a gate, so each of those rings once for them all.
/// No gate stands for an edge that the lists and the other gates imply.
Wiring wire_lists(const Recording& recording, std::span<const ListedTask> listed,
                  const std::vector<Tasks>& lists);

}  // namespace tw::cuda::detail
