#include "generate/sampling.h"

#include <algorithm>
#include <cmath>

#include "support/error.h"
#include "support/random.h"
#include "targets/cpu/kernels/reading.h"

namespace tw::generate {
namespace {

struct Candidate {
  std::int64_t token;
  double weight;
};

bool is_likelier(const Candidate& a, const Candidate& b) {
  return a.weight != b.weight ? a.weight > b.weight : a.token < b.token;
}

double total_of(std::span<const Candidate> candidates) {
  double total = 0;
  for (const Candidate& each : candidates) total += each.weight;
  return total;
}

/// The fewest that have this share of the weight. They are few, so it sorts a little at a time.
void keep_likeliest(std::vector<Candidate>& candidates, double share) {
  double missing = share * total_of(candidates);
  auto end = candidates.begin();
  for (auto sorted = end; missing > 0 && end != candidates.end(); missing -= (end++)->weight) {
    if (end != sorted) continue;
    sorted += std::min(candidates.end() - end, 4 * (end - candidates.begin()) + 64);
    std::partial_sort(end, sorted, candidates.end(), is_likelier);
  }
  candidates.erase(end, candidates.end());
}

}  // namespace

void validate(const GenerateOptions& options) {
  require(options.max_new_tokens >= 0, "max_new_tokens is {}, but cannot be negative",
          options.max_new_tokens);
  const double temperature = options.temperature.value_or(1);
  require(temperature >= 0 && std::isfinite(temperature),
          "the temperature is {}, but must be 0 or more", temperature);
  require(options.top_k.value_or(1) >= 1, "top_k is {}, but must be at least 1",
          options.top_k.value_or(1));
  const double share = options.top_p.value_or(1);
  require(share > 0 && share <= 1, "top_p is {}, but must be above 0 and at most 1", share);
}

bool is_greedy(const GenerateOptions& options) {
  return options.temperature.value_or(options.top_k || options.top_p ? 1 : 0) == 0;
}

void require_finite(bool are_finite, std::int64_t position) {
  require(are_finite, "the logits for position {} are not finite; the weights may be damaged",
          position);
}

std::int64_t choose_token(std::span<const float> logits, const GenerateOptions& options,
                          std::size_t prompt, std::int64_t position) {
  const std::optional<std::int64_t> best = kernels::place_of_largest(logits);
  require_finite(best && std::isfinite(logits[*best]), position);
  if (is_greedy(options)) return *best;
  const double temperature = options.temperature.value_or(1);

  std::vector<Candidate> candidates;
  for (std::int64_t token = 0; token < std::ssize(logits); ++token) {
    const double exponent = (double{logits[token]} - logits[*best]) / temperature;
    // All that is less likely adds up to less than a draw can tell.
    if (exponent > -50) candidates.push_back({token, std::exp(exponent)});
  }
  if (options.top_k && *options.top_k < std::ssize(candidates)) {
    std::ranges::partial_sort(candidates, candidates.begin() + *options.top_k, is_likelier);
    candidates.resize(*options.top_k);
  }
  if (options.top_p.value_or(1) < 1) keep_likeliest(candidates, *options.top_p);

  const std::uint64_t draw = Rng(Rng(Rng(options.seed).next() + prompt).next() + position).next();
  double rest = static_cast<double>(draw >> 11) * 0x1p-53 * total_of(candidates);
  for (const Candidate& each : candidates) {
    rest -= each.weight;
    if (rest < 0) return each.token;
  }
  return *best;
}

}  // namespace tw::generate
