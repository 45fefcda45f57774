#include <fmt/format.h>

#include <cmath>

#include "commands.h"
#include "console.h"
#include "distribution_json.h"
#include "fill_timing.h"
#include "paged_attention/attention.h"
#include "support/error.h"

namespace tw::cli {
namespace {

constexpr std::size_t kAttentionSequences = 16;
constexpr std::size_t kAttentionGroups = 256;  // Of four tasks each.
/// For a group and a half. That leaves little that is ready, so some tasks are gated.
constexpr std::size_t kScarceTemporaryBytes = 6400;
constexpr const char* kFillRow = "{:<12}{:>6}{:>7}{:>7}{:>7}{:>9}{:>7}{:>7}{:>7}{:>9}{:>10}\n";

std::string fill_row(FillPolicy policy, const FillTiming& t) {
  const auto cell = [](const trace::Distribution& times, double value) {
    return times.count > 0 ? with_commas(std::llround(value)) : "-";
  };
  return fmt::format(
      kFillRow, name_of(policy), with_commas(t.ready.count), cell(t.ready, t.ready.mean),
      cell(t.ready, t.ready.median), cell(t.ready, t.ready.p99), with_commas(t.gated.count),
      cell(t.gated, t.gated.mean), cell(t.gated, t.gated.median), cell(t.gated, t.gated.p99),
      cell(t.doorbell, t.doorbell.median), with_commas(std::llround(t.task_ns)));
}

}  // namespace

void compare_fill_policies(bool json) {
  paged_attention::Attention attention(kAttentionSequences, kAttentionGroups, 1);
  Runtime recorder({.workers = 1, .temporary_bytes = kScarceTemporaryBytes});
  const auto timings = time_fill_policies(recorder.record([&] { attention.submit(recorder); }));
  const double error = attention.take_error();
  require(error < 1e-5, "the tasks' result is {} away from dense attention", error);

  Report report;
  report.json = {{"tasks", 4 * kAttentionGroups}, {"max_abs_error", error}};
  report.text = fmt::format(
      "Paged attention as {} tasks, on one worker and a dispatcher. Times are nanoseconds from a\n"
      "worker's receipt of a task to the start of its kernel.\n\n{:12}{:>27}{:>30}{:>9}{:>10}\n",
      with_commas(4 * kAttentionGroups), "", "ready tasks", "gated tasks", "from the", "run, for");
  report.text += fmt::format(kFillRow, "policy", "count", "mean", "median", "p99", "count", "mean",
                             "median", "p99", "doorbell", "each task");
  for (std::size_t i = 0; i < timings.size(); ++i) {
    const FillTiming& t = timings[i];
    report.text += fill_row(kFillPolicies[i], t);
    report.json["policies"][name_of(kFillPolicies[i])] = {
        {"ready_receive_to_start", to_json(t.ready)},
        {"gated_receive_to_start", to_json(t.gated)},
        {"doorbell_to_start", to_json(t.doorbell)},
        {"task_ns", t.task_ns}};
  }
  report.print(json);
}

}  // namespace tw::cli
