// Many dependent steps over columns of 32 words. A peer launches one kernel for each step, with a
// block for each column; the runtime gets one task for each column of each step.

#include <numeric>
#include <random>

#include "harness.cuh"

namespace bench {
namespace {

using tw::cuda::Span;
using Word = std::uint32_t;

constexpr int kThreads = 64;
constexpr int kWords = 32;

struct Pattern {
  int columns;
  int steps;
  int reach;  // A column reads this many neighbours on either side: 0 or 1.
  int shortest_ns = 0;
  int longest_ns = 0;
  unsigned seed = 0;

  __host__ __device__ int left_of(int column) const { return column < reach ? 0 : column - reach; }
  __host__ __device__ int right_of(int column) const {
    return column + reach < columns ? column + reach : column;
  }
  /// A hash, so that a peer's block need not load it.
  __host__ __device__ int length_ns(int step, int column) const {
    if (longest_ns == 0) return 0;
    std::uint64_t bits = (std::uint64_t{seed} << 32) + step * columns + column;
    bits = (bits ^ bits >> 31) * 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 29) * 0xD6E8FEB86659FD93;
    bits = (bits ^ bits >> 32) * 0xD6E8FEB86659FD93;
    return shortest_ns + static_cast<int>((bits >> 32) * (longest_ns - shortest_ns + 1) >> 32);
  }
};

__host__ __device__ Word blend(Word left, Word middle, Word right) {
  return 2 * left + 3 * middle + 4 * right + 1;
}

struct Blend {
  static __device__ void run(Span<const Word> left, Span<const Word> middle, Span<const Word> right,
                             Span<Word> result, int cycles) {
    const unsigned i = threadIdx.x;
    if (i >= kWords) return;
    const long long began = cycles > 0 ? clock64() : 0;
    const Word blended = blend(left[i], middle[i], right[i]);
    while (cycles > 0 && clock64() - began < cycles) continue;
    result[i] = blended;
  }
};

struct ListedBlend {
  static __device__ void run(tw::cuda::Task& /*task*/, Span<const Word> left,
                             Span<const Word> middle, Span<const Word> right, Span<Word> result,
                             int cycles) {
    Blend::run(left, middle, right, result, cycles);
  }
};

using Runtime = tw::cuda::Runtime<tw::cuda::Workers<kThreads, 8>, Blend>;
using Lists = tw::cuda::ListRuntime<kThreads, ListedBlend>;

__global__ void blend_step(Overlap overlap, Pattern pattern, int step, float cycles_per_ns,
                           const Word* from, Word* to) {
  allow_successor(overlap);
  const int column = blockIdx.x;
  const int cycles = pattern.length_ns(step, column) * cycles_per_ns;
  const auto input = [&](int at) { return Span<const Word>(from + at * kWords, kWords); };
  const auto left = input(pattern.left_of(column));
  const auto right = input(pattern.right_of(column));
  await_predecessor(overlap);
  Blend::run(left, input(column), right, {to + column * kWords, kWords}, cycles);
}

std::vector<Word> run_on_host(const Pattern& pattern, std::vector<Word> row) {
  std::vector<Word> next(row.size());
  for (int step = 0; step < pattern.steps; ++step) {
    for (int column = 0; column < pattern.columns; ++column) {
      for (int i = 0; i < kWords; ++i) {
        next[column * kWords + i] =
            blend(row[pattern.left_of(column) * kWords + i], row[column * kWords + i],
                  row[pattern.right_of(column) * kWords + i]);
      }
    }
    row.swap(next);
  }
  return row;
}

/// The speed-up over a barrier after each step, if dispatch were free for both.
double ideal_speed_up(const Pattern& pattern) {
  std::vector<double> ends(pattern.columns);
  double with_barriers = 0;
  for (int step = 0; step < pattern.steps; ++step) {
    const std::vector<double> before = ends;
    int longest = 0;
    for (int c = 0; c < pattern.columns; ++c) {
      longest = std::max(longest, pattern.length_ns(step, c));
      ends[c] = pattern.length_ns(step, c) +
                std::max({before[pattern.left_of(c)], before[c], before[pattern.right_of(c)]});
    }
    with_barriers += longest;
  }
  return with_barriers / *std::max_element(ends.begin(), ends.end());
}

/// Prints rows for strands and lists, and returns the better speed-up over the best graph. The
/// steps must be even.
double compare(const Settings& settings, const std::string& name, const Pattern& pattern) {
  std::vector<Word> start(pattern.columns * kWords);
  std::generate(start.begin(), start.end(), std::mt19937(settings.seed));
  const std::vector<Word> expected = run_on_host(pattern, start);
  tw::cuda::Array<Word> rows[2]{tw::cuda::Array(start), tw::cuda::Array(start)};
  const Contest contest{.steps = pattern.steps,
                        .reset = [&] { rows[0].assign(start), rows[1].assign(start); },
                        .is_right = [&] { return rows[0].to_host() == expected; }};
  const float cycles_per_ns = settings.cycles_per_ns;

  const PeerTimes peers = time_peers(settings, contest, [&](int, Overlap overlap) {
    for (int step = 0; step < pattern.steps; ++step) {
      launch(settings, overlap, blend_step, pattern.columns, kWords, pattern, step, cycles_per_ns,
             rows[step % 2].data(), rows[1 - step % 2].data());
    }
  });

  const auto submit_all = [&](auto submit) {
    const auto words = [&](int row, int column) {
      return rows[row % 2].span().subspan(column * kWords, kWords);
    };
    for (int step = 0; step < pattern.steps; ++step) {
      for (int c = 0; c < pattern.columns; ++c) {
        submit(tw::in(words(step, pattern.left_of(c))), tw::in(words(step, c)),
               tw::in(words(step, pattern.right_of(c))), tw::out(words(step + 1, c)),
               static_cast<int>(pattern.length_ns(step, c) * cycles_per_ns));
      }
    }
  };
  Runtime runtime({.stream = settings.stream});
  const double in_strands = time_tasks(settings, contest, runtime, [&](int) {
    submit_all([&](auto... args) { runtime.submit<Blend>("blend", args...); });
  });
  print_row(name, peers, in_strands);
  // The lists are not told the tasks' lengths, which the others do not know either.
  Lists lists({.pages = 1, .stream = settings.stream});
  const double in_lists = time_tasks(settings, contest, lists, [&](int) {
    submit_all([&](auto... args) { lists.submit<ListedBlend>("blend", {}, args...); });
  });
  print_row("  in lists", peers, in_lists);
  return peers.best_graph() / std::min(in_strands, in_lists);
}

}  // namespace

void chain_and_stencils(const Settings& settings) {
  const int width = settings.multiprocessors;
  const auto wide = [](int columns) { return ", " + std::to_string(columns) + " wide"; };
  print_heading("ns per step");

  const double chain = compare(settings, "chain", {.columns = 1, .steps = 2000, .reach = 0});
  print_target("time / best graph's", 1 / chain, "<=", 0.5);
  compare(settings, "chains" + wide(width), {.columns = width, .steps = 2000, .reach = 0});

  const double equal =
      compare(settings, "stencil" + wide(width), {.columns = width, .steps = 2000, .reach = 1});
  print_target("time / best graph's", 1 / equal, "<=", 1);

  const Pattern uneven{width, 1000, 1, 1000, 10000, settings.seed};
  print_target("speed-up", compare(settings, "stencil" + wide(width) + ", 1 to 10 us", uneven),
               ">=", 1.15);
  std::printf("    with free dispatch, the critical path allows %.2f\n", ideal_speed_up(uneven));

  for (const int columns : {4 * width, 16 * width}) {
    compare(settings, "stencil" + wide(columns), {.columns = columns, .steps = 200, .reach = 1});
  }
}

}  // namespace bench
