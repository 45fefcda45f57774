#pragma once

#include <map>

#include "generate/text_index.h"

namespace tw::generate {

double with_odds_times(double factor, double chance);

/// How often one kind of guess has been right lately.
class HitRate {
 public:
  explicit HitRate(double assumed) : assumed_(assumed) {}

  double chance() const;
  void note(bool is_hit);

 private:
  double assumed_;
  double hits_ = 0;
  double tries_ = 0;
};

/// Sorts guesses into kinds, by what was known when they were made. The references stay valid.
class HitRates {
 public:
  /// For a token that followed the same tokens before, in the request's own text or in a reply.
  HitRate& of_lookup(const TextIndex::Continuation& found, bool is_own_text, bool is_greedy);

  enum class Lookup : std::uint8_t { kNone, kAgrees, kDisagrees };
  /// For the draft model's token, to which it gave this probability.
  HitRate& of_model(double probability, Lookup lookup, bool is_greedy);

 private:
  std::map<std::tuple<int, bool, bool, bool>, HitRate> lookups_;
  std::map<std::tuple<int, Lookup, bool>, HitRate> models_;
};

}  // namespace tw::generate
