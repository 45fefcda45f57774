#pragma once

#include "driver/core/check.h"
#include "generate/scheduler.h"

namespace tw::generate {

/// Makes both continue the prompts with the given tokens, and compares the logits that each of
/// those was chosen from.
driver::CheckResult check_continuations(Scheduler& target, Scheduler& reference,
                                        const std::vector<Tokens>& prompts,
                                        const std::vector<Tokens>& continuations,
                                        double min_cosine);

}  // namespace tw::generate
