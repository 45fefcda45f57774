#pragma once

#include <optional>

#include "targets/ipu21/compile/build.h"
#include "targets/ipu21/compile/share.h"
#include "targets/ipu21/mid/gemm_grid.h"

namespace tw::ipu {

/// Finds a plan in three levels. The planner's estimates shortlist each choice. The low estimate of
/// the whole plan then tries changing one choice at a time, the most promising first. The closest
/// calls are finally scheduled, and the scheduled time decides. Nothing depends on a clock.
class Search {
 public:
  /// `plan` is the chip's own, and replaces that of the options. The other arguments must outlive
  /// the search.
  Search(const Share& share, const Plan& plan, const CompileOptions& options, Stages& stages);

  /// The result can be emitted. Throws mid::DoesNotFit, or Error for a pinned choice that cannot
  /// be.
  Build run();
  /// The same, where the plan is that of another chip's build, which may then serve as it is.
  Build run_like(const Build& twin);

  /// `base` with one answer changed. What follows from it is planned anew, unless it was pinned or
  /// improved on. Nothing if that answer is not possible.
  std::optional<Candidate> vary(const Candidate& base, const mid::Question& question,
                                const mid::Answer& answer);

  /// Whether one of the planner's own plans fits with room to spare. `run` falls back on it.
  bool fits_easily() &&;
  int plans_estimated() const { return plans_estimated_; }
  int plans_scheduled() const { return plans_scheduled_; }

 private:
  struct Change {
    mid::Question question;
    mid::Answer answer;
  };
  struct CloseCall {
    Change change;
    /// What scheduling might gain, if the estimate is off.
    Cycles hope;
  };

  mid::Options planning(double scratch_share, int most_halvings);
  Candidate price(mid::Options planning, const low::Options& lowering);
  Candidate first_candidate(std::size_t& leanness, const low::Options& lowering);
  std::vector<Change> most_promising(
      const Candidate& best, const std::map<mid::Question, std::vector<mid::Answer>>& tried) const;
  Candidate cautious_candidate();
  Candidate descend(Candidate best);
  void note_close_call(const Candidate& kept, const Candidate& rival, Change change);
  Build decide_close_calls(Build best);
  bool keeps_pins(const Candidate& candidate) const;

  const Share& share_;
  const CompileOptions& options_;
  Stages& stages_;
  mid::Choices pinned_;
  std::optional<std::int64_t> most_fragments_;
  mid::GridShortlists shortlists_;
  low::Estimator estimator_;
  /// Memory to leave free on each tile, for the gaps that placement cannot avoid.
  std::int64_t margin_bytes_;
  std::map<mid::Question, CloseCall> close_calls_;
  int plans_estimated_ = 0;
  int plans_scheduled_ = 0;
};

}  // namespace tw::ipu
