#pragma once

#include <tilewright/generator.h>

/// From a row of logits to a token.
namespace tw::generate {

/// Whether each token is the likeliest.
bool is_greedy(const GenerateOptions& options);

/// The first of the largest logits. Nothing if any is NaN, or if the largest is not finite.
std::optional<std::int64_t> likeliest(std::span<const float> logits);

struct Draw {
  std::int64_t token;
  double probability;  // That it had of being drawn.
};
/// Applies the temperature, top-k, top-p and min-p in that order, and draws. The random number
/// follows from the seed, the prompt's index and the position. `best` is the likeliest token.
Draw draw_token(std::span<const float> logits, std::int64_t best, const GenerateOptions& options,
                std::size_t prompt, std::int64_t position);

/// Those of `token`, and of the `count` likeliest tokens.
TokenLogprobs logprobs_of(std::span<const float> logits, std::int64_t best, std::int64_t token,
                          std::int64_t count);

}  // namespace tw::generate
