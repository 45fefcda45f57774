#pragma once

#include <tilewright/runtime.h>

#include "targets/cpu/bound_program.h"

namespace tw::cpu {

/// Each task's time alone on this thread, so that threads that share a core do not bend it. It
/// leaves a decoder's cache as it is: appending counts as no time.
std::vector<double> time_tasks(BoundProgram& program, std::span<const Tensor> inputs,
                               const RunParameters& parameters);

/// The time from a task's end to the start of one that waited for it on another core.
double measure_dispatch(Runtime& runtime);

}  // namespace tw::cpu
