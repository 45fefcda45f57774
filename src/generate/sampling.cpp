#include "generate/sampling.h"

#include <algorithm>
#include <cmath>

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

bool is_greedy(const GenerateOptions& options) {
  const bool truncates =
      options.top_k.value_or(0) > 0 || options.top_p || options.min_p.value_or(0) > 0;
  return options.temperature.value_or(truncates ? 1 : 0) == 0;
}

std::optional<std::int64_t> likeliest(std::span<const float> logits) {
  const std::optional<std::int64_t> best = kernels::place_of_largest(logits);
  return best && std::isfinite(logits[*best]) ? best : std::nullopt;
}

Draw draw_token(std::span<const float> logits, std::int64_t best, const GenerateOptions& options,
                std::size_t prompt, std::int64_t position) {
  if (is_greedy(options)) return {best, 1};
  const double temperature = options.temperature.value_or(1);

  std::vector<Candidate> candidates;
  for (std::int64_t token = 0; token < std::ssize(logits); ++token) {
    const double exponent = (double{logits[token]} - logits[best]) / temperature;
    // All that is less likely adds up to less than a draw can tell.
    if (exponent > -50) candidates.push_back({token, std::exp(exponent)});
  }
  if (options.top_k.value_or(0) > 0 && *options.top_k < std::ssize(candidates)) {
    std::ranges::partial_sort(candidates, candidates.begin() + *options.top_k, is_likelier);
    candidates.resize(*options.top_k);
  }
  if (options.top_p.value_or(1) < 1) keep_likeliest(candidates, *options.top_p);
  if (const auto least = options.min_p)  // The likeliest has a weight of 1.
    std::erase_if(candidates, [&](const Candidate& each) { return each.weight < *least; });

  const std::uint64_t draw = Rng(Rng(Rng(options.seed).next() + prompt).next() + position).next();
  const double total = total_of(candidates);
  double rest = static_cast<double>(draw >> 11) * 0x1p-53 * total;
  for (const Candidate& each : candidates) {
    rest -= each.weight;
    if (rest < 0) return {each.token, each.weight / total};
  }
  return {best, 1 / total};
}

TokenLogprobs logprobs_of(std::span<const float> logits, std::int64_t best, std::int64_t token,
                          std::int64_t count) {
  const double log_total =
      logits[best] + std::log(kernels::sum_of_exponentials(logits, logits[best]));
  TokenLogprobs found{logits[token] - log_total, {}};
  if (count == 0) return found;
  std::vector<Candidate> all;
  all.reserve(logits.size());
  for (const float logit : logits) all.push_back({std::ssize(all), logit});
  const auto top = std::span(all).first(std::min(count, std::ssize(all)));
  std::ranges::partial_sort(all, all.begin() + std::ssize(top), is_likelier);
  for (const Candidate& each : top) found.top.emplace_back(each.token, each.weight - log_total);
  return found;
}

}  // namespace tw::generate
