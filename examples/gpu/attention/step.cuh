#pragma once

#include "kernels.cuh"

namespace attention {

using Runtime = tw::cuda::Runtime<tw::cuda::Workers<kThreads, 4>, Scores, Softmax, Values, Merge>;

struct Chunk {
  std::span<const __half> queries;
  std::span<const __half> keys;
  std::span<const __half> values;
  std::span<const int> pages;
  int tokens;
  std::span<float> scores;
  std::span<__half> weights;
  std::span<Moments> moments;
  std::span<float> partial;
};

/// Up to eight queries of one sequence and one key and value head, with their chunks' results.
struct QueryTile {
  std::span<float> partials;
  std::span<Moments> moments;
  std::span<__half> result;
};

/// A Problem on the device, cut into chunks of at most `chunk_pages` pages.
class Step {
 public:
  Step(const Problem& problem, int chunk_pages)
      : queries_(problem.queries),
        keys_(problem.keys),
        values_(problem.values),
        block_table_(problem.block_table),
        scores_(problem.block_table.size() * tiles_per_sequence(problem.shape) * kPageScores),
        weights_(scores_.size()),
        moments_(count_chunks(problem.shape, chunk_pages) * kTileQueries),
        partials_(moments_.size() * kHeadSize),
        result_(problem.queries.size()) {
    Scratch scratch{scores_.span(), weights_.span(), moments_.span(), partials_.span()};
    const Shape& shape = problem.shape;
    for (std::size_t sequence = 0; sequence < shape.contexts.size(); ++sequence) {
      for (int head = 0; head < shape.kv_heads; ++head) {
        for (int query = 0; query < shape.group; query += kTileQueries) {
          add_tile(problem, sequence, head, query, chunk_pages, scratch);
        }
      }
    }
    // Workers take ready tasks in submission order, so the short ones come last and fill the gaps.
    std::stable_sort(chunks_.begin(), chunks_.end(),
                     [](const Chunk& a, const Chunk& b) { return a.tokens > b.tokens; });
  }

  static std::size_t count_tasks(const Shape& shape, int chunk_pages) {
    return 3 * count_chunks(shape, chunk_pages) + shape.contexts.size() * tiles_per_sequence(shape);
  }

  void submit(Runtime& runtime) const {
    using tw::in, tw::out;
    for (const Chunk& c : chunks_) {
      runtime.submit<Scores>("scores", in(c.queries), in(c.keys), in(c.pages), c.tokens,
                             out(c.scores));
      runtime.submit<Softmax>("softmax", in(c.scores), out(c.weights), out(c.moments));
      runtime.submit<Values>("values", in(c.weights), in(c.values), in(c.pages), c.tokens,
                             out(c.partial));
    }
    for (const QueryTile& tile : tiles_) {
      runtime.submit<Merge>("merge", in(tile.partials), in(tile.moments), out(tile.result));
    }
  }

  const std::vector<Chunk>& chunks() const { return chunks_; }
  const std::vector<QueryTile>& tiles() const { return tiles_; }
  std::vector<__half> result() const { return result_.to_host(); }

  /// Fills all that the tasks write with NaN, so that one which is left out or early shows.
  void poison() const {
    for (const auto bytes :
         {as_writable_bytes(scores_.span()), as_writable_bytes(weights_.span()),
          as_writable_bytes(moments_.span()), as_writable_bytes(partials_.span()),
          as_writable_bytes(result_.span())}) {
      tw::cuda::check(cudaMemset(bytes.data(), 0xFF, bytes.size()), "poisoning results");
    }
    tw::cuda::check(cudaDeviceSynchronize(), "poisoning results");
  }

 private:
  /// What no chunk has taken yet.
  struct Scratch {
    std::span<float> scores;
    std::span<__half> weights;
    std::span<Moments> moments;
    std::span<float> partials;
  };

  template <class T>
  static std::span<T> take(std::span<T>& from, std::size_t count) {
    return std::exchange(from, from.subspan(count)).first(count);
  }

  static std::size_t tiles_per_sequence(const Shape& shape) {
    return shape.kv_heads * ((shape.group + kTileQueries - 1) / kTileQueries);
  }
  static int chunks_for(int tokens, int chunk_pages) {
    return (pages_for(tokens) + chunk_pages - 1) / chunk_pages;
  }
  static std::size_t count_chunks(const Shape& shape, int chunk_pages) {
    std::size_t chunks = 0;
    for (const int tokens : shape.contexts) chunks += chunks_for(tokens, chunk_pages);
    return chunks * tiles_per_sequence(shape);
  }

  void add_tile(const Problem& problem, std::size_t sequence, int head, int query, int chunk_pages,
                Scratch& scratch) {
    const Shape& shape = problem.shape;
    const std::size_t at = ((sequence * shape.kv_heads + head) * shape.group + query) * kHeadSize;
    const std::size_t elements = std::min(kTileQueries, shape.group - query) * kHeadSize;
    const int context = shape.contexts[sequence];
    const int chunks = chunks_for(context, chunk_pages);
    QueryTile tile{take(scratch.partials, chunks * elements),
                   take(scratch.moments, chunks * kTileQueries),
                   result_.span().subspan(at, elements)};
    tiles_.push_back(tile);

    const std::size_t head_elements = problem.head_elements();
    std::span<int> pages = block_table_.span().subspan(problem.first_page[sequence]);
    for (int first = 0; first < context; first += chunk_pages * kPageTokens) {
      const int tokens = std::min(context - first, chunk_pages * kPageTokens);
      chunks_.push_back({.queries = queries_.span().subspan(at, elements),
                         .keys = keys_.span().subspan(head * head_elements, head_elements),
                         .values = values_.span().subspan(head * head_elements, head_elements),
                         .pages = take(pages, pages_for(tokens)),
                         .tokens = tokens,
                         .scores = take(scratch.scores, pages_for(tokens) * kPageScores),
                         .weights = take(scratch.weights, pages_for(tokens) * kPageScores),
                         .moments = take(tile.moments, kTileQueries),
                         .partial = take(tile.partials, elements)});
    }
  }

  tw::cuda::Array<__half> queries_;
  tw::cuda::Array<__half> keys_;
  tw::cuda::Array<__half> values_;
  tw::cuda::Array<int> block_table_;
  tw::cuda::Array<float> scores_;
  tw::cuda::Array<__half> weights_;
  tw::cuda::Array<Moments> moments_;
  tw::cuda::Array<float> partials_;
  tw::cuda::Array<__half> result_;
  std::vector<Chunk> chunks_;
  std::vector<QueryTile> tiles_;
};

/// Four groups of four query heads, and as many sequences as it takes to make `tasks` tasks. Their
/// lengths are drawn evenly from one token to 16 chunks.
inline Shape shape_with_tasks(std::size_t tasks, int chunk_pages, unsigned seed) {
  std::mt19937 random(seed);
  Shape shape{.kv_heads = 4, .group = 4, .contexts = {}};
  while (Step::count_tasks(shape, chunk_pages) < tasks) {
    shape.contexts.push_back(1 + random() % (16 * chunk_pages * kPageTokens));
  }
  return shape;
}

}  // namespace attention
