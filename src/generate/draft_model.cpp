#include "generate/draft_model.h"

#include <algorithm>
#include <limits>

namespace tw::generate {

std::int64_t DraftModel::resume(const Question& question) {
  auto& [pages, guessed] = *question.memory;
  const TokenSpan known = question.text.first(question.text.size() - 1);
  if (!pages) pages.emplace(stepper_->pool(), known.first(question.certain - 1), question.certain);
  const std::int64_t held =
      pages->computed() + common_prefix(guessed, known.subspan(pages->computed()));
  // The last certain token may have to run again, for its logits.
  pages->commit(known.first(std::min(held, question.certain - 1)));
  guessed.assign(known.begin() + pages->computed(), known.begin() + held);
  return held;
}

void DraftModel::ask(std::span<const Question> questions,
                     const std::function<void(std::size_t, std::span<float>)>& answer,
                     const Poll& poll) {
  const ModelFacts& facts = stepper_->facts();
  Tokens tokens;
  tokens.reserve(most_rows_);  // The feeds point into it.
  std::vector<Feed> feeds;
  std::vector<std::size_t> fed;
  for (std::size_t i = 0; i < questions.size(); ++i) {
    const TokenSpan text = questions[i].text;
    const std::int64_t length = std::ssize(text);
    if (length > facts.context.value_or(length) || stepper_->paged_length(length, poll) < length)
      continue;
    const std::int64_t first = resume(questions[i]);
    PagePool::Sequence& pages = questions[i].memory->pages.value();
    const std::int64_t end = pages.reserve_guesses(
        first, questions[i].certain - 1, std::min(length, first + most_rows_ - std::ssize(tokens)));
    if (end == first) continue;
    // The larger model may have tokens that this one lacks. A wrong one only makes a worse guess.
    for (const std::int64_t token : text.subspan(first, end - first))
      tokens.push_back(token < facts.vocabulary ? token : 0);
    feeds.push_back({std::span(tokens).last(end - first), first, end == length ? 1 : 0, &pages});
    fed.push_back(i);
  }
  if (feeds.empty()) return;

  const Tensor logits = stepper_->step(feeds, poll);
  if (tokens.size() <= 2 * feeds.size())
    costs_.note(std::ssize(tokens), stepper_->engine().seconds());
  const float* next = logits.span<float>().data();
  for (std::size_t i = 0; i < feeds.size(); ++i) {
    const Question& question = questions[fed[i]];
    const TokenSpan computed = question.text.subspan(feeds[i].first, feeds[i].tokens.size());
    Tokens& guessed = question.memory->guessed;
    guessed.insert(guessed.end(), computed.begin(), computed.end());
    if (feeds[i].wanted == 0) continue;
    row_.assign(next, next + facts.vocabulary);
    row_.resize(vocabulary_, -std::numeric_limits<float>::infinity());
    next += facts.vocabulary;
    answer(fed[i], row_);
  }
}

}  // namespace tw::generate
