#pragma once

#include "generate/language_model.h"

/// Calls that add requests, and run steps until those have ended.
namespace tw::generate {

/// Calls `work` with the sole use of the model. Other callers may have it between two such turns,
/// so their requests share the steps.
using InTurn = std::function<void(const std::function<void(LanguageModel&)>& work)>;

/// Throws the first error of any prompt, and cancels the others.
Generation generate(const InTurn& in_turn, const std::vector<Tokens>& prompts,
                    const GenerateOptions& options, const Poll& poll);

/// [tokens, vocabulary]
Tensor logits(const InTurn& in_turn, const Tokens& tokens, const Poll& poll);

/// Runs steps until the request has news, which it takes.
Update next_update(const InTurn& in_turn, Request& request, Tally& tally, const Poll& poll);

}  // namespace tw::generate
