#include <limits>
#include <random>

#include "harness.cuh"

namespace bench {
namespace {

constexpr int kTimings = 15;

using Event = std::unique_ptr<CUevent_st, decltype(&cudaEventDestroy)>;
using CudaGraph = std::unique_ptr<CUgraphExec_st, decltype(&cudaGraphExecDestroy)>;

Event make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreate(&event), "creating an event");
  return {event, cudaEventDestroy};
}

CudaGraph capture(const Settings& settings, const std::function<void()>& enqueue) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  check(cudaStreamBeginCapture(settings.stream, cudaStreamCaptureModeGlobal), "capturing a graph");
  enqueue();
  check(cudaStreamEndCapture(settings.stream, &graph), "capturing a graph");
  check(cudaGraphInstantiate(&executable, graph), "instantiating a graph");
  check(cudaGraphDestroy(graph), "destroying a graph");
  check(cudaGraphUpload(executable, settings.stream), "uploading a graph");
  return {executable, cudaGraphExecDestroy};
}

double time_graphs(const Settings& settings, const Contest& contest, Overlap overlap,
                   const std::function<void(int, Overlap)>& enqueue) {
  std::vector<CudaGraph> graphs;
  for (int copy = 0; copy < contest.copies; ++copy) {
    graphs.push_back(capture(settings, [&] { enqueue(copy, overlap); }));
  }
  return time_checked(settings, contest, [&](int copy) {
    check(cudaGraphLaunch(graphs[copy].get(), settings.stream), "launching a graph");
  });
}

}  // namespace

double median_ns(const Settings& settings, const std::function<void()>& enqueue) {
  const Event begin = make_event();
  const Event end = make_event();
  std::vector<float> milliseconds(kTimings);
  enqueue();
  for (float& time : milliseconds) {
    check(cudaEventRecord(begin.get(), settings.stream), "timing");
    enqueue();
    check(cudaEventRecord(end.get(), settings.stream), "timing");
    check(cudaEventSynchronize(end.get()), "timing");
    check(cudaEventElapsedTime(&time, begin.get(), end.get()), "timing");
  }
  std::sort(milliseconds.begin(), milliseconds.end());
  return milliseconds[kTimings / 2] * 1e6;
}

double copy_bytes_per_ns(const Settings& settings) {
  constexpr std::size_t kBytes = std::size_t{1} << 30;
  std::vector<std::uint64_t> noise(kBytes / 8);
  std::generate(noise.begin(), noise.end(), std::mt19937_64(settings.seed));
  const tw::cuda::Array from(noise);
  const tw::cuda::Array<std::uint64_t> to(noise.size());
  return 2 * kBytes / median_ns(settings, [&] {
           check(cudaMemcpyAsync(to.data(), from.data(), kBytes, cudaMemcpyDeviceToDevice,
                                 settings.stream),
                 "copying");
         });
}

double time_checked(const Settings& settings, const Contest& contest,
                    const std::function<void(int)>& enqueue) {
  const double time = median_ns(settings, [&] {
    for (int run = 0; run < contest.runs; ++run) enqueue(run % contest.copies);
  });
  // After the timed runs, so that any state that they spoil shows too.
  contest.reset();
  for (int copy = 0; copy < contest.copies; ++copy) enqueue(copy);
  check(cudaStreamSynchronize(settings.stream), "running a benchmark");
  if (!contest.is_right()) throw tw::RuntimeError("a benchmark computed a wrong result");
  return time / contest.runs / contest.steps;
}

PeerTimes time_peers(const Settings& settings, const Contest& contest,
                     const std::function<void(int, Overlap)>& enqueue) {
  PeerTimes times{
      .stream = time_checked(settings, contest, [&](int copy) { enqueue(copy, Overlap::kOff); }),
      .graph = time_graphs(settings, contest, Overlap::kOff, enqueue),
      .dependent_launch = std::numeric_limits<double>::infinity()};
  if (!settings.has_dependent_launch) return times;
  for (const Overlap overlap : {Overlap::kOnEntry, Overlap::kAfterWait, Overlap::kOnExit}) {
    times.dependent_launch =
        std::min(times.dependent_launch, time_graphs(settings, contest, overlap, enqueue));
  }
  return times;
}

void print_heading(const char* title) {
  std::printf("\n%-50s %8s %8s %9s %8s %8s\n", title, "stream", "graph", "graph+PDL", "tasks",
              "speed-up");
}

void print_row(const std::string& name, const PeerTimes& peers, double tasks) {
  std::printf("  %-48s %8.0f %8.0f %9.0f %8.0f %8.2f\n", name.c_str(), peers.stream, peers.graph,
              peers.dependent_launch, tasks, peers.best_graph() / tasks);
}

void print_target(const char* what, double found, const char* relation, double wanted) {
  const bool met = relation[0] == '<' ? found <= wanted : found >= wanted;
  std::printf("    target: %s %s %g; found %.2f: %s\n", what, relation, wanted, found,
              met ? "met" : "missed");
}

}  // namespace bench
