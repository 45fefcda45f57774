#pragma once

#include <Python.h>
#include <unistd.h>

#include <chrono>

namespace tw::python {

/// Lets other Python threads run for a scope.
class ReleasedGil {
 public:
  ReleasedGil() : thread_(PyEval_SaveThread()) {}
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
  ~ReleasedGil() { take_back(); }

  /// Runs Python's signal handlers now and then. If one raises, as Ctrl-C's does, this gives true
  /// and leaves the exception set.
  bool interrupted() {
    const auto now = std::chrono::steady_clock::now();
    if (now < next_check_) return false;
    next_check_ = now + kCheckInterval;
    if (gettid() != getpid()) return false;  // Only the main thread has handlers to run.
    take_back();
    const bool raised = PyErr_CheckSignals() != 0;
    thread_ = PyEval_SaveThread();
    return raised;
  }

 private:
  /// Taking the GIL from a busy thread costs 5 ms, so a short run should never try.
  static constexpr std::chrono::milliseconds kCheckInterval{50};

  void take_back() {
    try {
      PyEval_RestoreThread(thread_);
    } catch (...) {
      // Before 3.14, an interpreter that is exiting ends a daemon thread by unwinding it, which in
      // a destructor would abort the process. Later ones park the thread, as this does.
      for (;;) pause();
    }
  }

  PyThreadState* thread_;
  std::chrono::steady_clock::time_point next_check_ =
      std::chrono::steady_clock::now() + kCheckInterval;
};

}  // namespace tw::python
