#include "generate/clients.h"

#include <algorithm>

#include "support/error.h"

namespace tw::generate {
Generation generate(const InTurn& in_turn, const std::vector<Tokens>& prompts,
                    const GenerateOptions& options, const Poll& poll) {
  Scheduler::Clock start;
  in_turn([&](LanguageModel& model) {
    validate(options, model.facts().vocabulary);
    for (std::size_t i = 0; i < prompts.size(); ++i)
      model.require_fit(prompts[i], fmt::format("prompt {}", i), options.max_new_tokens);
    start = model.clock();
  });
  Tally tally(prompts.size());
  double prefill_seconds = 0;
  OpenRequests open;
  for (std::size_t next = 0; next < prompts.size() || !open.empty();) {
    std::vector<std::pair<std::size_t, Update>> news;
    in_turn([&](LanguageModel& model) {
      // No more than can run, so that other callers do not queue behind all of a large batch.
      for (; next < prompts.size() && open.size() < kMostSequences; ++next) {
        open.push_back(model.add({prompts[next], options, next}));
        open.back()->waits_since = start.seconds;
      }
      if (std::ranges::none_of(open, &Request::has_news)) model.step(poll);
      if (!tally.have_all_begun())
        prefill_seconds = model.clock().prompt_seconds - start.prompt_seconds;
      std::erase_if(open, [&](const std::shared_ptr<Request>& request) {
        return request->has_news() &&
               news.emplace_back(request->index(), tally.take_from(*request)).second.finish;
      });
    });
    for (const auto& [prompt, update] : news) {
      for (const std::int64_t token : update.tokens) {
        if (options.on_token) options.on_token(prompt, token);
      }
      if (update.error) std::rethrow_exception(update.error);
    }
  }
  Generation result = tally.result();
  result.prefill_seconds = prefill_seconds;
  in_turn([&](LanguageModel& model) { model.describe(result); });
  return result;
}

Tensor logits(const InTurn& in_turn, const Tokens& tokens, const Poll& poll) {
  // Another thread's step may still be writing to it when this call is stopped.
  const auto all = std::make_shared<Tensor>();
  OpenRequests open;
  in_turn([&](LanguageModel& model) {
    model.require_fit(tokens, "the text", 0);
    *all = Tensor({DType::kF32, {std::ssize(tokens), model.facts().vocabulary}});
    const auto keep =
        [all, next = all->mutable_span<float>().begin()](std::span<const float> row) mutable {
          next = std::ranges::copy(row, next).out;
        };
    open.push_back(model.add({tokens, {.max_new_tokens = 0}, 0, keep, true}));
  });
  Tally tally(1);
  if (const Update update = next_update(in_turn, *open[0], tally, poll); update.error)
    std::rethrow_exception(update.error);
  return std::move(*all);
}

Update next_update(const InTurn& in_turn, Request& request, Tally& tally, const Poll& poll) {
  std::optional<Update> update;
  while (!update) {
    in_turn([&](LanguageModel& model) {
      if (!request.has_news()) model.step(poll);
      if (request.has_news()) update = tally.take_from(request);
    });
  }
  return std::move(*update);
}

}  // namespace tw::generate
