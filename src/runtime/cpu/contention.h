#pragma once

#include <algorithm>
#include <cstdint>

#include "runtime/cpu/machine.h"
#include "runtime/cpu/tuning.h"

namespace tw::runtime {

/// Tells a helper when other programs are taking its core. Each time that it is preempted with a
/// task in hand, that task's consumers stall, so the work goes faster without it.
class ContentionGauge {
 public:
  struct Reading {
    Nanoseconds time;
    Nanoseconds processor_time;  // Of this thread.
    std::uint64_t sleeps;        // Of any thread. Without one, none has been stalled for long.
  };

  explicit ContentionGauge(const Reading& first) : last_(first) {}

  /// Time in which the thread did not want its core.
  void excuse(Nanoseconds span) { last_.time += span; }

  /// A thread woken on its waker's core has no core of its own, and the two only take turns. Its
  /// sleep was then the other's turn, as far as a turn goes.
  void note_sleep(Nanoseconds span, bool woke_on_wakers_core) {
    excuse(std::max<Nanoseconds>(0, span - (woke_on_wakers_core ? tuning::kLongestTurn : 0)));
  }

  bool wants_reading(Nanoseconds time) const {
    return time - last_.time >= tuning::kContentionWindow;
  }

  void judge(const Reading& reading) {
    const double share = static_cast<double>(reading.processor_time - last_.processor_time) /
                         static_cast<double>(reading.time - last_.time);
    if (share < tuning::kLeastShareOfCore && reading.sleeps != last_.sleeps) {
      rest_ = std::clamp(4 * rest_, tuning::kShortestRest, tuning::kLongestRest);
      rest_until_ = reading.time + rest_;
    } else {
      rest_ /= 4;
    }
    last_ = reading;
  }

  bool should_rest(Nanoseconds time) const { return time < rest_until_; }

 private:
  Reading last_;
  Nanoseconds rest_ = 0;
  Nanoseconds rest_until_ = 0;
};

}  // namespace tw::runtime
