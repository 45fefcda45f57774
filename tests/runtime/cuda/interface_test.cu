// What the runtime accepts, what it refuses, and how it fails.

#include <tilewright/cuda/runtime.cuh>

#include "device_test.cuh"

namespace tw::cuda::test {
namespace {

using namespace std::chrono_literals;

/// Appends a decimal digit, so that the number spells the order of the tasks.
struct Append {
  static __device__ void run(int* number, int digit, long long delay) {
    if (threadIdx.x != 0) return;
    for (const long long began = clock64(); clock64() - began < delay;) continue;
    *number = *number * 10 + digit;
  }
};

struct Reverse {
  static __device__ void run(Span<int> values) {
    extern __shared__ int staged[];
    const unsigned count = values.size();
    for (unsigned i = threadIdx.x; i < count; i += blockDim.x) staged[i] = values[i];
    __syncthreads();
    for (unsigned i = threadIdx.x; i < count; i += blockDim.x) values[i] = staged[count - 1 - i];
  }
};

struct CountPrefetches {
  static __device__ void run(Span<int> counts) {
    if (threadIdx.x == 0) ++counts[0];
  }
  static __device__ void prefetch(Span<int> counts) { atomicAdd(&counts[1], 1); }
};

using TestRuntime = Runtime<Workers<64>, Append, Reverse, CountPrefetches>;

constexpr long long kMillisecond = 2'000'000;  // Cycles: that long or more.

DEVICE_TEST(after_orders_tasks_that_share_no_view) {
  TestRuntime runtime;
  const Array number(std::vector{0});
  const TaskId first = runtime.submit<Append>("first", number.data(), 1, kMillisecond);
  const TaskId second = runtime.submit<Append>("second", after(first), number.data(), 2, 0);
  const TaskGraph graph = runtime.record(
      [&] { runtime.submit<Append>("third", number.data(), 3, 0, after(first, second)); });
  runtime.submit<Append>("fourth", number.data(), 4, 0);
  runtime.run(graph);
  REQUIRE(number.to_host()[0] == 1243);
  require_error("has not been submitted",
                [&] { runtime.submit<Append>("early", number.data(), 5, 0, after(TaskId{99})); });
}

DEVICE_TEST(graphs_run_in_order_on_the_users_stream) {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  {
    TestRuntime runtime({.stream = stream});
    const Array number(std::vector{7});
    const TaskGraph graph =
        runtime.record([&] { runtime.submit<Append>("one", number.data(), 1, kMillisecond); });
    runtime.launch(graph);
    check(cudaMemsetAsync(number.data(), 0, sizeof(int), stream), "clearing");
    runtime.launch(graph);
    runtime.run(graph);
    REQUIRE(number.to_host()[0] == 11);

    cudaGraph_t captured = nullptr;
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), "capturing");
    require_error("cannot be captured", [&] { runtime.launch(graph); });
    check(cudaStreamEndCapture(stream, &captured), "capturing");
    check(cudaGraphDestroy(captured), "destroying a graph");
  }
  check(cudaStreamDestroy(stream), "destroying a stream");
}

DEVICE_TEST(kernels_get_large_shared_memory) {
  std::vector<int> values(20'000);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = i;
  const Array array(values);
  TestRuntime runtime({.shared_bytes = values.size() * sizeof(int)});
  const TestRuntime with_less;
  runtime.submit<Reverse>("reverse", inout(array.span()));
  runtime.wait();
  REQUIRE(array.to_host() == std::vector(values.rbegin(), values.rend()));
}

DEVICE_TEST(one_warp_prefetches_for_a_gated_task_only) {
  for (const FillPolicy policy : kFillPolicies) {
    TestRuntime runtime({.fill = policy});
    const Array counts(std::vector{0, 0, 0});
    const TaskId other = runtime.submit<Append>("other", counts.data() + 2, 1, 0);
    runtime.submit<CountPrefetches>("ready", inout(counts.span().first(2)));
    runtime.submit<CountPrefetches>("gated", inout(counts.span().first(2)), after(other));
    runtime.wait();
    REQUIRE(counts.to_host() == std::vector({2, 32, 1}));
  }
}

DEVICE_TEST(an_empty_graph_runs) {
  TestRuntime runtime;
  const TaskGraph graph = runtime.record([] {});
  runtime.run(graph);
  REQUIRE(runtime.trace(graph).records.empty());
}

DEVICE_TEST(a_destroyed_runtime_ends_its_launches_and_starts_nothing) {
  const Array number(std::vector{0});
  {
    TestRuntime runtime;
    runtime.launch(runtime.record(
        [&] { runtime.submit<Append>("launched", number.data(), 1, kMillisecond); }));
    runtime.submit<Append>("submitted", number.data(), 2, 0);
  }
  REQUIRE(number.to_host()[0] == 1);
}

DEVICE_TEST(impossible_options_are_refused) {
  require_error("cannot all be resident", [] { TestRuntime runtime({.workers = 1'000'000}); });
  require_error("cannot all be resident", [] {
    TestRuntime runtime({.workers = 8 * TestRuntime().workers(), .shared_bytes = 80'000});
  });
  require_error("shared_bytes", [] { TestRuntime runtime({.shared_bytes = 1 << 30}); });
  require_error("workers", [] { TestRuntime runtime({.workers = -1}); });
  require_error("timeout", [] { TestRuntime runtime({.timeout = 0ms}); });
  require_error("too large", [] { Array<int> array(~std::size_t{0}); });
}

DEVICE_TEST(misuse_is_refused_and_leaves_the_runtime_usable) {
  TestRuntime runtime;
  TestRuntime other;
  const Array number(std::vector{0});
  const auto append = [&](int digit) { runtime.submit<Append>("append", number.data(), digit, 0); };
  const TaskGraph graph = runtime.record([&] { append(1); });
  require_error("did not record", [&] { other.run(graph); });
  require_error("did not record", [&] { runtime.run(TaskGraph()); });
  require_error("inside record", [&] { runtime.record([&] { append(2), runtime.wait(); }); });
  require_error("inside record", [&] { runtime.record([&] { runtime.record([] {}); }); });

  int reaches_host = 0;
  check(cudaDeviceGetAttribute(&reaches_host, cudaDevAttrPageableMemoryAccess, 0), "asking");
  std::vector<int> on_host(4);
  if (reaches_host == 0) {
    require_error("task 'stray' has a view of memory that the device cannot reach",
                  [&] { runtime.submit<Reverse>("stray", inout(std::span(on_host))); });
  }
  runtime.run(graph);
  REQUIRE(number.to_host()[0] == 1);
}

DEVICE_TEST(a_stall_names_the_task_and_what_it_waited_for) {
  if (under_sanitizer()) return;
  TestRuntime runtime({.timeout = 20ms});
  Array numbers(std::vector{0, 0, 0});
  const auto record = [&](long long delay) {
    return runtime.record([&] {
      const TaskId quick = runtime.submit<Append>("quick", numbers.data(), 1, 0);
      const TaskId slow = runtime.submit<Append>("slow", numbers.data() + 1, 2, delay);
      runtime.submit<Append>("patient", numbers.data() + 2, 3, 0, after(quick, slow));
    });
  };
  const TaskGraph stalls = record(200 * kMillisecond);
  const TaskGraph sound = record(0);
  for (int attempt = 0; attempt < 2; ++attempt) {
    numbers.assign({0, 0, 0});
    runtime.launch(stalls);
    runtime.launch(sound);
    require_error("task 2 'patient' waited over 20 ms for task 1 'slow'", [&] { runtime.wait(); });
    REQUIRE(numbers.to_host() == std::vector({1, 2, 0}));
    runtime.run(sound);
    REQUIRE(numbers.to_host() == std::vector({11, 22, 3}));
  }
}

DEVICE_TEST(the_host_gives_up_on_a_task_that_does_not_end) {
  if (under_sanitizer()) return;
  TestRuntime runtime({.timeout = 1s});
  const Array number(std::vector{0});
  runtime.submit<Append>("endless", number.data(), 1, 1600 * kMillisecond);
  require_error("no task started for 1000 ms; still running: task 0 'endless'",
                [&] { runtime.wait(); });
  check(cudaDeviceSynchronize(), "letting it end");
  runtime.submit<Append>("next", number.data(), 2, 0);
  runtime.wait();
  REQUIRE(number.to_host()[0] == 12);
}

}  // namespace
}  // namespace tw::cuda::test
