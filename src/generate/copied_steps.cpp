#include "generate/copied_steps.h"

#include "support/agreement.h"
#include "support/error.h"
#include "support/random.h"

namespace tw::generate {

CopiedPast CopiedSteps::past_for(TokenSpan text) {
  if (common_prefix(kept_.tokens, text) < std::ssize(kept_.tokens)) return {};
  return std::exchange(kept_, {});
}

Tensor CopiedSteps::extend(CopiedPast& past, TokenSpan tokens, const driver::Poll& poll) {
  const std::int64_t first = signature_.cache().empty() ? 0 : std::ssize(past.tokens);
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
  CopiedPast longer{{tokens.begin(), tokens.end()}, {}};
  for (const auto& carried : signature_.cache())
    longer.tensors[carried.past] =
        outputs.at(carried.present).cast(inputs.at(carried.past).dtype());
  past = std::move(longer);  // Only now, so that an interruption leaves the old one whole.
  return outputs.at(signature_.logits());
}

Tokens CopiedSteps::trial_text() const {
  Rng rng(0);
  Tokens tokens(passes::Export::kCheckedTokens);
  for (std::int64_t& token : tokens)
    token = rng.integer(0, std::min<std::int64_t>(signature_.vocabulary(), 1000) - 1);
  return tokens;
}

bool CopiedSteps::continues_with_many_tokens(const driver::Poll& poll) {
  if (!signature_.a_state()) return true;
  if (continues_with_many_tokens_) return *continues_with_many_tokens_;
  const Tokens text = trial_text();
  const auto last_row = [&](CopiedPast& past) {
    const Tensor logits = extend(past, text, poll);
    return logits.part(logits.count() - signature_.vocabulary(), signature_.vocabulary());
  };
  CopiedPast none;
  CopiedPast half;
  extend(half, TokenSpan(text).first(text.size() / 2), poll);
  // It is strict, since a needless no costs only time.
  continues_with_many_tokens_ = !compare(last_row(half), last_row(none)).shortfall(0.999999);
  return *continues_with_many_tokens_;
}

Tensor CopiedSteps::step(CopiedPast& past, TokenSpan text, std::int64_t wanted,
                         const driver::Poll& poll) {
  const std::int64_t length = std::ssize(text);
  if (std::ssize(past.tokens) > length - wanted) past = {};  // After a step that was interrupted.
  std::string rows;
  for (std::int64_t next_wanted = length - wanted; next_wanted < length;) {
    const std::int64_t known = std::ssize(past.tokens);
    std::int64_t end = gives_last_logits_only_ ? next_wanted + 1 : length;
    if (!signature_.takes_many_tokens(known > 0)) end = known + 1;
    if (known > 0 && (!switches_.keeps_cache(known, end) ||
                      (end > known + 1 && !continues_with_many_tokens(poll)))) {
      past = {};
      continue;
    }
    const Tensor logits = extend(past, text.first(end), poll);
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
  return {{DType::kF32, {wanted, signature_.vocabulary()}}, std::move(rows)};
}

}  // namespace tw::generate
