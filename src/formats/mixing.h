#pragma once

#include <span>

namespace tw::formats {

/// Multiplies each run of kMixedRun values by the Hadamard matrix, and by `factor`. Doing it twice
/// multiplies them by kMixedRun * factor^2.
void mix(std::span<float> values, float factor);

}  // namespace tw::formats
