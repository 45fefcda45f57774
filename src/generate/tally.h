#pragma once

#include "generate/request.h"

namespace tw::generate {

/// Gathers the updates of one call's requests into its result.
class Tally {
 public:
  explicit Tally(std::size_t prompts);

  /// Takes the request's update, and returns it too.
  Update take_from(Request& request);
  /// Whether every request has its first token, or has ended.
  bool have_all_begun() const { return unbegun_ == 0; }
  /// All but `prefill_seconds`.
  Generation result() const;

 private:
  Generation gathered_;
  std::vector<Request::Pace> paces_;
  std::size_t unbegun_;
};

}  // namespace tw::generate
