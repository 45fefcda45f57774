#pragma once

#include "generate/speculator.h"

namespace tw::generate {

/// Owns the requests of one model, and moves them on together. One thread at a time calls it.
class Scheduler {
 public:
  /// A step has at most `rows` rows. Without a speculator it checks no drafts.
  Scheduler(Stepper& stepper, std::int64_t rows, std::unique_ptr<Speculator> speculator = {});
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  ~Scheduler();

  /// The spec has been validated. The caller takes the request's updates from it.
  std::shared_ptr<Request> add(Request::Spec spec);
  /// Runs the model once, if any request has work. An error ends only the request that caused it.
  /// If `poll` throws, the rows that were not finished run again in the next step.
  void step(const Poll& poll);
  /// Frees the request's pages at once.
  void cancel(Request& request);

  /// The time of all steps so far, and of those that had rows of a prompt.
  struct Clock {
    double seconds = 0;
    double prompt_seconds = 0;
  };
  const Clock& clock() const { return clock_; }
  /// Of the requests in the last step.
  const std::vector<Usage>& last_usage() const { return last_usage_; }

 private:
  using Slots = std::span<Slot>;

  void drop_ended();
  /// Returns how many steps it made.
  std::int64_t run_paged(Slots slots, const Poll& poll);
  void step_on_chip(ChipSteps& chip, const Poll& poll);
  void run_copied(Slot& slot, const Poll& poll);
  void add_drafts(Slots slots, const Poll& poll);
  std::int64_t room_to_look_ahead(const Slot& slot, std::int64_t most, const Poll& poll);
  std::int64_t run_ahead(Slots slots, const Poll& poll);
  Tensor logits_of(Slots slots, const Poll& poll);
  void read_logits(Slot& slot, std::span<float> logits);
  void fail_culprits(Slots slots, const std::exception_ptr& error, const Poll& poll);
  void note_progress(const Slot& slot);
  void note_time(Slots slots, double seconds, std::int64_t steps);

  Stepper& stepper_;
  const std::int64_t most_rows_;
  std::int64_t rows_;  // Fewer than that, after a step found no memory for its values.
  std::unique_ptr<Speculator> speculator_;
  Requests requests_;
  RequestId last_id_ = 0;
  Clock clock_;
  double draft_seconds_ = 0;  // The draft model's, in this step.
  std::vector<Usage> last_usage_;
};

}  // namespace tw::generate
