#pragma once

#include <algorithm>
#include <cstdio>
#include <functional>
#include <string>
#include <tilewright/cuda/list_runtime.cuh>
#include <tilewright/cuda/runtime.cuh>

/// Timing, and the peers' ways of launching kernels.
namespace bench {

using tw::cuda::check;

struct Settings {
  unsigned seed = 1;
  int multiprocessors = 0;
  double cycles_per_ns = 0;
  std::size_t l2_bytes = 0;
  bool has_dependent_launch = false;
  cudaStream_t stream = nullptr;
};

void chain_and_stencils(const Settings& settings);
void paged_attention(const Settings& settings);
void fill_policies(const Settings& settings);

/// Where a kernel under programmatic dependent launch lets the next one start. None is best for
/// every program, so each is tried.
enum class Overlap { kOff, kOnEntry, kAfterWait, kOnExit };

/// A peer's kernel calls this before anything else.
__device__ inline void allow_successor([[maybe_unused]] Overlap overlap) {
#if __CUDA_ARCH__ >= 900
  if (overlap == Overlap::kOnEntry) cudaTriggerProgrammaticLaunchCompletion();
#endif
}

/// A peer's kernel calls this once it has done all it can without its predecessor's results.
__device__ inline void await_predecessor([[maybe_unused]] Overlap overlap) {
#if __CUDA_ARCH__ >= 900
  if (overlap != Overlap::kOff) cudaGridDependencySynchronize();
  if (overlap == Overlap::kAfterWait) cudaTriggerProgrammaticLaunchCompletion();
#endif
}

template <class... Parameters, class... Args>
void launch(const Settings& settings, Overlap overlap, void (*kernel)(Overlap, Parameters...),
            unsigned blocks, unsigned threads, Args... args) {
  cudaLaunchAttribute attribute{};
  attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attribute.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{.gridDim = blocks,
                                  .blockDim = threads,
                                  .dynamicSmemBytes = 0,
                                  .stream = settings.stream,
                                  .attrs = &attribute,
                                  .numAttrs = overlap == Overlap::kOff ? 0U : 1U};
  check(cudaLaunchKernelEx(&config, kernel, overlap, args...), "launching a peer's kernel");
}

/// The median of 15 timings, by events, of what `enqueue` puts on the stream. In nanoseconds.
double median_ns(const Settings& settings, const std::function<void()>& enqueue);

/// Of a copy of 1 GiB, counting the bytes read and the bytes written.
double copy_bytes_per_ns(const Settings& settings);

/// One piece of work, which every contender must get right.
struct Contest {
  /// Runs take turns with this many copies of the data, each with a graph of its own.
  int copies = 1;
  /// Runs launched back to back within one timing.
  int runs = 1;
  /// Times are divided by runs * steps.
  int steps = 1;
  std::function<void()> reset;
  /// Whether the results are right, after one run on each copy.
  std::function<bool()> is_right;
};

struct PeerTimes {
  double stream;
  double graph;
  double dependent_launch;  // The best placement. Infinite where the device has none.

  double best_graph() const { return std::min(graph, dependent_launch); }
};

/// Checks, then times. Throws RuntimeError for a wrong result.
double time_checked(const Settings& settings, const Contest& contest,
                    const std::function<void(int copy)>& enqueue);

PeerTimes time_peers(const Settings& settings, const Contest& contest,
                     const std::function<void(int copy, Overlap)>& enqueue);

template <class Runtime>
double time_tasks(const Settings& settings, const Contest& contest, Runtime& runtime,
                  const std::function<void(int copy)>& submit) {
  std::vector<decltype(runtime.record({}))> graphs;
  for (int copy = 0; copy < contest.copies; ++copy) {
    graphs.push_back(runtime.record([&] { submit(copy); }));
  }
  const double time = time_checked(settings, contest, [&](int i) { runtime.launch(graphs[i]); });
  runtime.wait();
  return time;
}

void print_heading(const char* title);
void print_row(const std::string& name, const PeerTimes& peers, double tasks);
void print_target(const char* what, double found, const char* relation, double wanted);

}  // namespace bench
