// A ListRuntime against running the tasks one by one on the host. It also runs on the emulator.

#include <algorithm>
#include <numeric>
#include <tilewright/cuda/list_runtime.cuh>

#include "device_test.cuh"
#include "random_program.h"
#include "runtime/cuda/device.h"

namespace tw::cuda::test {
namespace {

constexpr std::uint32_t kListThreads = 64;
constexpr std::size_t kTableRows = 3;
constexpr std::size_t kTableColumns = 400;
constexpr std::uint32_t kPageWords = 96;

/// Which part of a constant table a task stages, and how much of that it takes.
struct TableUse {
  std::uint32_t first = 0, rows = 0, columns = 0, slice = 4;
  std::uint32_t taken_columns = 0;
};

/// As Stir in order_test.cu, with a staged view in the digest.
template <class Task>
struct StagedStir {
  static __device__ void run(Task& task, View2D<const Word> source, View2D<Word> target, Word salt,
                             TableUse use) {
    Word sum = 0;
    for (unsigned i = threadIdx.x; i < source.rows * source.columns; i += task.threads()) {
      sum += digest_term(source(i / source.columns, i % source.columns), i);
    }
    for (unsigned first = 0; first < use.taken_columns; first += use.slice) {
      const Word* page = task.template next_page<Word>();
      for (unsigned i = threadIdx.x; i < use.rows * use.slice; i += task.threads()) {
        const unsigned column = first + i % use.slice;
        if (column < use.columns) sum += digest_term(page[i], i / use.slice * 1000 + column);
      }
    }
    task.template scratch<Word>()[threadIdx.x] = sum;
    task.sync();
    Word digest = salt + task.round() + task.parameter(1);
    for (unsigned i = 0; i < task.threads(); ++i) digest += task.template scratch<Word>()[i];
    const unsigned columns = target.columns;
    for (unsigned i = task.threads() - 1 - threadIdx.x; i < target.rows * columns;
         i += task.threads()) {
      Word& word = target(i / columns, i % columns);
      word = stirred(word, digest);
    }
  }
};

template <class Task>
struct CountTo {
  static __device__ void run(Task& task, Span<Word> count) {
    if (threadIdx.x == task.threads() - 1 && ++count[0] == task.parameter(0)) task.stop();
  }
};

/// Fails if the first parameter is its own number.
template <class Task>
struct Refuse {
  static __device__ void run(Task& task, Span<Word> /*order*/, Word number) {
    if (threadIdx.x == 40 && task.parameter(0) == number) task.raise("a bad index", -7);
  }
};

template <class Task>
struct Dawdle {
  static __device__ void run(Task& task, Span<Word> /*order*/) {
    const std::int64_t end = detail::DeviceMemory::nanoseconds() + task.parameter(0);
    while (threadIdx.x == 0 && detail::DeviceMemory::nanoseconds() < end) continue;
  }
};

template <class Task>
using Lists =
    ListRuntime<kListThreads, StagedStir<Task>, CountTo<Task>, Refuse<Task>, Dawdle<Task>>;

/// Runs once for a worker that loads its own pages, and once for one with a loader warp.
#define LISTS_TEST(name)                                          \
  template <class Task>                                           \
  void name##_with();                                             \
  DEVICE_TEST(name) { name##_with<Task>(); }                      \
  DEVICE_TEST(name##_pipelined) { name##_with<PipelinedTask>(); } \
  template <class Task>                                           \
  void name##_with()

ListOptions small_pages(int workers) {
  return {.workers = workers,
          .shared_bytes = kListThreads * sizeof(Word),
          .page_bytes = kPageWords * sizeof(Word),
          .pages = 2};
}

struct ListedStir {
  RandomTask task;
  TableUse use;
  LiveIf live;
};

std::vector<ListedStir> random_stirs(std::mt19937& random, std::size_t count) {
  std::vector<ListedStir> stirs;
  const auto words = [&](std::uint32_t most) -> std::uint32_t {
    return 4 * (1 + random() % (most / 4));
  };
  for (const RandomTask& task : random_program(random, count)) {
    ListedStir& stir = stirs.emplace_back(ListedStir{task, {}, {}});
    if (random() % 4 == 0) stir.live = {static_cast<std::uint32_t>(random() % 3), 0};
    if (random() % 2 == 0) continue;
    TableUse& use = stir.use;
    use.rows = 1 + random() % kTableRows;
    use.slice = words(kPageWords / use.rows);
    use.columns = words(std::min<std::uint32_t>(6 * use.slice, kTableColumns / 2));
    use.first = words(kTableColumns / 2);
    use.taken_columns =
        random() % 4 == 0 ? random() % use.columns / use.slice * use.slice : use.columns;
  }
  return stirs;
}

template <class Task>
ListGraph record_stirs(Lists<Task>& runtime, const std::vector<ListedStir>& stirs, Word* matrix,
                       Word* table) {
  return runtime.record([&] {
    for (const auto& [task, use, live] : stirs) {
      const View2D view{table + use.first, use.rows, use.columns, kTableColumns};
      runtime.template submit<StagedStir<Task>>(
          "stir", TaskOptions{.staged = staged(view, use.slice), .live = live},
          in(task.source.in(matrix)), inout(task.target.in(matrix)), task.salt, use);
    }
  });
}

void stir_on_host(const std::vector<ListedStir>& stirs, const RunOptions& options,
                  const std::vector<Word>& table, std::vector<Word>& matrix) {
  for (Word round = 0; round < options.most_rounds; ++round) {
    for (const auto& [task, use, live] : stirs) {
      if (live.parameter == 0 && live.row >= options.parameters[0]) continue;
      Word digest = digest_of(task, matrix.data()) + round + options.parameters[1];
      for (std::size_t row = 0; row < use.rows; ++row) {
        for (std::size_t column = 0; column < use.taken_columns; ++column) {
          digest +=
              digest_term(table[row * kTableColumns + use.first + column], row * 1000 + column);
        }
      }
      stir(task, digest, matrix.data());
    }
  }
}

LISTS_TEST(lists_give_the_serial_result_in_every_round_and_launch) {
  const int worker_counts[] = {0, 1, 2, 7};
  for (unsigned seed = 0; seed < (under_sanitizer() ? 24 : 150); ++seed) {
    std::mt19937 random(seed);
    const auto stirs = random_stirs(random, 1 + random() % (under_sanitizer() ? 200 : 3000));
    const std::vector<Word> table = random_matrix(random);
    std::vector<Word> expected = random_matrix(random);
    const Array matrix(expected);
    const Array device_table(table);
    ListOptions options = small_pages(worker_counts[seed % 4]);
    options.pages = seed % 3 * 3 + seed % 2;
    options.stages_ahead = seed % 5 != 0;
    Lists<Task> runtime(options);
    const ListGraph graph = record_stirs(runtime, stirs, matrix.data(), device_table.data());
    for (std::uint32_t launch = 0; launch < 4; ++launch) {
      const RunOptions run{{3 - launch, launch / 2}, 1 + (seed + launch) % 3};
      runtime.launch(graph, run);
      stir_on_host(stirs, run, table, expected);
    }
    runtime.wait();
    REQUIRE(matrix.to_host() == expected);
  }
}

/// Pages come from several views in turn. Each word of the table is its own index.
struct AddPages {
  static __device__ void run(PipelinedTask& task, Span<Word> digest, Word pages) {
    for (Word page = 0; page < pages; ++page) {
      const Word first = *task.next_page<Word>();
      if (threadIdx.x == 0) digest[0] = digest[0] * 100 + first;
    }
  }
};

DEVICE_TEST(a_task_takes_the_pages_of_several_views_in_order) {
  std::vector<Word> words(kTableColumns);
  std::iota(words.begin(), words.end(), 0);
  const Array table(words);
  const auto view = [&](std::size_t first, std::size_t count) {
    return staged(View2D{table.data() + first, 1, count, 0}, 8);
  };
  for (const bool stages_ahead : {true, false}) {
    ListOptions options = small_pages(1);
    options.stages_ahead = stages_ahead;
    ListRuntime<kListThreads, AddPages> runtime(options);
    const Array digests(std::vector<Word>(2));
    runtime.run(runtime.record([&] {
      for (int i = 0; i < 2; ++i) {
        const detail::PackedTask<detail::Packable<AddPages>> task(out(digests.span().subspan(i, 1)),
                                                                  Word{4});
        const std::array more{view(12, 4), view(20 + 4 * i, 8)};
        runtime.submit_packed({"add", 0, task.bytes(), task.accesses, {}}, {view(40, 12)}, {more});
      }
    }));
    REQUIRE((digests.to_host() == std::vector<Word>{40'48'12'20, 40'48'12'24}));
  }
}

/// The smallest GPUs have 100 KiB, of which CUDA keeps one.
DEVICE_TEST(a_worker_has_all_of_a_small_shared_memory_and_not_all_of_a_large_one) {
  const std::size_t bytes = detail::Device().spare_shared_bytes(
      detail::list_kernel<kListThreads, detail::ListTable<AddPages>>(), 1);
  REQUIRE(bytes >= 98 << 10 && bytes < 196 << 10);
}

LISTS_TEST(a_task_ends_the_rounds_and_the_next_launch_starts_afresh) {
  Lists<Task> runtime(small_pages(3));
  const Array counts(std::vector<Word>{0, 100, 200});
  const Array table{std::vector<Word>(kTableColumns)};
  // So that pages of the next round are on their way when a launch stops.
  const TaskOptions loading{staged(View2D{table.data(), 1, 24, 0}, 8)};
  const ListGraph graph = runtime.record([&] {
    for (int i = 0; i < 3; ++i)
      runtime.template submit<CountTo<Task>>("count", loading, inout(counts.span().subspan(i, 1)));
  });
  runtime.run(graph, {{5}, 50});
  REQUIRE((counts.to_host() == std::vector<Word>{5, 105, 205}));
  runtime.run(graph, {{107}, 2});  // In its last round in any case.
  runtime.run(graph, {{0}, 3});
  REQUIRE((counts.to_host() == std::vector<Word>{10, 110, 210}));
}

LISTS_TEST(a_raised_error_names_its_task_spares_its_consumers_and_leaves_the_graph_usable) {
  Lists<Task> runtime(small_pages(2));
  const Array words(std::vector<Word>(8));
  const Array table{std::vector<Word>(kTableColumns)};
  const ListGraph graph = runtime.record([&] {
    runtime.template submit<Refuse<Task>>("first", {}, out(words.span().subspan(0, 1)), Word{1});
    runtime.template submit<Refuse<Task>>("second", {}, out(words.span().subspan(1, 1)), Word{2});
    const TaskOptions loading{staged(View2D{table.data(), 1, kTableColumns, 0}, 8)};
    runtime.template submit<CountTo<Task>>("count", loading, inout(words.span().first(2)));
  });
  runtime.launch(graph, {{2}});
  runtime.launch(graph, {{0}});
  require_error("task 1 'second' failed: a bad index (-7)", [&] { runtime.wait(); });
  REQUIRE(words.to_host()[0] == 0);
  runtime.run(graph, {{0}, 2});
  REQUIRE(words.to_host()[0] == 2);
}

LISTS_TEST(a_stall_in_lists_names_both_tasks) {
  ListOptions options = small_pages(2);
  options.timeout = std::chrono::milliseconds(1);
  Lists<Task> runtime(options);
  const Array words(std::vector<Word>(2));
  const ListGraph graph = runtime.record([&] {
    // The costs are wrong, so that the last task goes to the worker that has nothing to do.
    runtime.template submit<Dawdle<Task>>("slow", {.cost = std::chrono::nanoseconds(1)},
                                          out(words.span().first(1)));
    runtime.template submit<CountTo<Task>>("quick", {.cost = std::chrono::seconds(1)},
                                           out(words.span().last(1)));
    runtime.template submit<CountTo<Task>>("last", {}, inout(words.span()));
  });
  require_error("task 2 'last' waited over 1 ms for task 0 'slow'",
                [&] { runtime.run(graph, {{30'000'000}}); });
  REQUIRE(words.to_host()[0] == 0);
}

DEVICE_TEST(what_cannot_be_staged_is_refused) {
  Lists<Task> runtime(small_pages(1));
  const Array<Word> words(kTableColumns);
  const auto record = [&](View2D<Word> view, std::size_t columns) {
    runtime.record([&] {
      runtime.template submit<CountTo<Task>>("reader", {staged(view, columns)},
                                             out(words.span().first(1)));
    });
  };
  Word* rest = words.data() + 4;
  record({rest, 2, 8, 16}, 4);
  require_error("writes memory that task 'reader' stages", [&] {
    record({words.data(), 1, 8, 8}, 4);
  });
  require_error("multiples of 16 bytes", [&] { record({rest + 1, 1, 8, 8}, 4); });
  require_error("multiples of 16 bytes", [&] { record({rest, 2, 8, 9}, 4); });
  require_error("but a page has 384", [&] { record({rest, 2, 64, 64}, 64); });
  require_error("outside record",
                [&] { runtime.template submit<CountTo<Task>>("late", {}, out(words.span())); });
  require_error("has room for", [] { Lists<Task>({.shared_bytes = 1 << 20}); });
}

LISTS_TEST(a_swimlane_of_lists_has_each_task_after_its_producers) {
  std::mt19937 random(1);
  const Array matrix(random_matrix(random));
  const Array table(random_matrix(random));
  Lists<Task> runtime(small_pages(4));
  const auto stirs = random_stirs(random, 300);
  const ListGraph graph = record_stirs(runtime, stirs, matrix.data(), table.data());
  runtime.run(graph);
  require_error("times_tasks", [&] { runtime.swimlane(graph); });
  runtime.launch(graph, {.parameters = {3}, .most_rounds = 2, .times_tasks = true});
  const Swimlane swimlane = runtime.swimlane(graph);
  REQUIRE(std::ranges::count(swimlane.records, "stir", &SwimlaneRecord::name) == 300);
  constexpr std::int64_t kTick = 2000;  // Of the coarsest global timer, twice.
  for (const SwimlaneRecord& record : swimlane.records) {
    REQUIRE(record.core < 4 && record.received <= record.started &&
            record.started <= record.finished);
    for (const TaskId producer : record.producers) {
      REQUIRE(under_sanitizer() || swimlane.records[static_cast<std::size_t>(producer)].finished <=
                                       record.started + kTick);
    }
  }
}

}  // namespace
}  // namespace tw::cuda::test
