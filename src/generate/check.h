#pragma once

#include "driver/core/check.h"
#include "generate/batch.h"

namespace tw::generate {

/// Feeds both the prompts, and then the new tokens step by step as a batch, and compares the logits
/// that each new token was chosen from. It leaves their caches as empty as it needs them.
driver::CheckResult compare_logits(Stepper& target, Stepper& reference,
                                   const std::vector<Tokens>& prompts,
                                   const std::vector<Tokens>& continuations, const Limits& limits,
                                   double min_cosine);

}  // namespace tw::generate
