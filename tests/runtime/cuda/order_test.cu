// Results and swimlanes, against running the tasks one by one on the host.

#include <algorithm>
#include <cub/block/block_reduce.cuh>
#include <tilewright/cuda/runtime.cuh>

#include "device_test.cuh"
#include "random_program.h"

namespace tw::cuda::test {
namespace {

/// Uses a block-wide library routine, barriers and shared memory, as users' kernels do.
template <int kThreads>
struct Stir {
  static __device__ void run(View2D<const Word> source, View2D<Word> target, Word salt,
                             std::uint32_t delay) {
    using Reduce = cub::BlockReduce<Word, kThreads>;
    __shared__ typename Reduce::TempStorage scratch;
    __shared__ Word digest;
    const unsigned width = source.columns;
    Word sum = 0;
    for (unsigned i = threadIdx.x; i < source.rows * width; i += blockDim.x) {
      sum += digest_term(source(i / width, i % width), i);
    }
    sum = Reduce(scratch).Sum(sum);
    if (threadIdx.x == 0) digest = sum + salt;
    __syncthreads();
    for (const long long began = clock64(); clock64() - began < delay;) continue;
    // Backwards, so that small targets are written by a warp that rings no doorbell.
    const unsigned columns = target.columns;
    for (unsigned i = blockDim.x - 1 - threadIdx.x; i < target.rows * columns; i += blockDim.x) {
      Word& word = target(i / columns, i % columns);
      word = stirred(word, digest);
    }
  }

  static __device__ void prefetch(View2D<const Word> source, View2D<Word>, Word, std::uint32_t) {
    cuda::prefetch(Span<const Word>(source.data, source.columns));
  }
};

/// The most arguments that a task can have, which makes windows short.
struct Widest {
  static __device__ void run(Span<Word> total, const ::cuda::std::array<Word, 124>& terms) {
    if (threadIdx.x != 0) return;
    for (const Word term : terms) total[0] = stirred(total[0], term);
  }
};

using OneWarp = Runtime<Workers<32>, Widest, Stir<32>>;
using FourWarps = Runtime<Workers<128, 4>, Stir<128>>;

template <class Kernel, class AnyRuntime>
TaskGraph record(AnyRuntime& runtime, std::span<const RandomTask> tasks, Word* matrix) {
  return runtime.record([&] {
    for (const RandomTask& task : tasks) {
      runtime.template submit<Kernel>("stir", in(task.source.in(matrix)),
                                      inout(task.target.in(matrix)), task.salt, task.delay);
    }
  });
}

template <class AnyRuntime, class Kernel>
void compare_random_graphs() {
  const int worker_counts[] = {0, 1, 2, 7, 40};
  for (unsigned seed = 0; seed < (under_sanitizer() ? 15 : 300); ++seed) {
    std::mt19937 random(seed);
    const auto tasks = random_program(random, 1 + random() % (under_sanitizer() ? 200 : 3000));
    std::vector<Word> expected = random_matrix(random);
    const Array matrix(expected);
    AnyRuntime runtime({.workers = worker_counts[seed % 5], .fill = kFillPolicies[seed % 3]});
    const TaskGraph graph = record<Kernel>(runtime, tasks, matrix.data());
    for (int replay = 0; replay < 3; ++replay) {
      runtime.launch(graph);
      run_serially(tasks, expected);
    }
    runtime.wait();
    if (matrix.to_host() != expected) throw std::logic_error("seed " + std::to_string(seed));
  }
}

DEVICE_TEST(random_graphs_equal_serial_order) { compare_random_graphs<FourWarps, Stir<128>>(); }

DEVICE_TEST(random_graphs_equal_serial_order_on_workers_of_one_warp) {
  compare_random_graphs<OneWarp, Stir<32>>();
}

DEVICE_TEST(the_largest_arguments_arrive_under_each_policy) {
  for (const FillPolicy policy : kFillPolicies) {
    OneWarp runtime({.fill = policy});
    const Array total(std::vector<Word>{1});
    std::mt19937 random(1);
    Word expected = 1;
    for (int task = 0; task < 50; ++task) {
      ::cuda::std::array<Word, 124> terms;
      for (Word& term : terms) expected = stirred(expected, term = random());
      runtime.submit<Widest>("widest", inout(total.span()), terms);
    }
    runtime.wait();
    REQUIRE(total.to_host()[0] == expected);
  }
}

DEVICE_TEST(a_swimlane_shows_the_order_that_was_kept) {
  constexpr std::int64_t kClockTickNs = 1100;  // Of the coarsest supported device.
  for (unsigned seed = 0; seed < 6; ++seed) {
    std::mt19937 random(seed);
    const auto tasks = random_program(random, 300);
    std::vector<Word> expected = random_matrix(random);
    const Array matrix(expected);
    FourWarps runtime({.workers = seed < 3 ? 0 : 5, .fill = kFillPolicies[seed % 3]});
    const Swimlane lanes = runtime.trace(record<Stir<128>>(runtime, tasks, matrix.data()));
    run_serially(tasks, expected);
    REQUIRE(matrix.to_host() == expected);
    REQUIRE(lanes.records.size() >= tasks.size());
    REQUIRE(std::ranges::any_of(lanes.records, &SwimlaneRecord::gated));
    for (const SwimlaneRecord& task : lanes.records) {
      REQUIRE(task.core < lanes.cores);
      REQUIRE(std::ranges::is_sorted(std::array{task.submitted, task.dispatched, task.received,
                                                task.released, task.started, task.finished}));
      for (const TaskId id : task.producers) {
        const SwimlaneRecord& producer = lanes.records.at(static_cast<std::size_t>(id));
        REQUIRE(under_sanitizer() || producer.finished <= task.started + kClockTickNs);
      }
    }
  }
}

RandomTask on_word(std::size_t source, std::size_t target, std::uint32_t delay) {
  return {{0, source, 1, 1}, {0, target, 1, 1}, 1, delay};
}

Swimlane trace(const std::vector<RandomTask>& tasks, int workers) {
  const Array matrix(std::vector<Word>(kRows * kColumns));
  FourWarps runtime({.workers = workers});
  return runtime.trace(record<Stir<128>>(runtime, tasks, matrix.data()));
}

DEVICE_TEST(chains_stay_on_their_workers) {
  std::vector<RandomTask> tasks;
  for (int i = 0; i < 400; ++i) tasks.push_back(on_word(i % 10, i % 10, 0));
  const Swimlane lanes = trace(tasks, 3);
  for (int i = 10; i < 400; ++i) {
    REQUIRE(lanes.records[i].core == lanes.records[i % 10].core && !lanes.records[i].gated);
  }
}

DEVICE_TEST(ready_work_goes_round_a_long_task) {
  if (under_sanitizer()) return;
  // Task 3 waits for the long task 0. The other worker must park it to reach the tasks after it.
  std::vector tasks{on_word(0, 0, 50'000'000), on_word(1, 1, 0), on_word(1, 1, 0), on_word(0, 1, 0),
                    on_word(2, 2, 0),          on_word(2, 2, 0), on_word(2, 2, 0)};
  for (int i = 3; i < 50; ++i) tasks.push_back(on_word(2, i, 0));
  const Swimlane lanes = trace(tasks, 2);
  for (std::size_t i = 4; i < tasks.size(); ++i) {
    REQUIRE(lanes.records[i].finished < lanes.records[0].finished);
  }
  REQUIRE(!lanes.records[3].gated);
}

}  // namespace
}  // namespace tw::cuda::test
