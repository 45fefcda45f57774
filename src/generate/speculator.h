#pragma once

#include "generate/draft_model.h"
#include "generate/hit_rates.h"
#include "generate/step_plan.h"

namespace tw::generate {

/// Guesses the next tokens of requests, so that one pass over the weights can check several.
///
/// A guess comes from where the text's end has occurred before, or from a draft model. Each has a
/// chance of being reached and right, by the record of its kind. It is worth that many tokens, and
/// is made and checked only if the time that this takes would yield fewer. No token depends on it.
class Speculator {
 public:
  static constexpr std::int64_t kLongestDraft = 15;

  explicit Speculator(std::unique_ptr<DraftModel> model = {}) : model_(std::move(model)) {}

  struct Candidate {
    Slot* slot;
    std::int64_t room;  // For so many guesses.
  };
  /// Fills in the drafts, for a step that has `rows` rows without them. Returns the time that the
  /// draft model took.
  double draft(std::span<const Candidate> candidates, std::int64_t rows, std::int64_t most_rows,
               const Poll& poll);
  /// Of a pass that had no prompt in it.
  void note_pass(std::int64_t rows, double seconds) { costs_.note(rows, seconds); }
  /// Compares the last guesses, checked or not, with the tokens that have come since.
  void learn(const Request& request);
  /// The request has no pages for now. If it `is_over`, its reply may serve later ones.
  void forget(const Request& request, bool is_over);

 private:
  struct Guess {
    std::int64_t token;
    HitRate* kind;
    double chance;
    bool is_lookup = false;
  };
  /// One request's text, and what has been guessed beyond it.
  struct Drafting {
    Request* request = nullptr;
    std::int64_t room = 0;
    TextIndex index;  // Of the certain tokens.
    Tokens text;
    /// For each guessed token, the chance that it and all before it are right.
    std::vector<double> chances;
    /// Every guess that was weighed, by position, so that the losers' kinds learn too.
    std::vector<std::pair<std::int64_t, Guess>> weighed;
    DraftModel::Memory memory;
    /// Of its recent lookups: how many were right, and how many their kinds promised. Code repeats
    /// itself far more than a story does.
    double lookup_hits = 0;
    double promised_hits = 0;

    std::int64_t certain() const { return std::ssize(index.tokens()); }
    double chance() const { return chances.empty() ? 1 : chances.back(); }
    bool may_grow() const;
    void add(const Guess& guess);
  };

  Drafting& start(const Candidate& candidate);
  std::optional<Guess> look_up(const Drafting& drafting);
  void extend_by_lookup(Drafting& drafting, double least_chance);
  void extend_by_model(Drafting& drafting, std::span<float> logits);
  double consult_model(std::span<Drafting*> draftings, std::int64_t rows, const Poll& poll);
  void choose_lengths(std::span<const Candidate> candidates, std::int64_t rows,
                      std::int64_t most_rows);
  void remember_reply(TokenSpan reply);

  std::unique_ptr<DraftModel> model_;
  std::map<RequestId, Drafting> draftings_;
  TextIndex replies_;
  HitRates rates_;
  HitRate model_rate_{0.7};  // Of all its guesses.
  PassCosts costs_;

  /// Tokens a second, which is what time is worth in the current step.
  double token_rate_ = 0;
  /// Of recent steps: the time that their tokens would have taken without drafts, and what they
  /// took.
  double plain_seconds_ = 0;
  double spent_seconds_ = 0;
  /// An idle draft model is tried again now and then, less often each time.
  int idle_steps_ = 0;
  int steps_to_next_try_ = 0;
};

}  // namespace tw::generate
