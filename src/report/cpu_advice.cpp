#include "report/cpu_advice.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

namespace tw::report {
namespace {

std::string in_units(double nanoseconds) {
  if (nanoseconds < 999.5) return fmt::format("{:.0f} ns", nanoseconds);
  if (nanoseconds < 999.5e3) return fmt::format("{:.3g} µs", nanoseconds / 1e3);
  if (nanoseconds < 999.5e6) return fmt::format("{:.3g} ms", nanoseconds / 1e6);
  return fmt::format("{:.2f} s", nanoseconds / 1e9);
}

class CpuAdviser {
 public:
  CpuAdviser(const CpuBreakdown& breakdown, int cores, const CpuCommands& commands, bool on_gpu)
      : commands_(commands),
        breakdown_(breakdown),
        path_(breakdown.summary.critical_path),
        cores_(cores),
        has_threads_(!on_gpu) {}

  std::vector<Advice> advise(double run_seconds) && {
    if (breakdown_.busy == 0) return {};
    if (has_threads_) on_cores();
    on_serial_work();
    on_overhead();
    on_heaviest_kernel();
    on_recording(run_seconds * 1e9);
    return std::move(advice_);
  }

 private:
  using Operator = CpuBreakdown::Operator;
  /// A measured share below this differs from run to run by as much.
  static constexpr double kNoticeable = 0.05;

  double share(double nanoseconds) const { return share_of(nanoseconds, path_.total()); }

  void add(Advice advice) {
    if (advice.stake > 0) advice_.push_back(std::move(advice));
  }

  std::string on_threads(int count) const {
    return commands_.same ? commands_.same->with({"--threads", std::to_string(count)}).text() : "";
  }

  std::string larger_batch() const {
    return commands_.larger_batch ? commands_.larger_batch->text() : "";
  }

  void on_cores() {
    constexpr double kWellUsed = 0.75;
    const double used = share(breakdown_.busy) / cores_;
    const double parallelism = share_of(breakdown_.busy, breakdown_.longest_chain);
    if (used < kWellUsed || parallelism < 1.25 * cores_) return;
    const double doubled = std::max(breakdown_.busy / (2 * cores_), breakdown_.longest_chain);
    add({"threads", 1 - share(doubled), "Use more cores, if the machine has them",
         fmt::format("Cores are in kernels for {} of the run, and the dependencies leave work for "
                     "{:.1f} at a time on average. On {} it would take at least {}.",
                     percent(used), parallelism, 2 * cores_, in_units(doubled)),
         on_threads(2 * cores_)});
  }

  void on_serial_work() {
    const auto worst = std::ranges::max_element(breakdown_.operators, {}, &Operator::idle);
    double idle = 0;
    for (const Operator& op : breakdown_.operators) idle += op.idle;
    if (share(idle) / cores_ < kNoticeable) return;
    add({"serial", share(idle) / cores_, "Give idle cores more work",
         fmt::format("Cores stand idle for {} in all while others run kernels, longest during {} "
                     "({}). A larger batch has more independent tasks, and would cost less for "
                     "each sample.",
                     in_units(idle), worst->name, in_units(worst->idle)),
         larger_batch(), static_cast<int>(worst - breakdown_.operators.begin())});
  }

  void on_overhead() {
    const double overhead = share(path_.setup + path_.waiting);
    if (overhead < kNoticeable) return;
    const std::string figures = fmt::format(
        "The critical path spends {} in setup and {} waiting, over {} tasks whose "
        "kernels average {}.",
        in_units(path_.setup), in_units(path_.waiting), fmt::group_digits(path_.blocks),
        in_units(share_of(path_.kernel, path_.blocks)));
    if (has_threads_ && cores_ > 1 && breakdown_.busy < path_.total()) {
      return add({"one-thread", 1 - share(breakdown_.busy), "Try one thread",
                  fmt::format("{} All kernels together take only {}, less than the run.", figures,
                              in_units(breakdown_.busy)),
                  on_threads(1)});
    }
    add({"overhead", overhead, "Make the tasks larger",
         figures + " Those costs are for each task, so a larger batch spreads them." +
             (has_threads_ ? " Long waits also come from more --threads than there are free cores."
                           : ""),
         larger_batch()});
  }

  void on_heaviest_kernel() {
    constexpr double kDominant = 0.5;
    std::map<std::string, std::int64_t> kernels;
    for (const Operator& op : breakdown_.operators) kernels[op.kernel] += op.path;
    const auto heaviest =
        std::ranges::max_element(kernels, {}, [](const auto& entry) { return entry.second; });
    if (share(heaviest->second) < kDominant) return;
    const auto op = std::ranges::max_element(breakdown_.operators, {}, [&](const Operator& o) {
      return o.kernel == heaviest->first ? o.path : 0;
    });
    advice_.push_back(
        {"kernel", 0, fmt::format("Most of the time is in {}", heaviest->first),
         fmt::format("It takes {} of the critical path, led by {} at {}. Dispatch cannot shorten "
                     "that: it takes more cores, smaller inputs or a smaller model.",
                     percent(share(heaviest->second)), op->name, percent(share(op->path))),
         "", static_cast<int>(op - breakdown_.operators.begin())});
  }

  void on_recording(double median) {
    constexpr double kUntypical = 1.3;
    if (median <= 0 || path_.total() < kUntypical * median) return;
    advice_.push_back(
        {"recording", 0, "The recorded run was slow",
         fmt::format("It took {}, and the median run {}. Recording reads the clock several times "
                     "for each task, and other programs may have taken a core.",
                     in_units(path_.total()), in_units(median))});
  }

  const CpuCommands& commands_;
  const CpuBreakdown& breakdown_;
  const trace::CriticalPath& path_;
  int cores_;
  bool has_threads_;  // Whether a user can choose the number of cores.
  std::vector<Advice> advice_;
};

}  // namespace

std::vector<Advice> advise(const CpuBreakdown& breakdown, int cores, double run_seconds,
                           const CpuCommands& commands, bool on_gpu) {
  return CpuAdviser(breakdown, std::max(cores, 1), commands, on_gpu).advise(run_seconds);
}

}  // namespace tw::report
