#pragma once

#include "generate/request.h"
#include "generate/stepper.h"

namespace tw::generate {

/// That run at a time. More take the cache's memory, and are no faster.
inline constexpr int kMostSequences = 64;
/// A request with so many tokens that nobody has read pauses, since its reader may be gone.
inline constexpr int kMostUnread = 64;

/// A request's rows in one step: its text from `first` to `end`, and then a draft.
struct Slot {
  Request* request;
  std::int64_t first;
  std::int64_t end;
  /// Whether it has just the newest token of its reply to compute.
  bool decodes = false;
  Tokens draft = {};

  std::int64_t rows() const { return end - first + std::ssize(draft); }
};

using Requests = std::list<std::shared_ptr<Request>>;  // The oldest first.

/// Spends a budget of rows on the requests, and gets the pages for those rows. There are no phases:
/// each request is behind its text by some tokens, and catches up as far as it can. If pages are
/// short, younger requests give theirs to older ones. One that cannot fit alone fails.
std::vector<Slot> plan_step(const Requests& requests, Stepper& stepper, std::int64_t rows,
                            const Poll& poll);

/// The requests that could run now, the oldest first. One that has grown too long fails.
std::vector<Request*> ready_requests(const Requests& requests, const Stepper& stepper);

}  // namespace tw::generate
