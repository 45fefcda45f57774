#pragma once

#include "generate/pass_costs.h"
#include "generate/stepper.h"

namespace tw::generate {

/// A small model that follows the requests' texts and the guesses beyond them.
class DraftModel {
 public:
  /// A step has at most `rows` rows. Its logits are cut or filled up to `vocabulary`.
  DraftModel(std::unique_ptr<Stepper> stepper, std::int64_t rows, std::int64_t vocabulary)
      : stepper_(std::move(stepper)), most_rows_(rows), vocabulary_(vocabulary) {}

  /// What it has computed of one text.
  struct Memory {
    std::optional<PagePool::Sequence> pages;
    Tokens guessed;  // In the pages too, after those that are committed.
  };
  struct Question {
    Memory* memory;
    TokenSpan text;
    std::int64_t certain;  // So many first tokens are no guesses.
  };
  /// Calls `answer(i, logits)` for the token after each question's text. It leaves out a text that
  /// it has no room for, or has yet to catch up with.
  void ask(std::span<const Question> questions,
           const std::function<void(std::size_t question, std::span<float> logits)>& answer,
           const Poll& poll);

  double seconds_to_ask(std::int64_t questions) const { return costs_.seconds(questions); }
  Stepper& stepper() { return *stepper_; }

 private:
  /// How far its pages hold the text.
  std::int64_t resume(const Question& question);

  std::unique_ptr<Stepper> stepper_;
  std::int64_t most_rows_;
  std::int64_t vocabulary_;
  PassCosts costs_;
  std::vector<float> row_;
};

}  // namespace tw::generate
