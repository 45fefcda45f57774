#pragma once

#include "generate/stepper.h"
#include "graph/decoder.h"

namespace tw::generate {

/// Runs a decoder's steps on the engine's paged cache. One program serves each number of rows.
class PagedSteps {
 public:
  /// Compiles the step for one row, and so packs the weights.
  PagedSteps(std::unique_ptr<graph::Decoder> decoder, driver::Engine& engine);

  // As in Stepper.
  Tensor step(std::span<const Feed> feeds, const Poll& poll);
  std::vector<Tokens> run_ahead(std::span<const Feed> feeds, std::int64_t most,
                                const Tokens& stop_tokens, const Poll& poll);
  void keep(int sequence, std::int64_t tokens) { engine_.resize_cache(sequence, tokens); }
  graph::Decoder& decoder() { return *decoder_; }
  Traffic traffic() const { return traffic_; }

 private:
  struct Rows {
    Tokens tokens;
    Shape picked;
    Shape positions;
    std::vector<tiled::Place> places = {};
    std::int64_t wanted = 1;  // Of those that are picked. The others are padding.
  };

  /// With room in the cache for them.
  Rows rows_for(std::span<const Feed> feeds);
  void pad(Rows& rows);
  std::vector<Tensor> inputs_for(const Rows& rows);
  driver::Recorded& recorded(std::span<const Tensor> inputs, const Poll& poll);

  std::unique_ptr<graph::Decoder> decoder_;
  driver::Engine& engine_;
  std::int64_t token_bytes_;
  Traffic traffic_;
};

}  // namespace tw::generate
