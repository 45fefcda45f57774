#include "generate/hit_rates.h"

#include <algorithm>

namespace tw::generate {
namespace {

/// An assumed rate counts as so many guesses.
constexpr double kWeightOfAssumed = 6;
/// About so many of the latest guesses count. Fewer would be noisy, and more slow to follow a text.
constexpr double kGuessesRemembered = 50;

struct Band {
  double from;
  double assumed;  // The rate that it starts with.
};
/// By the number of tokens that matched. Assumed.
constexpr std::array kLookupBands{Band{1, 0.15}, Band{2, 0.3}, Band{3, 0.45},  Band{4, 0.55},
                                  Band{6, 0.7},  Band{9, 0.8}, Band{14, 0.88}, Band{24, 0.95}};
/// By the draft model's own probability. Measured for SmolLM2-135M beside SmolLM2-1.7B.
constexpr std::array kModelBands{Band{0, 0.2},     Band{0.2, 0.35},  Band{0.35, 0.46},
                                 Band{0.5, 0.6},   Band{0.65, 0.78}, Band{0.8, 0.87},
                                 Band{0.92, 0.95}, Band{0.98, 0.98}};

int band_of(std::span<const Band> bands, double value) {
  return static_cast<int>(std::ranges::upper_bound(bands, value, {}, &Band::from) - bands.begin()) -
         1;
}

}  // namespace

double with_odds_times(double factor, double chance) {
  return factor * chance / (factor * chance + 1 - chance);
}

double HitRate::chance() const {
  return (hits_ + kWeightOfAssumed * assumed_) / (tries_ + kWeightOfAssumed);
}

void HitRate::note(bool is_hit) {
  constexpr double kKept = 1 - 1 / kGuessesRemembered;
  hits_ = hits_ * kKept + (is_hit ? 1 : 0);
  tries_ = tries_ * kKept + 1;
}

HitRate& HitRates::of_lookup(const TextIndex::Continuation& found, bool is_own_text,
                             bool is_greedy) {
  const int band = band_of(kLookupBands, static_cast<double>(found.matched));
  const double assumed = with_odds_times(found.is_contested ? 0.5 : 1, kLookupBands[band].assumed);
  return lookups_.try_emplace({band, found.is_contested, is_own_text, is_greedy}, assumed)
      .first->second;
}

HitRate& HitRates::of_model(double probability, Lookup lookup, bool is_greedy) {
  const int band = band_of(kModelBands, probability);
  const double factor = lookup == Lookup::kAgrees ? 2 : lookup == Lookup::kDisagrees ? 0.7 : 1;
  return models_
      .try_emplace({band, lookup, is_greedy}, with_odds_times(factor, kModelBands[band].assumed))
      .first->second;
}

}  // namespace tw::generate
