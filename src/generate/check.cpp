#include "generate/check.h"

#include <algorithm>

#include "support/agreement.h"
#include "support/error.h"

namespace tw::generate {
namespace {

class Comparison {
 public:
  Comparison(Stepper& target, Stepper& reference, double min_cosine)
      : target_(target), reference_(reference), min_cosine_(min_cosine) {}

  /// A feed's sequence is its prompt's number.
  void step(std::span<const Feed> feeds) {
    const Tensor found = target_.step(feeds, {});
    const Tensor wanted = reference_.step(feeds, {});
    const std::int64_t width = target_.facts.vocabulary;
    std::int64_t first = 0;
    for (const Feed& feed : feeds) {
      if (feed.wanted == 0) continue;
      const Agreement agreement = compare(found.part(first, width), wanted.part(first, width));
      first += width;
      result.add(agreement);
      const auto shortfall = agreement.shortfall(min_cosine_);
      if (!shortfall || result.failure) continue;
      result.failure = fmt::format("the row of logits for position {} of prompt {} {}",
                                   feed.tokens.size(), feed.sequence, *shortfall);
    }
  }

  void forget(int sequence) {
    target_.keep(sequence, 0);
    reference_.keep(sequence, 0);
  }

  driver::CheckResult result;

 private:
  Stepper& target_;
  Stepper& reference_;
  double min_cosine_;
};

}  // namespace

driver::CheckResult compare_logits(Stepper& target, Stepper& reference,
                                   const std::vector<Tokens>& prompts,
                                   const std::vector<Tokens>& continuations, const Limits& limits,
                                   double min_cosine) {
  const int together = limits.cache_tokens == 0 ? kMostSequences : 1;
  Comparison comparison(target, reference, min_cosine);
  std::vector<Tokens> texts = prompts;
  for (int first = 0; first < std::ssize(prompts); first += together) {
    std::vector<Feed> feeds;
    for (int i = first; i < std::min<int>(first + together, std::ssize(prompts)); ++i) {
      if (continuations[i].empty()) continue;
      Tokens& text = texts[i];
      const std::int64_t length = std::ssize(text);
      text.insert(text.end(), continuations[i].begin(), continuations[i].end() - 1);
      for (std::int64_t cached = 0; cached < length; cached += limits.rows) {
        const std::int64_t end = std::min(length, cached + limits.rows);
        comparison.step(std::array{Feed{i, std::span(text).first(end), cached, end == length}});
      }
      feeds.push_back({i, std::span(text).first(length), length - 1, 1});
    }
    while (!feeds.empty()) {
      std::vector<Feed> next;
      for (const auto& [sequence, fed, cached, wanted] : feeds) {
        const std::span<const std::int64_t> text = texts[sequence];
        if (fed.size() == text.size()) {
          comparison.forget(sequence);
        } else {
          next.push_back({sequence, text.first(fed.size() + 1), std::ssize(fed), 1});
        }
      }
      feeds = std::move(next);
      if (!feeds.empty()) comparison.step(feeds);
    }
  }
  return comparison.result;
}

}  // namespace tw::generate
