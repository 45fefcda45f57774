#pragma once

#include <ucontext.h>

#include <functional>
#include <memory>
#include <random>
#include <vector>

namespace tw::cuda::test {

/// Interleaves functions on one thread, in an order that a seed decides.
class Fibers {
 public:
  void add(std::function<void()> body) {
    Fiber& fiber = *fibers_.emplace_back(std::make_unique<Fiber>());
    fiber.body = std::move(body);
    getcontext(&fiber.context);
    fiber.context.uc_stack.ss_sp = fiber.stack.data();
    fiber.context.uc_stack.ss_size = fiber.stack.size();
    fiber.context.uc_link = &scheduler_;
    makecontext(&fiber.context, enter, 0);
  }

  /// Returns false if they have not all ended within `most_steps`. Each fiber has a speed that
  /// changes now and then, so that some are overtaken by far.
  bool run(std::mt19937& random, std::size_t most_steps) {
    running_ = this;
    for (steps_ = 0; !fibers_.empty() && steps_ < most_steps;) {
      const std::size_t index = random() % fibers_.size();
      current_ = fibers_[index].get();
      if (random() % 64 == 0) current_->slowness = 1U << random() % 3 * 3;
      if (random() % current_->slowness != 0) continue;
      ++steps_;
      swapcontext(&scheduler_, &current_->context);
      if (current_->ended) fibers_.erase(fibers_.begin() + index);
    }
    running_ = nullptr;
    return fibers_.empty();
  }

  static void yield() { swapcontext(&running_->current_->context, &running_->scheduler_); }
  static std::size_t steps() { return running_->steps_; }

 private:
  struct Fiber {
    std::function<void()> body;
    std::vector<char> stack = std::vector<char>(1 << 16);
    ucontext_t context{};
    unsigned slowness = 1;
    bool ended = false;
  };

  static void enter() {
    Fiber& fiber = *running_->current_;
    fiber.body();
    fiber.ended = true;
  }

  static inline Fibers* running_ = nullptr;
  std::vector<std::unique_ptr<Fiber>> fibers_;
  Fiber* current_ = nullptr;
  ucontext_t scheduler_{};
  std::size_t steps_ = 0;
};

}  // namespace tw::cuda::test
