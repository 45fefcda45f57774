#include "generate/tally.h"

#include <algorithm>

namespace tw::generate {
namespace {

template <class T>
void append_to(std::vector<T>& all, const std::vector<T>& more) {
  all.insert(all.end(), more.begin(), more.end());
}

double median_of(std::vector<Request::Pace> paces, double Request::Pace::*time) {
  std::ranges::sort(paces, {}, time);
  return (paces[(paces.size() - 1) / 2].*time + paces[paces.size() / 2].*time) / 2;
}

}  // namespace

Tally::Tally(std::size_t prompts) : gathered_{std::vector<Tokens>(prompts)}, unbegun_(prompts) {
  gathered_.usage.resize(prompts);
  gathered_.logprobs.resize(prompts);
  gathered_.prompt_logprobs.resize(prompts);
}

Update Tally::take_from(Request& request) {
  Update update = request.take_update();
  const std::size_t i = request.index();
  if (unbegun_ > 0 && gathered_.tokens[i].empty() && (update.finish || !update.tokens.empty()))
    --unbegun_;
  append_to(gathered_.tokens[i], update.tokens);
  append_to(gathered_.logprobs[i], update.logprobs);
  append_to(gathered_.prompt_logprobs[i], update.prompt_logprobs);
  gathered_.usage[i] = update.usage;
  append_to(paces_, std::exchange(request.paces, {}));
  return update;
}

Generation Tally::result() const {
  Generation result = gathered_;
  std::int64_t drafted = 0;
  for (const Usage& usage : result.usage) {
    result.reused_tokens += usage.reused_tokens;
    drafted += usage.drafted_tokens;
  }
  if (paces_.empty()) return result;
  double seconds = 0;
  double tokens = 0;
  for (const Request::Pace& pace : paces_) {
    seconds += pace.step_seconds;
    tokens += static_cast<double>(pace.tokens);
  }
  // Steps with drafts differ on purpose, and a median would leave out the ones that missed.
  result.seconds_per_step =
      drafted > 0 ? seconds / tokens : median_of(paces_, &Request::Pace::step_seconds);
  result.seconds_per_pass = median_of(paces_, &Request::Pace::pass_seconds);
  return result;
}

}  // namespace tw::generate
