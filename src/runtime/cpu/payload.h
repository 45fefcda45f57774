#pragma once

#include <tilewright/fill_policy.h>

#include <array>
#include <atomic>

#include "runtime/cpu/task.h"

/// What passes between a dispatcher and a worker for one block of one task.
namespace tw::runtime {

/// What the dispatcher remembers until the worker reports.
struct Assignment {
  Task* task = nullptr;
  std::uint32_t block = 0;
  bool gated = false;
  Nanoseconds dispatched = 0;
};

/// The dispatcher writes it, and then the worker owns it until it reports.
struct alignas(kCacheLine) Payload {
  std::atomic<std::uint32_t> sequence{0};  // Publishes the rest to a worker on another thread.
  bool gate_flag = false;                  // Only FillPolicy::kWorker needs it.
  std::uint16_t prefetch_step = 0;
  Block block{};
  detail::Invoke kernel = nullptr;  // Null for a cancelled task.
  const Task* source = nullptr;     // Null means ready, with `args` filled.
  std::array<Word, detail::kMostWords> args{};

  void write(const Task& task, std::uint32_t index, bool gated, FillPolicy policy) {
    const bool left_to_worker = worker_fills(policy, gated);
    // Arguments go first: a worker polls the first line, and takes it back after each write.
    if (!left_to_worker) copy_words(task.args, task.kernel->words, args.data());
    gate_flag = gated;
    prefetch_step = 0;
    block = {index, task.blocks};
    kernel = task.kernel_unless_cancelled();
    source = left_to_worker || gated ? &task : nullptr;
  }

  bool is_gated(FillPolicy policy) const {
    return policy == FillPolicy::kWorker ? gate_flag : source != nullptr;
  }

  /// One more step of the kernel's prefetching, if it has any left. Only for a gated task.
  void prefetch() {
    constexpr std::uint16_t kDone = UINT16_MAX;
    const auto step = source->kernel->prefetch;
    if (step == nullptr || prefetch_step == kDone) return;
    prefetch_step = step(args.data(), {prefetch_step}) ? prefetch_step + 1 : kDone;
  }

  /// The worker's share of the setup.
  void fill(FillPolicy policy) {
    if (source == nullptr || policy == FillPolicy::kDispatcher) return;
    copy_words(source->args, source->kernel->words, args.data());
  }
};

enum class Outcome : std::uint8_t { kDone, kThrew, kCancelled, kWithdrawn };

/// What the worker answers. The times are set only where something asks for them.
struct Report {
  Outcome outcome = Outcome::kDone;
  Nanoseconds received = 0;
  Nanoseconds started = 0;
  Nanoseconds finished = 0;
};

}  // namespace tw::runtime
