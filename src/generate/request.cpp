#include "generate/request.h"

#include <algorithm>

#include "support/error.h"
#include "targets/cpu/kernels/reading.h"

namespace tw::generate {

Request::Request(RequestId id, Spec spec, const Tokens& models_stop_tokens)
    : spec_(std::move(spec)),
      text_(std::move(spec_.prompt)),
      prompt_length_(length()),
      next_row_(length() - 1),
      stop_tokens_(options().stop_tokens),
      samplers_(make_samplers(options(), text_)),
      unread_{.request = id} {
  if (!options().ignore_eos)
    stop_tokens_.insert(stop_tokens_.end(), models_stop_tokens.begin(), models_stop_tokens.end());
  if (spec_.reads_whole_prompt || options().prompt_logprobs) {
    next_row_ = 0;
  } else if (tokens_left() == 0) {
    unread_.finish = Finish::kLength;
  }
}

bool Request::needs_only_likeliest() const {
  return is_greedy(options()) && samplers_.empty() && !options().logprobs && !spec_.on_logits;
}

void Request::require_finite(bool are_finite) const {
  require(are_finite, "the logits for position {} are not finite; the weights may be damaged",
          next_row_ + 1);
}

void Request::read(std::span<float> logits) {
  if (spec_.on_logits) spec_.on_logits(logits);
  const auto best_of_model = [&] {
    const std::optional<std::int64_t> best = likeliest(logits);
    require_finite(best.has_value());
    return *best;
  };
  if (next_row_ + 1 < prompt_length_) {
    if (const auto count = options().prompt_logprobs) {
      unread_.prompt_logprobs.push_back(
          logprobs_of(logits, best_of_model(), text_[next_row_ + 1], *count));
    }
    ++next_row_;
    return;
  }
  if (tokens_left() == 0) {
    unread_.finish = Finish::kLength;
    return;
  }

  const std::int64_t best = best_of_model();
  std::span<float> steered = logits;
  std::vector<float> copy;
  if (options().logprobs && !samplers_.empty()) {
    copy.assign(logits.begin(), logits.end());
    steered = copy;
  }
  for (const auto& sampler : samplers_) sampler->apply(steered);
  const std::optional<std::int64_t> best_left = samplers_.empty() ? best : likeliest(steered);
  require(best_left.has_value(), "no token is allowed at position {} of prompt {}", length(),
          index());
  const std::int64_t token = draw_token(steered, *best_left, options(), index(), length()).token;
  if (const auto count = options().logprobs)
    unread_.logprobs.push_back(logprobs_of(logits, best, token, *count));
  extend(token);
}

void Request::read_likeliest(std::int64_t token) {
  require_finite(token >= 0);
  extend(token);
}

void Request::extend(std::int64_t token) {
  for (const auto& sampler : samplers_) sampler->accept(token);
  text_.push_back(token);
  unread_.tokens.push_back(token);
  ++next_row_;
  if (std::ranges::count(stop_tokens_, token) > 0) {
    unread_.finish = Finish::kStop;
  } else if (tokens_left() == 0) {
    unread_.finish = Finish::kLength;
  }
}

std::optional<Draw> Request::guess(std::span<float> logits, std::int64_t position) {
  for (const auto& sampler : samplers_) {
    if (sampler->guides_drafts()) sampler->apply(logits);
  }
  const std::optional<std::int64_t> best = likeliest(logits);
  if (!best) return {};
  // With the same random number, similar logits often give the same token.
  if (!is_greedy(options())) return draw_token(logits, *best, options(), index(), position);
  return Draw{*best, 1 / kernels::sum_of_exponentials(logits, logits[*best])};
}

void Request::fail(std::exception_ptr error) {
  unread_.finish = Finish::kError;
  unread_.error = std::move(error);
}

bool Request::has_news() const {
  return unread_.finish || !unread_.tokens.empty() || !unread_.prompt_logprobs.empty();
}

Update Request::take_update() {
  unread_.usage = usage;
  return std::exchange(unread_,
                       {.request = id(), .finish = unread_.finish, .error = unread_.error});
}

}  // namespace tw::generate
