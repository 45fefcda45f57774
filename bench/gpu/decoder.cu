// One decoding step of a Llama-shaped model, at batch 1.

#include "decoder/kernels.cuh"
#include "decoder/plain.cuh"
#include "decoder/tasks.cuh"

namespace bench {
namespace {

using namespace decoder;

constexpr int kContext = 256;  // Tokens, the new one included.
constexpr int kRuns = 8;

template <class T>
void poison(const tw::cuda::Array<T>& array) {
  check(cudaMemset(array.data(), 0xFF, array.span().size_bytes()), "poisoning results");
  check(cudaDeviceSynchronize(), "poisoning results");
}

/// The least that any implementation reads.
double bytes_of(const PackedModel& model, const Cache& cache) {
  std::size_t lanes = model.logits.lanes.size();
  for (const Layer<Packed>& l : model.layers) {
    lanes +=
        l.project.lanes.size() + l.mix.lanes.size() + l.gate_up.lanes.size() + l.down.lanes.size();
  }
  return lanes * sizeof(uint4) + 2 * cache.keys.span().size_bytes();
}

double time_lists(const Settings& settings, const Contest& contest, const Stages& stages,
                  tw::cuda::ListOptions options) {
  options.shared_bytes = tasks::kSharedBytes;
  options.stream = settings.stream;
  tasks::Runtime runtime(options);
  const tw::cuda::ListGraph graph = tasks::record(runtime, stages, options.page_bytes);
  const double time = time_checked(settings, contest, [&](int) { runtime.launch(graph); });
  runtime.wait();
  return time;
}

struct Outcome {
  double speed_up;
  double share;  // Of copy bandwidth.
};

Outcome compare(const Settings& settings, const std::string& name, const Shape& shape,
                double copy) {
  const Model model(shape, settings.seed);
  const PackedModel packed(model);
  const Cache cache(shape, kContext, settings.seed);
  const unsigned token = settings.seed * 7919 % shape.vocabulary;
  const std::vector<float> expected =
      plain_step(model, Cache(shape, kContext, settings.seed), token, kContext - 1);
  const Stages stages(packed, cache, token);
  const Contest contest{
      .runs = kRuns,
      .reset = [&] { poison(stages.activations()), poison(stages.logits()); },
      .is_right = [&] { return relative_error(stages.logits().to_host(), expected) < kTolerance; }};

  const auto time_kernels = [&](auto enqueue) {
    return time_peers(settings, contest,
                      [&](int, Overlap overlap) { enqueue(settings, overlap, stages); });
  };
  const PeerTimes peers = best_of({time_kernels(peer::enqueue<2>), time_kernels(peer::enqueue<4>),
                                   time_kernels(peer::enqueue<8>)});
  const double tasks = time_lists(settings, contest, stages, {});
  print_row(name, peers, tasks);
  const double late = time_lists(settings, contest, stages, {.stages_ahead = false});
  print_row("  with no page loaded before its gate opens", peers, late);
  print_row("  with a ring of 4 pages", peers, time_lists(settings, contest, stages, {.pages = 4}));
  print_row("  with pages of 32 KiB", peers,
            time_lists(settings, contest, stages, {.page_bytes = 32 << 10}));
  const double bytes = bytes_of(packed, cache);
  std::printf("    staging behind the gate gains %.2f times\n", late / tasks);
  std::printf("    reads %.0f MB at %.0f GB/s (the best graph: %.0f); a copy moves %.0f GB/s\n",
              bytes / 1e6, bytes / tasks, bytes / peers.best_graph(), copy);
  return {peers.best_graph() / tasks, bytes / tasks / copy};
}

}  // namespace

void decoding_step(const Settings& settings) {
  const double copy = copy_bytes_per_ns(settings);
  print_heading("ns per decoding step");
  print_target("speed-up", compare(settings, "SmolLM2-135M", kSmolLm2_135M, copy).speed_up,
               ">=", 1.5);
  print_target("share of copy bandwidth",
               compare(settings, "Llama-3.2-1B", kLlama32_1B, copy).share, ">=", 0.8);
}

}  // namespace bench
