#include "generate/step_plan.h"

#include <algorithm>

#include "support/error.h"

namespace tw::generate {
namespace {

bool is_paused(const Request& request) { return request.unread_tokens() >= kMostUnread; }
TokenSpan shareable(const Request& request) { return request.text().first(request.next_row()); }
std::int64_t rows_missing(const Slot& slot) { return slot.request->length() - slot.end; }

bool decodes(const Slot& slot) {
  return slot.request->has_begun_reply() && slot.first + 1 == slot.request->length();
}

void refuse(Request& request, const std::string& why) {
  request.fail(std::make_exception_ptr(Error(why)));
  request.pages.reset();
}

std::string cache_is_full(const Request& request, const Stepper& stepper) {
  return fmt::format(
      "the cache is full: it holds {} tokens, and prompt {} needs more\n  help: raise "
      "cache_tokens",
      stepper.cache_tokens(), request.index());
}

bool refuse_if_too_long(Request& request, const Stepper& stepper) {
  const std::optional<std::int64_t> context = stepper.facts().context;
  if (context && request.tokens_left() > 0 && request.length() >= *context) {
    refuse(request, fmt::format("prompt {} has reached {} tokens, and another would be past the "
                                "model's context of {}",
                                request.index(), request.length(), *context));
  } else if (request.length() > stepper.longest_text()) {
    refuse(request, cache_is_full(request, stepper));
  }
  return request.is_over();
}

class StepPlanner {
 public:
  StepPlanner(const Requests& requests, Stepper& stepper)
      : requests_(requests), stepper_(stepper) {}

  std::vector<Slot> plan(std::int64_t rows, const Poll& poll) && {
    for (Request* request : ready_requests(requests_, stepper_)) {
      const bool is_paged = stepper_.paged_length(request->length(), poll) == request->length();
      is_paged ? consider_paged(*request) : consider_copied(*request);
    }
    share_out(rows);
    give_pages();
    paged_.insert(paged_.end(), copied_.begin(), copied_.end());
    for (Slot& slot : paged_) slot.decodes = decodes(slot);
    return std::move(paged_);
  }

 private:
  std::int64_t stretch_of(const Request& request) const {
    return stepper_.stretch_of(request.prompt_length(), request.length());
  }

  void consider_paged(Request& request) {
    const std::int64_t stretch = stretch_of(request);
    if (request.pages && request.pages->stretch() != stretch) request.pages.reset();
    const std::int64_t first = request.pages
                                   ? request.pages->computed()
                                   : stepper_.pool().cached_length(shareable(request), stretch);
    if (request.pages || !waits_for_another(request, first))
      paged_.push_back({&request, first, first});
  }

  /// Whether an older request is about to compute more of this one's text than the cache has.
  bool waits_for_another(const Request& request, std::int64_t cached) {
    const TokenSpan text = shareable(request);
    return std::ranges::any_of(paged_, [&](const Slot& older) {
      const TokenSpan theirs = older.request->text();
      const std::size_t next = std::max(cached, older.first);
      if (next >= std::min(text.size(), theirs.size()) || text[next] != theirs[next] ||
          stretch_of(*older.request) != stretch_of(request))
        return false;
      const std::int64_t common = common_prefix(text, theirs);
      if (common <= static_cast<std::int64_t>(next)) return false;
      branches_[older.request].push_back(common);
      return true;
    });
  }

  /// Its past cannot be shared or cut, so it runs whole, and is promised room for its whole reply.
  void consider_copied(Request& request) {
    request.pages.reset();
    const std::int64_t most = request.length() + std::min(request.tokens_left(), kMaxElements) - 1;
    const std::int64_t limit = stepper_.cache_tokens();
    if (limit > 0 && !copied_.empty() && promised_tokens_ + most > limit) return;
    promised_tokens_ += most;
    if (!request.copied) request.copied = stepper_.copied().past_for(shareable(request));
    const std::int64_t first = std::min(std::ssize(request.copied->tokens), request.next_row());
    copied_.push_back({&request, first, request.length()});
  }

  /// Single tokens come first. The oldest prompt gets half of the rest, so that it always moves on,
  /// and then the shortest are served, so that a long prompt does not hold them up.
  void share_out(std::int64_t budget) {
    const auto give = [&](Slot& slot, std::int64_t most) {
      const std::int64_t rows = std::min({most, budget, rows_missing(slot)});
      slot.end += rows;
      budget -= rows;
    };
    std::vector<Slot*> prompts;
    for (Slot& slot : paged_) {
      if (decodes(slot) || &slot == paged_.data()) give(slot, 1);
      if (!decodes(slot)) prompts.push_back(&slot);
    }
    if (!prompts.empty()) give(*prompts.front(), budget / 2);
    std::ranges::stable_sort(prompts, {}, [](const Slot* slot) { return rows_missing(*slot); });
    for (Slot* slot : prompts) give(*slot, budget);
  }

  void give_pages() {
    for (Slot& slot : paged_) {
      // Once pages are short, starting more requests would only make more to undo.
      if (is_short_ && !slot.request->pages) slot.end = slot.first;
      if (slot.rows() > 0) reserve(slot);
    }
    std::erase_if(paged_,
                  [](const Slot& slot) { return slot.rows() == 0 || !slot.request->pages; });
  }

  void reserve(Slot& slot) {
    Request& request = *slot.request;
    if (!request.pages)
      request.pages.emplace(stepper_.pool(), shareable(request), request.prompt_length(),
                            stretch_of(request));
    PagePool::Sequence& pages = *request.pages;
    for (const std::int64_t length : branches_[&request]) pages.expect_branch(length);
    const std::int64_t wanted = std::min(request.length(), pages.computed() + slot.rows());
    slot.first = pages.computed();
    while ((slot.end = pages.reserve(wanted)) == slot.first) {
      is_short_ = true;
      if (!preempt_for(request)) break;
    }
    const auto is_another_holder = [&](const auto& each) {
      return each.get() != &request && each->pages;
    };
    if (slot.rows() > 0 || std::ranges::any_of(requests_, is_another_holder)) return;
    slot.end = pages.reserve(wanted, true);
    if (slot.rows() > 0) return;
    const std::string& why = stepper_.pool().why_full();
    refuse(request, why.empty() ? cache_is_full(request, stepper_)
                                : fmt::format("prompt {} does not fit: {}", request.index(), why));
  }

  /// Takes the pages of a paused request, or else of the youngest, if that is younger than this.
  /// They stay in the cache until they are really needed, so it loses as little as can be.
  bool preempt_for(const Request& needy) const {
    Request* victim = nullptr;
    for (const auto& each : requests_) {
      if (!each->pages || (victim != nullptr && is_paused(*victim))) continue;
      if (is_paused(*each) || each->id() > needy.id()) victim = each.get();
    }
    if (victim != nullptr) victim->pages.reset();
    return victim != nullptr;
  }

  const Requests& requests_;
  Stepper& stepper_;
  std::vector<Slot> paged_;
  std::vector<Slot> copied_;
  /// For each request, the lengths of its text that others wait for.
  std::map<const Request*, std::vector<std::int64_t>> branches_;
  std::int64_t promised_tokens_ = 0;
  bool is_short_ = false;
};

}  // namespace

std::vector<Request*> ready_requests(const Requests& requests, const Stepper& stepper) {
  std::vector<Request*> ready;
  for (auto each = requests.begin(); each != requests.end() && ready.size() < kMostSequences;
       ++each) {
    Request& request = **each;
    if (!request.is_over() && !is_paused(request) && !refuse_if_too_long(request, stepper))
      ready.push_back(&request);
  }
  return ready;
}

std::vector<Slot> plan_step(const Requests& requests, Stepper& stepper, std::int64_t rows,
                            const Poll& poll) {
  return StepPlanner(requests, stepper).plan(rows, poll);
}

}  // namespace tw::generate
