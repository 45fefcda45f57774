#include "runtime/cpu/engine.h"

#include <string>

#include "runtime/cpu/affinity.h"

namespace tw::runtime {
namespace {

constexpr int kMostWorkers = 1024;
constexpr std::size_t kMostTaskSlots = std::size_t{1} << 22;

template <class Number>
void check_range(const char* name, Number value, Number low, Number high) {
  if (value >= low && value <= high) return;
  throw RuntimeError(std::string("RuntimeOptions::") + name + " is " + std::to_string(value) +
                     ", but must be from " + std::to_string(low) + " to " + std::to_string(high));
}

RuntimeOptions resolve(RuntimeOptions options) {
  check_range("workers", options.workers, 0, kMostWorkers);
  check_range("task_slots", options.task_slots, std::size_t{1}, kMostTaskSlots);
  if (options.workers == 0) {
    const int reserved = options.dispatcher == Dispatcher::kDedicated ? 1 : 0;
    options.workers = std::clamp(usable_physical_cores() - reserved, 1, kMostWorkers);
  }
  return options;
}

}  // namespace

Engine::Engine(const RuntimeOptions& options)
    : options_(resolve(options)),
      scheduler_(Scheduler::create(options_, usable_cores())),
      pool_(*scheduler_),
      orchestrator_(*scheduler_, options_.temporary_bytes,
                    [this](Goal goal) { pool_.work_until(goal); }) {}

void Engine::Turn::refuse() {
  throw RuntimeError(
      "a Runtime cannot be called from inside one of its own tasks, or from two threads at once");
}

}  // namespace tw::runtime
