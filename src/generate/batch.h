#pragma once

#include "generate/stepper.h"

namespace tw::generate {

/// That run at a time. More take the cache's memory, and are no faster.
inline constexpr int kMostSequences = 64;

struct Limits {
  std::int64_t rows;          // Of a step.
  std::int64_t cache_tokens;  // Zero is no limit.
};

/// A sequence whose cache outlives its call, since a chat's next turn starts with it.
struct Remembered {
  int sequence = 0;
  Tokens tokens;
};

/// Continues the prompts, which have been validated. As many run at a time as the cache has room
/// for, and one that ends makes room for the next. If it throws, it leaves the cache empty.
Generation run_batch(Stepper& stepper, const std::vector<Tokens>& prompts,
                     const GenerateOptions& options, const Limits& limits, Remembered& remembered,
                     const Poll& poll);

}  // namespace tw::generate
