#include "generate/copied_steps.h"

#include "support/error.h"

namespace tw::generate {

void CopiedSteps::keep(int sequence, std::int64_t tokens) {
  if (pasts_.contains(sequence) && pasts_[sequence].length > tokens) pasts_.erase(sequence);
}

Tensor CopiedSteps::extend(Past& past, std::span<const std::int64_t> tokens, const Poll& poll) {
  const std::int64_t first = signature_.cache().empty() ? 0 : past.length;
  const ExportSignature::Sizes sizes{1, std::ssize(tokens) - first, first};
  NamedTensors inputs = past.tensors;
  for (const auto& [name, type] : signature_.types(sizes)) {
    if (name == signature_.tokens()) {
      inputs[name] = Tensor::from(type, Tokens(tokens.begin() + first, tokens.end()));
    } else if (!inputs.contains(name)) {
      inputs[name] = signature_.contents(name, sizes);
    }
  }
  const NamedTensors outputs = backend_.run(inputs, {.poll = poll});
  for (const auto& carried : signature_.cache())
    past.tensors[carried.past] = outputs.at(carried.present).cast(inputs.at(carried.past).dtype());
  past.length = std::ssize(tokens);
  return outputs.at(signature_.logits());
}

void CopiedSteps::feed_one(const Feed& feed, std::string& rows, const Poll& poll) {
  Past& past = pasts_[feed.sequence];
  const std::int64_t length = std::ssize(feed.tokens);
  const std::int64_t first_wanted = length - feed.wanted;
  while (past.length < length) {
    const std::int64_t before = past.length;
    std::int64_t end = gives_last_logits_only_ ? std::max(first_wanted, before) + 1 : length;
    // What ran in pages runs again by itself, in case the model changes with its length.
    if (before < feed.cached && feed.cached + 1 == length) end = feed.cached;
    if (!signature_.takes_many_tokens(before > 0)) end = before + 1;
    const Tensor logits = extend(past, feed.tokens.first(end), poll);
    const std::int64_t count =
        std::max<std::int64_t>(end - std::max(first_wanted, before), 0) * signature_.vocabulary();
    if (logits.count() >= count) {
      rows += logits.part(logits.count() - count, count).cast(DType::kF32).bytes();
    } else {
      require(!std::exchange(gives_last_logits_only_, true),
              "the model gives no logits for its last token");
      past = {};
    }
  }
}

Tensor CopiedSteps::step(std::span<const Feed> feeds, const Poll& poll) {
  std::string rows;
  std::int64_t count = 0;
  for (const Feed& feed : feeds) {
    if (feed.wanted > 0) feed_one(feed, rows, poll);  // A prompt waits until it is whole.
    count += feed.wanted;
  }
  return {{DType::kF32, {count, signature_.vocabulary()}}, std::move(rows)};
}

}  // namespace tw::generate
