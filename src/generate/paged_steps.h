#pragma once

#include "driver/tiled/engine.h"
#include "generate/page_pool.h"
#include "graph/decoder.h"

namespace tw::generate {

using driver::Poll;

/// Some more tokens of one sequence.
struct Feed {
  TokenSpan tokens;
  std::int64_t first;  // The position of the first.
  /// So many of the last tokens' logits are wanted.
  std::int64_t wanted;
  const PagePool::Sequence* pages;  // With room for them.
};

/// What the last step read.
struct Traffic {
  std::int64_t weight_bytes = 0;
  std::int64_t cache_bytes = 0;
};

/// Runs a decoder's steps on the engine's paged cache. A few programs serve all numbers of rows.
class PagedSteps {
 public:
  /// Compiles the step for one row, and so packs the weights.
  PagedSteps(std::unique_ptr<graph::Decoder> decoder, driver::Engine& engine);

  graph::Decoder& decoder() { return *decoder_; }
  tiled::PageStore& store() { return *store_; }
  /// Null if it has no recurrent layers.
  tiled::StateStore* states() { return states_; }
  const tiled::PageGroups& groups() const { return store_->groups(); }
  bool rounds_rows_together() const { return rounds_rows_together_; }
  Traffic traffic() const { return traffic_; }

  /// Compiles the steps that give logits for each of up to so many rows.
  void prepare(std::int64_t most_rows);
  /// Gives the logits that are wanted, in order: [at least so many, vocabulary].
  Tensor step(std::span<const Feed> feeds, const Poll& poll);
  /// For feeds of one token each: goes on with the likeliest, for `most` steps at most, and
  /// without the host in between. Gives each step's tokens, as Recorded::run_greedily does, or
  /// nothing if it cannot do that.
  std::vector<Tokens> run_ahead(std::span<const Feed> feeds, std::int64_t most,
                                const Tokens& stop_tokens, const Poll& poll);

 private:
  struct Rows {
    Tokens tokens;
    Shape picked;
    Shape positions;
    Shape stretches;
    std::vector<tiled::Place> places = {};
    std::int64_t live = 0;
    std::int64_t live_picked = 0;
  };

  Rows rows_for(std::span<const Feed> feeds);
  void pad(Rows& rows);
  std::vector<Tensor> inputs_for(const Rows& rows);
  driver::Recorded& recorded(std::span<const Tensor> inputs, const Poll& poll);
  std::int64_t cache_bytes_read(std::int64_t length) const;

  std::unique_ptr<graph::Decoder> decoder_;
  driver::Engine& engine_;
  tiled::PageStore* store_;
  tiled::StateStore* states_ = nullptr;
  bool rounds_rows_together_;
  Traffic traffic_;
};

}  // namespace tw::generate
