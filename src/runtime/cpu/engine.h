#pragma once

#include <atomic>

#include "runtime/cpu/orchestrator.h"
#include "runtime/cpu/thread_pool.h"

namespace tw::runtime {

/// The parts of a Runtime, put together.
class Engine {
 public:
  /// Sole use of the orchestrator, for one call.
  class Turn {
   public:
    explicit Turn(Engine& engine) : engine_(engine) {
      // A task on the caller's own thread finds the turn taken.
      if (engine.pool_.owns_this_thread() || engine.in_use_.load(std::memory_order_relaxed))
        refuse();
      engine.in_use_.store(true, std::memory_order_relaxed);
    }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() { engine_.in_use_.store(false, std::memory_order_relaxed); }

    Orchestrator* operator->() const { return &engine_.orchestrator_; }

   private:
    [[noreturn]] static void refuse();
    Engine& engine_;
  };

  /// Throws RuntimeError for an option out of range.
  explicit Engine(const RuntimeOptions& options);
  ~Engine() { orchestrator_.drain(); }

  Turn turn() { return Turn(*this); }
  int workers() const { return options_.workers; }
  void reserve(std::size_t tasks) { scheduler_->reserve(tasks); }
  /// Takes no turn, since a destructor calls it and cannot be refused.
  void close_scope(Lease& lease) const { orchestrator_.close_scope(lease); }

 private:
  const RuntimeOptions options_;
  const std::unique_ptr<Scheduler> scheduler_;
  ThreadPool pool_;
  // Written by whoever has the turn. The flag is no lock: it only catches most misuse.
  alignas(kCacheLine) std::atomic<bool> in_use_{false};
  Orchestrator orchestrator_;
};

}  // namespace tw::runtime
