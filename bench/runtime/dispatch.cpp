// The cost of dispatch, beside other task runtimes. docs/figures.md explains the tables.

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <limits>
#include <stdexcept>
#include <thread>

#include "contenders.h"

namespace tw::bench {
namespace {

constexpr std::uint32_t kTasks = 8192;
constexpr double kNone = std::numeric_limits<double>::infinity();
constexpr std::array kModes{Mode::kStreamed, Mode::kReplayed};

const char* name_of(Mode mode) { return mode == Mode::kStreamed ? "streamed" : "replayed"; }

std::vector<Workload> patterns(std::uint32_t tasks) {
  return {Workload::chain(tasks), Workload::independent(tasks), Workload::stencil(tasks, 16),
          Workload::fan(tasks, 64)};
}

Contender serial_loop() {
  return {"serial loop", Mode::kStreamed, [](const Workload& workload, int runs) {
            return time_runs(runs, [&] {
              for (std::uint32_t task = 0; task < workload.size(); ++task) workload.run_task(task);
            });
          }};
}

/// Ours comes first.
Contenders field(Mode mode) {
  Contenders all{tilewright(mode)};
  [[maybe_unused]] const auto enter = [&](const Contenders& peers) {
    std::ranges::copy_if(peers, std::back_inserter(all),
                         [mode](const Contender& peer) { return peer.mode == mode; });
  };
#ifdef WITH_TASKFLOW
  enter(taskflow());
#endif
#ifdef WITH_TBB
  enter(tbb());
#endif
#ifdef WITH_OPENMP
  enter(openmp());
#endif
  return all;
}

/// Nanoseconds per task, by contender and then by workload.
using Table = std::vector<std::vector<double>>;

/// The contenders take turns, so that a change in the machine's state meets all of them.
Table race(const Contenders& contenders, const std::vector<Workload>& workloads, int rounds) {
  constexpr int kRuns = 3;
  std::vector samples(contenders.size(), std::vector<Samples>(workloads.size()));
  Samples crossings;
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t who = 0; who < contenders.size(); ++who) {
      // The last contender's threads must have stopped polling.
      std::this_thread::sleep_for(std::chrono::milliseconds(15));
      crossings.push_back(line_crossing());
      for (std::size_t what = 0; what < workloads.size(); ++what) {
        for (const double time : contenders[who].time(workloads[what], kRuns)) {
          samples[who][what].push_back(time / workloads[what].size());
        }
      }
    }
  }
  std::ranges::sort(crossings);
  std::printf("  (a cache line crossed in %.0f ns; tenth to ninetieth percentile %.0f to %.0f)\n",
              median(crossings), crossings[crossings.size() / 10],
              crossings[crossings.size() * 9 / 10]);
  Table table;
  for (const std::vector<Samples>& row : samples) {
    table.emplace_back();
    for (const Samples& cell : row) table.back().push_back(cell.empty() ? kNone : median(cell));
  }
  return table;
}

void print_heading(const std::vector<Workload>& workloads) {
  std::printf("  %-24s", "");
  for (const Workload& workload : workloads) std::printf("%13s", workload.name.c_str());
  std::printf("\n");
}

void print_row(const std::string& name, const std::vector<double>& values, int decimals) {
  std::printf("  %-24s", name.c_str());
  for (const double value : values) {
    std::isfinite(value) ? std::printf("%13.*f", decimals, value) : std::printf("%13s", "-");
  }
  std::printf("\n");
}

std::vector<double> ratios(std::vector<double> above, const std::vector<double>& below) {
  for (std::size_t i = 0; i < above.size(); ++i) {
    above[i] = std::isfinite(below[i]) ? above[i] / below[i] : kNone;
  }
  return above;
}

void print_against_best(const Contenders& contenders, const Table& table, int decimals) {
  std::vector<double> best(table[0].size(), kNone);
  for (std::size_t who = 0; who < contenders.size(); ++who) {
    print_row(contenders[who].name, table[who], decimals);
    for (std::size_t i = 0; who > 0 && i < best.size(); ++i)
      best[i] = std::min(best[i], table[who][i]);
  }
  print_row("tilewright / best peer", ratios(table[0], best), 2);
}

void check() {
  for (const Workload& pattern : patterns(1024)) {
    const Workload workload = pattern.lasting(500).touching_cells();
    serial_loop().time(workload, 1);
    const std::uint64_t expected = workload.take_checksum();
    for (const Mode mode : kModes) {
      for (const Contender& contender : field(mode)) {
        if (contender.time(workload, 1).empty() || workload.take_checksum() == expected) continue;
        throw std::runtime_error(contender.name + " computes the wrong " + workload.name);
      }
    }
  }
  std::printf("Every contender computes what a serial loop does.\n");
}

void empty_tasks() {
  const std::vector<Workload> workloads = patterns(kTasks);
  for (const Mode mode : kModes) {
    std::printf("Nanoseconds per empty task, %s\n", name_of(mode));
    const Contenders contenders = field(mode);
    const Table table = race(contenders, workloads, 9);
    print_heading(workloads);
    print_against_best(contenders, table, 1);
  }
}

/// The tracker keeps the ranges of the other patterns between runs. These are too many for that.
void new_addresses() {
  std::printf("Nanoseconds per empty task, streamed, each on an address that is not yet tracked\n");
  const std::vector workloads{Workload::independent(8 * kTasks)};
  const Contenders contenders = field(Mode::kStreamed);
  const Table table = race(contenders, workloads, 5);
  print_heading(workloads);
  print_against_best(contenders, table, 1);
}

/// The task length from which the efficiency stays at 80% or more, interpolated on a log scale.
double smallest_efficient_task(std::span<const double> serial, std::span<const double> parallel) {
  constexpr double kWanted = 0.8;
  const auto efficiency = [&](std::size_t i) { return serial[i] / (kThreads * parallel[i]); };
  std::size_t first = serial.size();
  while (first > 0 && efficiency(first - 1) >= kWanted) --first;
  if (first == serial.size()) return kNone;
  if (first == 0) return serial[0];
  const double part =
      (kWanted - efficiency(first - 1)) / (efficiency(first) - efficiency(first - 1));
  return serial[first - 1] * std::pow(serial[first] / serial[first - 1], part);
}

/// One row of smallest efficient tasks, in microseconds, for each contender.
Table granularity(Contenders contenders, const std::vector<Workload>& stencils) {
  constexpr std::size_t kLengths = 13;  // From 0.125 to 16 microseconds.
  std::vector<Workload> workloads;
  for (const Workload& stencil : stencils) {
    for (std::size_t i = 0; i < kLengths; ++i) {
      Workload workload = stencil.lasting(125 * std::pow(128.0, double(i) / (kLengths - 1)));
      if (i > kLengths / 2) workload.tasks.resize(stencil.size() / 4);
      workloads.push_back(std::move(workload));
    }
  }
  contenders.push_back(serial_loop());
  const Table times = race(contenders, workloads, 5);
  Table table(contenders.size() - 1);
  for (std::size_t who = 0; who < table.size(); ++who) {
    for (std::size_t first = 0; first < workloads.size(); first += kLengths) {
      table[who].push_back(smallest_efficient_task({&times.back()[first], kLengths},
                                                   {&times[who][first], kLengths}) /
                           1000);
    }
  }
  print_heading(stencils);
  return table;
}

void print_granularity(Mode mode) {
  std::printf("Smallest task with 80%% parallel efficiency, in microseconds, %s\n", name_of(mode));
  const Contenders contenders = field(mode);
  print_against_best(
      contenders,
      granularity(contenders, {Workload::stencil(1024, 2), Workload::stencil(1024, 16)}), 2);
}

std::vector<Workload> parallel_patterns(std::uint32_t tasks, double nanoseconds) {
  std::vector<Workload> workloads = patterns(tasks);
  workloads[0] = Workload::stencil(tasks, 2);
  for (Workload& workload : workloads) workload = workload.lasting(nanoseconds).touching_cells();
  return workloads;
}

void speedup() {
  std::printf("Speed of streamed 2-microsecond tasks, over that of a serial loop\n");
  const std::vector<Workload> workloads = parallel_patterns(kTasks, 2000);
  Contenders contenders = field(Mode::kStreamed);
  contenders.push_back(serial_loop());
  const Table table = race(contenders, workloads, 5);
  print_heading(workloads);
  for (std::size_t who = 0; who + 1 < table.size(); ++who) {
    print_row(contenders[who].name, ratios(table.back(), table[who]), 2);
  }
}

/// Races two settings of our own runtime.
void compare(const char* title, const RuntimeOptions& base, const RuntimeOptions& changed,
             std::uint32_t tasks, std::initializer_list<int> lengths) {
  for (const Mode mode : kModes) {
    for (const int length : lengths) {
      std::printf("%s: nanoseconds per task of %d ns, %s\n", title, length, name_of(mode));
      const std::vector<Workload> workloads = parallel_patterns(tasks, length);
      const Table table = race({tilewright(mode, base), tilewright(mode, changed)}, workloads, 9);
      print_heading(workloads);
      print_row("default", table[0], 0);
      print_row(title, table[1], 0);
      print_row("ratio", ratios(table[1], table[0]), 2);
    }
  }
}

void gating() {
  compare("gating off", {.workers = kThreads}, {.workers = kThreads, .gating = false}, 2048,
          {500, 2000});
}

void gating_with_dispatcher() {
  std::printf("One worker and a dedicated dispatcher: nanoseconds per task of 2000 ns, replayed\n");
  const std::vector workloads{Workload::chain(2048).lasting(2000).touching_cells()};
  RuntimeOptions options{.workers = 1, .dispatcher = Dispatcher::kDedicated};
  const Contender gated = tilewright(Mode::kReplayed, options);
  options.gating = false;
  const Table table =
      race({gated, tilewright(Mode::kReplayed, options), serial_loop()}, workloads, 15);
  print_heading(workloads);
  print_row("default", table[0], 0);
  print_row("gating off", table[1], 0);
  print_row("serial loop", table[2], 0);
}

void crowding() { compare("8 workers", {.workers = kThreads}, {.workers = 8}, 4096, {0, 2000}); }

void swimlane() {
  compare("swimlane on", {.workers = kThreads}, {.workers = kThreads, .swimlane = true}, 2048,
          {2000});
}

/// Each contender gets a process of its own. Its threads start after the fork.
void memory() {
  constexpr int kMostSeconds = 20;
  std::printf("Peak resident megabytes for ten million streamed empty tasks\n");
  std::vector workloads{Workload::chain(kTasks), Workload::stencil(kTasks, 16)};
  for (Workload& workload : workloads) workload.passes = 10'000'000 / workload.size() + 1;
  print_heading(workloads);
  for (const Contender& contender : field(Mode::kStreamed)) {
    std::vector<double> megabytes;
    std::string notes;
    for (const Workload& workload : workloads) {
      const pid_t child = fork();
      if (child == 0) {
        Workload trial = Workload::chain(1);
        trial.passes = 2;
        if (contender.time(trial, 1).empty()) _exit(1);  // It cannot stream.
        alarm(kMostSeconds);
        contender.time(workload, 0);
        _exit(0);
      }
      int status = 0;
      rusage usage{};
      const bool ended = child > 0 && wait4(child, &status, 0, &usage) == child;
      const bool late = ended && WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM;
      const bool ran = late || (ended && status == 0);
      if (late)
        notes +=
            "  (" + workload.name + " was stopped after " + std::to_string(kMostSeconds) + " s)\n";
      megabytes.push_back(ran ? static_cast<double>(usage.ru_maxrss) * 1024 / 1e6 : kNone);
    }
    print_row(contender.name, megabytes, 1);
    std::printf("%s", notes.c_str());
  }
}

}  // namespace
}  // namespace tw::bench

int main(int argc, char** argv) {
  using namespace tw::bench;
  static constexpr auto kSections = std::to_array<Section>({
      {"memory", memory},  // First, since a process that has had threads cannot fork safely.
      {"check", check},
      {"empty", empty_tasks},
      {"new-addresses", new_addresses},
      {"grain-streamed", [] { print_granularity(Mode::kStreamed); }},
      {"grain-replayed", [] { print_granularity(Mode::kReplayed); }},
      {"speedup", speedup},
      {"gating", gating},
      {"gating-dedicated", gating_with_dispatcher},
      {"crowding", crowding},
      {"swimlane", swimlane},
  });
  return run_sections(kSections, argc, argv);
}
