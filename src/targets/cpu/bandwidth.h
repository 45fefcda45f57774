#pragma once

#include "targets/cpu/weights.h"

namespace tw::cpu {

/// Bytes a second in one pass, in which the threads read all the weights as the products do, but
/// compute nothing and wait for nothing. So caches help it as much as they help a step.
double reading_speed(std::span<const Weights::Shared> weights, Runtime& runtime);

}  // namespace tw::cpu
