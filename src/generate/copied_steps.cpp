#include "generate/copied_steps.h"

#include "support/error.h"

namespace tw::generate {

std::int64_t CopiedSteps::keep(int sequence, std::int64_t tokens) {
  if (pasts_.contains(sequence) && pasts_[sequence].length > tokens) pasts_.erase(sequence);
  return pasts_.contains(sequence) ? pasts_[sequence].length : 0;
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
  for (std::int64_t next_wanted = length - feed.wanted; next_wanted < length;) {
    std::int64_t end = gives_last_logits_only_ ? next_wanted + 1 : length;
    if (!signature_.takes_many_tokens(past.length > 0)) end = past.length + 1;
    if (past.length > 0 && !switches_.keeps_cache(past.length, end)) {
      past = {};
      continue;
    }
    const Tensor logits = extend(past, feed.tokens.first(end), poll);
    const std::int64_t count =
        std::max<std::int64_t>(end - next_wanted, 0) * signature_.vocabulary();
    if (logits.count() >= count) {
      rows += logits.part(logits.count() - count, count).cast(DType::kF32).bytes();
      next_wanted = std::max(next_wanted, end);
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
