#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "driver/core/resident.h"

namespace tw::api {

/// Admits one thread at a time to a model, in the order in which they came. In the child of a fork
/// the model gets new threads, but if the fork came during a turn, its state is halfway and no
/// thread is admitted.
class Turnstile {
 public:
  explicit Turnstile(std::unique_ptr<driver::Resident> model);
  Turnstile(const Turnstile&) = delete;
  Turnstile& operator=(const Turnstile&) = delete;
  ~Turnstile();

  /// The use of the model, for as long as this lives.
  class Turn {
   public:
    Turn(Turnstile& turnstile, const driver::Poll& poll);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

    template <class Model>
    Model& get() const {
      return static_cast<Model&>(*turnstile_.model_);
    }

   private:
    Turnstile& turnstile_;
  };

  /// Makes it safe to fork after the calling thread has used OpenMP. Call it before that.
  static void watch_for_forks();

 private:
  static void before_fork();
  static void after_fork_in_parent();
  static void after_fork_in_child();
  void leave_queue();

  std::unique_ptr<driver::Resident> model_;
  std::mutex mutex_;
  std::vector<std::thread::id> queue_;  // Under `mutex_`. The first has the turn.
  std::condition_variable queue_moved_;
  // Set only in a child, before it has a second thread.
  bool orphaned_ = false;
  bool lacks_threads_ = false;  // Cleared during a turn.
};

}  // namespace tw::api
