#pragma once

#include <cstddef>

#include "runtime/cpu/machine.h"

/// Constants that trade one cost for another. None of them affects a result.
namespace tw::runtime::tuning {

/// How long a thread polls, at a gate or for work, before it sleeps. Lower, and short gaps pay for
/// a wake-up; higher, and an idle runtime burns a core for longer.
inline constexpr Nanoseconds kPollingTime = 100'000;
/// The same before it yields, if it has no core of its own.
inline constexpr Nanoseconds kPollingTimeWhenCrowded = 4'000;

/// When a thread leaves short tasks to the others.
struct Restraint {
  /// Shorter kernels, one clock reading included, count as tiny. Higher, and useful parallelism is
  /// lost; lower, and threads fight over trifles.
  Nanoseconds tiny_kernel;
  /// It stands back for as long as the others submit or start a task this often.
  Nanoseconds brisk_pace;
  /// How often it checks that. Lower disturbs them more; higher delays help beside a long task.
  Nanoseconds window;
};
/// A thread with a core of its own costs the others a few cache misses for each task.
inline constexpr Restraint kHelper{.tiny_kernel = 150, .brisk_pace = 300, .window = 8'000};
/// One without costs them context switches, and is of use only beside tasks that block.
inline constexpr Restraint kReserve{
    .tiny_kernel = 25'000, .brisk_pace = 25'000, .window = 1'000'000};

/// While the pace stays brisk, checks grow this many windows apart.
inline constexpr int kMostWindows = 4;
/// Tiny kernels in a row that make a thread stand back.
inline constexpr int kTinyKernelsToStandBack = 8;
/// Tasks between two timed ones, while kernels are not tiny.
inline constexpr int kTasksBetweenSamples = 32;
/// Runs of tiny kernels that it then puts up with, if the others were slow and left work.
inline constexpr int kRunsAfterStandingBack = 8;

/// A helper rests if it got less than this share of a core over a window. Higher, and passing noise
/// idles it; lower, and it misses one busy program, which leaves it a half.
inline constexpr double kLeastShareOfCore = 0.67;
inline constexpr Nanoseconds kContentionWindow = 8'000'000;
inline constexpr Nanoseconds kLongestTurn = kContentionWindow / 4;
/// Each try after a rest can cost a window; a long rest leaves a freed core unused.
inline constexpr Nanoseconds kShortestRest = 16'000'000;
inline constexpr Nanoseconds kLongestRest = 256'000'000;
/// A resting helper comes back if no task was submitted or started for this long.
inline constexpr Nanoseconds kRestCheck = 4'000'000;
/// While it rests, it works and sleeps in turns of this length. Longer, and it is preempted with a
/// task in hand; shorter, and it spends its turn waking up.
inline constexpr Nanoseconds kBurst = 500'000;
/// It gives that up once it has been preempted for this much longer than it has worked.
inline constexpr Nanoseconds kBurstCredit = 4'000'000;

/// Streamed tasks admitted at a time while several threads admit. Higher links more edges that
/// would never have been needed; lower moves the cursor between cores more often.
inline constexpr std::size_t kAdmissionBatch = 16;
/// Consumers whose records a helper fetches before it runs their producer.
inline constexpr int kConsumersToPrefetch = 4;

/// A task with more producers is never gated, since each one has to be looked at.
inline constexpr std::size_t kMostProducersToGate = 32;
/// Consumers of a running task that a dedicated dispatcher tries to stage.
inline constexpr int kConsumersToTry = 8;

}  // namespace tw::runtime::tuning
