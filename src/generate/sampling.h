#pragma once

#include <tilewright/generator.h>

namespace tw::generate {

/// Throws Error for an option that is out of range.
void validate(const GenerateOptions& options);

/// Applies the temperature, top-k and top-p in that order, and draws. Of equal logits the first
/// comes first. Throws Error if the logits have NaN or no finite maximum.
std::int64_t choose_token(std::span<const float> logits, const GenerateOptions& options,
                          std::size_t prompt, std::int64_t position);

/// Whether that is always the likeliest.
bool is_greedy(const GenerateOptions& options);

/// Throws Error unless the logits for the position are.
void require_finite(bool are_finite, std::int64_t position);

}  // namespace tw::generate
