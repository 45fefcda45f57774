#pragma once

#include <cstddef>

#include "runtime/cpu/machine.h"

/// Constants that trade one cost for another. None of them affects a result.
namespace tw::runtime::tuning {

/// How long a thread polls, at a gate or for work, before it sleeps. Lower, and short gaps pay for
/// a wake-up; higher, and an idle runtime burns a core for longer.
inline constexpr Nanoseconds kPollingTime = 100'000;
/// The same before it yields, when there are more threads than cores.
inline constexpr Nanoseconds kPollingTimeWhenCrowded = 4'000;

/// A kernel shorter than this, one clock reading included, costs more to move to another core than
/// to run. Higher, and useful parallelism is lost; lower, and cores fight over trifles.
inline constexpr Nanoseconds kTinyKernel = 150;
/// Tiny kernels in a row that make a helper stand back.
inline constexpr int kTinyKernelsToStandBack = 8;
/// Tasks between two timed ones, while kernels are not tiny.
inline constexpr int kTasksBetweenSamples = 32;
/// A helper stands back while the others submit or start a task at least this often.
inline constexpr Nanoseconds kBriskPace = 200;
/// How often it checks that. Lower takes lines from busy cores; higher delays help for a long task.
inline constexpr Nanoseconds kPaceWindow = 8'000;
/// Runs of tiny kernels that it then puts up with, if the others were slow and left work.
inline constexpr int kRunsAfterStandingBack = 8;

/// A task with more producers is never gated, since each one has to be looked at.
inline constexpr std::size_t kMostProducersToGate = 32;
/// Consumers of a running task that a dedicated dispatcher tries to stage.
inline constexpr int kConsumersToTry = 8;

}  // namespace tw::runtime::tuning
