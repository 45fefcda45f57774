// Paged attention. A peer runs each stage as one kernel, with a block for each chunk, from a work
// list that has no padding for the ragged contexts.

#include "attention/step.cuh"
#include "harness.cuh"

namespace bench {
namespace {

using namespace attention;

/// The first three stages' arguments, as a peer's block loads them.
struct ChunkItem {
  Span<const __half> queries, keys, values;
  Span<const int> pages;
  int tokens;
  Span<float> scores;
  Span<__half> weights;
  Span<Moments> moments;
  Span<float> partial;
};

struct TileItem {
  Span<float> partials;
  Span<Moments> moments;
  Span<__half> result;
};

template <class T>
Span<T> on_device(std::span<T> view) {
  return {view.data(), view.size()};
}

/// Lets the compiler use global loads, as it does for a task.
template <class T>
__device__ Span<T> global(Span<T> view) {
  __builtin_assume(__isGlobal(view.data()));
  return view;
}

enum Stages { kScores = 1, kSoftmax = 2, kValues = 4, kFused = 7 };

template <int kStages>
__global__ void __launch_bounds__(kThreads, 4)
    chunk_stages(Overlap overlap, const ChunkItem* items) {
  allow_successor(overlap);
  const ChunkItem c = items[blockIdx.x];
  await_predecessor(overlap);
  if constexpr ((kStages & kScores) != 0) {
    Scores::run(global(c.queries), global(c.keys), global(c.pages), c.tokens, global(c.scores));
  }
  if constexpr (kStages == kFused) __syncthreads();
  if constexpr ((kStages & kSoftmax) != 0) {
    Softmax::run(global(c.scores), global(c.weights), global(c.moments));
  }
  if constexpr (kStages == kFused) __syncthreads();
  if constexpr ((kStages & kValues) != 0) {
    Values::run(global(c.weights), global(c.values), global(c.pages), c.tokens, global(c.partial));
  }
}

__global__ void __launch_bounds__(kThreads, 4) merge_stage(Overlap overlap, const TileItem* items) {
  allow_successor(overlap);
  const TileItem tile = items[blockIdx.x];
  await_predecessor(overlap);
  Merge::run(global(tile.partials), global(tile.moments), global(tile.result));
}

class Batched {
 public:
  explicit Batched(const Step& step) : chunks_(chunk_items(step)), tiles_(tile_items(step)) {}

  void enqueue(const Settings& settings, Overlap overlap, bool fused) const {
    const auto over_chunks = [&](auto kernel) {
      launch(settings, overlap, kernel, chunks_.size(), kThreads, chunks_.data());
    };
    if (fused) {
      over_chunks(chunk_stages<kFused>);
    } else {
      over_chunks(chunk_stages<kScores>);
      over_chunks(chunk_stages<kSoftmax>);
      over_chunks(chunk_stages<kValues>);
    }
    launch(settings, overlap, merge_stage, tiles_.size(), kThreads, tiles_.data());
  }

 private:
  static std::vector<ChunkItem> chunk_items(const Step& step) {
    std::vector<ChunkItem> items;
    for (const Chunk& c : step.chunks()) {
      items.push_back({on_device(c.queries), on_device(c.keys), on_device(c.values),
                       on_device(c.pages), c.tokens, on_device(c.scores), on_device(c.weights),
                       on_device(c.moments), on_device(c.partial)});
    }
    return items;
  }
  static std::vector<TileItem> tile_items(const Step& step) {
    std::vector<TileItem> items;
    for (const QueryTile& tile : step.tiles()) {
      items.push_back({on_device(tile.partials), on_device(tile.moments), on_device(tile.result)});
    }
    return items;
  }

  tw::cuda::Array<ChunkItem> chunks_;
  tw::cuda::Array<TileItem> tiles_;
};

/// Of keys and values in use: the least that any implementation reads.
std::size_t cache_bytes(const Shape& shape) {
  const std::size_t tokens = std::accumulate(shape.contexts.begin(), shape.contexts.end(), 0);
  return tokens * shape.kv_heads * kHeadSize * 2 * sizeof(__half);
}

struct Outcome {
  double speed_up;
  double bytes_per_ns;
};

/// `copies` of the cache are used in turn, as a model's layers would be.
Outcome compare(const Settings& settings, const Shape& shape, int chunk_pages, int copies) {
  const Problem problem = random_problem(shape, settings.seed);
  const std::vector<float> expected = reference(problem);
  std::vector<Step> steps;
  std::vector<Batched> batched;
  for (int copy = 0; copy < copies; ++copy) {
    batched.emplace_back(steps.emplace_back(problem, chunk_pages));
  }
  const auto is_right = [&](const Step& step) {
    return worst_error(step.result(), expected) < kTolerance;
  };
  const Contest contest{
      .copies = copies,
      .runs = (48 + copies - 1) / copies * copies,
      .reset = [&] { std::for_each(steps.begin(), steps.end(), std::mem_fn(&Step::poison)); },
      .is_right = [&] { return std::all_of(steps.begin(), steps.end(), is_right); }};
  const auto time_batched = [&](bool fused) {
    return time_peers(settings, contest, [&](int copy, Overlap overlap) {
      batched[copy].enqueue(settings, overlap, fused);
    });
  };

  attention::Runtime runtime({.stream = settings.stream});
  const double tasks =
      time_tasks(settings, contest, runtime, [&](int copy) { steps[copy].submit(runtime); });
  const PeerTimes peers = time_batched(false);
  print_row(std::to_string(Step::count_tasks(shape, chunk_pages)) + " tasks, " +
                std::to_string(chunk_pages) + " pages each, " + std::to_string(copies) + " x " +
                std::to_string(cache_bytes(shape) >> 20) + " MiB",
            peers, tasks);
  print_row("  peers with three stages fused by hand", time_batched(true), tasks);
  return {peers.best_graph() / tasks, cache_bytes(shape) / tasks};
}

}  // namespace

void paged_attention(const Settings& settings) {
  print_heading("ns per step of paged attention");
  for (const int chunk_pages : {1, 4, 8, 16}) {
    const Shape shape = shape_with_tasks(1024, chunk_pages, settings.seed);
    print_target("speed-up", compare(settings, shape, chunk_pages, 1).speed_up, ">=", 1.3);
    const int copies = 4 * settings.l2_bytes / cache_bytes(shape) + 1;
    if (chunk_pages > 1) compare(settings, shape, chunk_pages, copies);
  }

  constexpr int kLargeChunkPages = 32;
  const std::size_t chunks = 10 * settings.l2_bytes / (kLargeChunkPages * kPageElements * 4);
  const Outcome large = compare(
      settings, shape_with_tasks(3 * chunks, kLargeChunkPages, settings.seed), kLargeChunkPages, 1);
  const double copy = copy_bytes_per_ns(settings);
  std::printf("    reads the cache at %.0f GB/s; a copy moves %.0f GB/s\n", large.bytes_per_ns,
              copy);
  print_target("share of copy bandwidth", large.bytes_per_ns / copy, ">=", 0.6);
}

}  // namespace bench
