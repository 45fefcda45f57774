#include "generate/batch.h"

#include <algorithm>
#include <chrono>

#include "generate/sampling.h"
#include "support/arithmetic.h"
#include "support/error.h"
#include "targets/cpu/kernels/paged.h"

namespace tw::generate {
namespace {

class Batch {
 public:
  Batch(Stepper& stepper, const std::vector<Tokens>& prompts, const GenerateOptions& options,
        const Limits& limits, Remembered& remembered)
      : stepper_(stepper),
        prompts_(prompts),
        options_(options),
        limits_(limits),
        remembered_(remembered) {
    result_.tokens.resize(prompts.size());
  }
  Batch(const Batch&) = delete;
  Batch& operator=(const Batch&) = delete;
  ~Batch() {
    for (const Sequence& each : live_) stepper_.keep(each.id, 0);
  }

  Generation run(const Poll& poll) {
    std::vector<double> steps;
    for (admit(); !live_.empty(); admit()) {
      if (poll) poll();
      const auto start = std::chrono::steady_clock::now();
      const bool prefills =
          std::ranges::any_of(live_, [&](const Sequence& each) { return !has_begun(each); });
      std::vector<NewToken> fresh;
      std::size_t count = prefills ? 0 : run_ahead(fresh, poll);
      if (count == 0) {
        step(prefills, fresh, poll);
        count = 1;
      }
      const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
      if (prefills) {
        result_.prefill_seconds += time.count();
      } else {
        steps.insert(steps.end(), count, time.count() / static_cast<double>(count));
      }
      for (const auto& [prompt, token] : fresh) {
        if (options_.on_token) options_.on_token(prompt, token);
      }
      retire();
    }
    std::ranges::sort(steps);
    if (!steps.empty())
      result_.seconds_per_step = (steps[(steps.size() - 1) / 2] + steps[steps.size() / 2]) / 2;
    return std::move(result_);
  }

 private:
  struct Sequence {
    int id;
    std::size_t prompt;
    Tokens tokens;
    std::int64_t cached = 0;
  };

  struct NewToken {
    std::size_t prompt;
    std::int64_t token;
  };

  bool has_begun(const Sequence& sequence) const {
    return !result_.tokens[sequence.prompt].empty();
  }

  /// In whole pages. The last token is never fed.
  std::int64_t most_cached(std::size_t prompt) const {
    return round_up(
        std::ssize(prompts_[prompt]) + std::min(options_.max_new_tokens, kMaxElements) - 1,
        kernels::kPageTokens);
  }

  bool has_room() const {
    std::int64_t promised = most_cached(next_);
    for (const Sequence& each : live_) promised += most_cached(each.prompt);
    return live_.empty() || (std::ssize(live_) < kMostSequences &&
                             (limits_.cache_tokens == 0 || promised <= limits_.cache_tokens));
  }

  void admit() {
    for (; next_ < prompts_.size() && options_.max_new_tokens > 0 && has_room(); ++next_) {
      const Tokens& prompt = prompts_[next_];
      if (remembered_.tokens.empty()) {
        int id = 0;
        while (std::ranges::count(live_, id, &Sequence::id) > 0) ++id;
        live_.push_back({id, next_, prompt});
        continue;
      }
      const Tokens known = std::exchange(remembered_.tokens, {});
      // The prompt's last token runs in any case, for its logits.
      const std::int64_t shared =
          std::mismatch(known.begin(), known.end(), prompt.begin(), prompt.end() - 1).first -
          known.begin();
      Sequence& sequence = live_.emplace_back(Sequence{remembered_.sequence, next_, prompt});
      sequence.cached = stepper_.keep(sequence.id, shared);
      result_.reused_tokens += sequence.cached;
    }
  }

  void extend(Sequence& sequence, std::int64_t token, std::vector<NewToken>& fresh) {
    sequence.tokens.push_back(token);
    result_.tokens[sequence.prompt].push_back(token);
    fresh.push_back({sequence.prompt, token});
  }

  /// Lets the target make some steps by itself, until a sequence ends. Gives how many it made.
  std::size_t run_ahead(std::vector<NewToken>& fresh, const Poll& poll) {
    std::vector<Feed> feeds;
    std::int64_t most = kMaxElements;
    for (const Sequence& each : live_) {
      feeds.push_back({each.id, each.tokens, each.cached, 1});
      most = std::min(most, options_.max_new_tokens - std::ssize(result_.tokens[each.prompt]));
      if (limits_.cache_tokens != 0) most = std::min(most, limits_.cache_tokens - each.cached);
    }
    if (most <= 0 || !is_greedy(options_)) return 0;
    const Tokens stops = options_.ignore_eos ? Tokens() : stepper_.facts.stop_tokens;
    std::size_t count = 0;
    for (const Tokens& tokens : stepper_.run_ahead(feeds, most, stops, poll)) {
      for (std::size_t i = 0; i < live_.size(); ++i) {
        require_finite(tokens[i] >= 0, ++live_[i].cached);
        extend(live_[i], tokens[i], fresh);
      }
      ++count;
      if (std::ranges::any_of(live_, [&](const Sequence& each) { return has_ended(each); })) break;
    }
    return count;
  }

  /// Prompts go first and by themselves, so that the other steps have few shapes.
  void step(bool prefills, std::vector<NewToken>& fresh, const Poll& poll) {
    std::vector<Feed> feeds;
    std::vector<Sequence*> fed;
    std::int64_t room = limits_.rows;
    for (Sequence& each : live_) {
      if (room == 0 || (prefills && has_begun(each))) continue;
      const std::int64_t end = std::min(std::ssize(each.tokens), each.cached + room);
      require(limits_.cache_tokens == 0 || end <= limits_.cache_tokens,
              "the cache is full: it holds {} tokens, and prompt {} needs more\n  help: raise "
              "cache_tokens",
              limits_.cache_tokens, each.prompt);
      feeds.push_back({each.id, std::span(each.tokens).first(end), each.cached,
                       end == std::ssize(each.tokens) ? 1 : 0});
      fed.push_back(&each);
      room -= end - each.cached;
    }
    const Tensor logits = stepper_.step(feeds, poll);
    const std::size_t vocabulary = stepper_.facts.vocabulary;
    for (std::size_t i = 0; i < fed.size(); ++i) {
      Sequence& each = *fed[i];
      each.cached = std::ssize(feeds[i].tokens);
      if (feeds[i].wanted == 0) continue;
      const auto own = logits.span<float>().subspan(fresh.size() * vocabulary, vocabulary);
      extend(each, choose_token(own, options_, each.prompt, each.cached), fresh);
    }
  }

  bool has_ended(const Sequence& sequence) const {
    const Tokens& fresh = result_.tokens[sequence.prompt];
    return std::ssize(fresh) == options_.max_new_tokens ||
           (!fresh.empty() && !options_.ignore_eos &&
            std::ranges::count(stepper_.facts.stop_tokens, fresh.back()) > 0);
  }

  /// Only the last to end is remembered.
  void retire() {
    for (auto each = live_.begin(); each != live_.end();) {
      if (!has_ended(*each)) {
        ++each;
        continue;
      }
      if (live_.size() == 1 && next_ == prompts_.size()) {
        each->tokens.resize(each->cached);
        remembered_ = {each->id, std::move(each->tokens)};
      } else {
        stepper_.keep(each->id, 0);
      }
      each = live_.erase(each);
    }
  }

  Stepper& stepper_;
  const std::vector<Tokens>& prompts_;
  const GenerateOptions& options_;
  const Limits limits_;
  Remembered& remembered_;
  std::size_t next_ = 0;  // The first prompt that has not been admitted.
  std::vector<Sequence> live_;
  Generation result_;
};

}  // namespace

Generation run_batch(Stepper& stepper, const std::vector<Tokens>& prompts,
                     const GenerateOptions& options, const Limits& limits, Remembered& remembered,
                     const Poll& poll) {
  return Batch(stepper, prompts, options, limits, remembered).run(poll);
}

}  // namespace tw::generate
