#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <thread>

#include "driver/core/resident.h"

namespace tw::api {

/// Admits one call at a time to a model. In the child of a fork the model gets new threads, but
/// if the fork came during a call, its state is halfway and no call is admitted.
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
  static void after_fork_in_child();

  std::unique_ptr<driver::Resident> model_;
  std::timed_mutex mutex_;
  /// Written under `mutex_`. A thread compares it only with its own id, so relaxed order will do.
  std::atomic<std::thread::id> holder_;
  // Set only in a child, before it has a second thread.
  bool orphaned_ = false;
  bool lacks_threads_ = false;  // Cleared under `mutex_`.
};

}  // namespace tw::api
