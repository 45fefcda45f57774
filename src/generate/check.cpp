#include "generate/check.h"

#include <algorithm>
#include <deque>

#include "support/agreement.h"
#include "support/error.h"

namespace tw::generate {
namespace {

/// Requests that may choose only the given tokens, and the rows of logits that they have seen.
class ForcedRun {
 public:
  ForcedRun(Scheduler& scheduler, const std::vector<Tokens>& prompts,
            const std::vector<Tokens>& continuations)
      : scheduler_(scheduler), rows_(prompts.size()) {
    for (std::size_t i = 0; i < prompts.size(); ++i) {
      const Tokens& forced = continuations[i];
      GenerateOptions options{.max_new_tokens = std::ssize(forced), .ignore_eos = true};
      options.allowed_tokens = [&forced](TokenSpan reply, std::span<std::uint32_t> mask) {
        std::ranges::fill(mask, 0);
        mask[forced[reply.size()] / 32] = 1U << forced[reply.size()] % 32;
      };
      const auto keep = [this, i](std::span<const float> logits) {
        rows_[i].push_back(Tensor::from({DType::kF32, {std::ssize(logits)}},
                                        std::vector(logits.begin(), logits.end())));
      };
      requests_.push_back(scheduler.add({prompts[i], options, i, keep}));
    }
  }

  Tensor next_row(std::size_t prompt) {
    while (rows_[prompt].empty()) {
      scheduler_.step({});
      for (const auto& request : requests_) {
        if (const Update update = request->take_update(); update.error)
          std::rethrow_exception(update.error);
      }
    }
    Tensor row = std::move(rows_[prompt].front());
    rows_[prompt].pop_front();
    return row;
  }

 private:
  Scheduler& scheduler_;
  std::vector<std::deque<Tensor>> rows_;
  OpenRequests requests_;
};

}  // namespace

driver::CheckResult check_continuations(Scheduler& target, Scheduler& reference,
                                        const std::vector<Tokens>& prompts,
                                        const std::vector<Tokens>& continuations,
                                        double min_cosine) {
  ForcedRun found(target, prompts, continuations);
  ForcedRun wanted(reference, prompts, continuations);
  driver::CheckResult result;
  // In about the order in which they run, so that few rows wait.
  for (std::size_t first = 0; first < prompts.size(); first += kMostSequences) {
    for (std::size_t step = 0, compared = 1; std::exchange(compared, 0) > 0; ++step) {
      for (std::size_t i = first; i < std::min(first + kMostSequences, prompts.size()); ++i) {
        if (step >= continuations[i].size()) continue;
        ++compared;
        const Agreement agreement = compare(found.next_row(i), wanted.next_row(i));
        result.add(agreement);
        const auto shortfall = agreement.shortfall(min_cosine);
        if (!shortfall || result.failure) continue;
        result.failure = fmt::format("the row of logits for position {} of prompt {} {}",
                                     prompts[i].size() + step, i, *shortfall);
      }
    }
  }
  return result;
}

}  // namespace tw::generate
