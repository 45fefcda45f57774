// Setup time under each fill policy, from swimlanes.

#include <numeric>

#include "attention/step.cuh"
#include "harness.cuh"

namespace bench {
namespace {

using tw::cuda::Span;
using Word = std::uint64_t;

struct Summary {
  double mean = 0;
  double median = 0;
  double p99 = 0;
};

/// Receive-to-start of the ready tasks, or doorbell-to-start of the gated ones.
Summary setup_times(const std::vector<tw::SwimlaneRecord>& records, bool gated) {
  std::vector<double> times;
  for (const tw::SwimlaneRecord& record : records) {
    if (record.gated != gated) continue;
    times.push_back(record.started - (gated ? record.released : record.received));
  }
  if (times.empty()) return {};
  std::sort(times.begin(), times.end());
  return {std::accumulate(times.begin(), times.end(), 0.0) / times.size(), times[times.size() / 2],
          times[times.size() * 99 / 100]};
}

/// Prints a row for each policy. Returns what filling adds to the gated tasks' mean.
template <class Runtime>
double compare(const Settings& settings, const std::string& name, const Contest& contest,
               const std::function<void(Runtime&)>& submit) {
  double added = 0;
  for (const tw::FillPolicy policy : tw::kFillPolicies) {
    Runtime runtime({.fill = policy, .stream = settings.stream});
    const double untraced = time_tasks(settings, contest, runtime, [&](int) { submit(runtime); });
    const tw::cuda::TaskGraph graph = runtime.record([&] { submit(runtime); });
    runtime.trace(graph);
    std::vector<tw::SwimlaneRecord> records;
    for (int run = 0; run < 5; ++run) {
      for (tw::SwimlaneRecord& record : runtime.trace(graph).records) {
        records.push_back(std::move(record));
      }
    }
    const Summary ready = setup_times(records, false);
    const Summary gated = setup_times(records, true);
    std::printf("  %-24s %-10s %6.0f %6.0f %6.0f   %6.0f %6.0f %6.0f %9.0f\n", name.c_str(),
                tw::name_of(policy), ready.mean, ready.median, ready.p99, gated.mean, gated.median,
                gated.p99, untraced);
    if (policy == tw::FillPolicy::kSplit) added += gated.mean;
    if (policy == tw::FillPolicy::kDispatcher) added -= gated.mean;
  }
  return added;
}

/// With its two views, a task of `kArguments` words.
template <int kArguments>
struct AddAll {
  using Terms = cuda::std::array<Word, kArguments - 4>;
  static __device__ void run(Span<const Word> from, Span<Word> to, const Terms& terms) {
    if (threadIdx.x != 0) return;
    Word sum = 0;
    for (const Word word : from) sum += word;
    for (const Word term : terms) sum += term;
    to[0] = sum;
  }
};

/// A stencil in which every other step reads only its own column: half the tasks are gated.
template <int kArguments>
double compare_stencil(const Settings& settings) {
  using Kernel = AddAll<kArguments>;
  using Runtime = tw::cuda::Runtime<tw::cuda::Workers<64>, Kernel>;
  constexpr int kSteps = 200;
  const int columns = settings.multiprocessors;
  typename Kernel::Terms terms;
  std::iota(terms.begin(), terms.end(), Word{settings.seed});

  const auto for_each_task = [&](std::span<Word> words, const auto& visit) {
    for (int step = 0; step < kSteps; ++step) {
      for (int column = 0; column < columns; ++column) {
        const int first = std::max(column - step % 2, 0);
        const int last = std::min(column + step % 2, columns - 1);
        visit(words.subspan(step * columns + first, last - first + 1),
              words.subspan((step + 1) * columns + column, 1));
      }
    }
  };
  const std::vector<Word> start((kSteps + 1) * columns, 1);
  std::vector<Word> expected = start;
  for_each_task(expected, [&](std::span<Word> from, std::span<Word> to) {
    to[0] = std::accumulate(from.begin(), from.end(), std::reduce(terms.begin(), terms.end()));
  });

  tw::cuda::Array words(start);
  const Contest contest{.steps = kSteps,
                        .reset = [&] { words.assign(start); },
                        .is_right = [&] { return words.to_host() == expected; }};
  const std::string name = "stencil, " + std::to_string(kArguments) + " arguments";
  return compare<Runtime>(settings, name, contest, [&](Runtime& runtime) {
    for_each_task(words.span(), [&](std::span<Word> from, std::span<Word> to) {
      runtime.template submit<Kernel>("add", tw::in(from), tw::out(to), terms);
    });
  });
}

double compare_attention(const Settings& settings) {
  using namespace attention;
  const Problem problem = random_problem(shape_with_tasks(1024, 8, settings.seed), settings.seed);
  const std::vector<float> expected = reference(problem);
  const Step step(problem, 8);
  const Contest contest{
      .runs = 48,
      .reset = [&] { step.poison(); },
      .is_right = [&] { return worst_error(step.result(), expected) < kTolerance; }};
  return compare<Runtime>(settings, "paged attention", contest,
                          [&](Runtime& runtime) { step.submit(runtime); });
}

}  // namespace

void fill_policies(const Settings& settings) {
  std::printf("\n%-37s %20s   %20s %9s\n", "ns of setup", "receive to start", "doorbell to start",
              "untraced");
  std::printf("%-37s %6s %6s %6s   %6s %6s %6s %9s\n", "", "mean", "median", "p99", "mean",
              "median", "p99", "step");
  const double added = std::max(
      {compare_attention(settings), compare_stencil<6>(settings), compare_stencil<64>(settings)});
  print_target("most ns that a gated fill adds to the mean", added, "<=", 50);
}

}  // namespace bench
