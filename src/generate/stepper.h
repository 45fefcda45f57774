#pragma once

#include <tilewright/generator.h>

#include "driver/tiled/engine.h"

/// Decoders, from prompts to tokens.
namespace tw::generate {

using driver::Poll;

/// Some more tokens of one sequence.
struct Feed {
  int sequence;
  /// All of it so far. Those before `cached` have been fed.
  std::span<const std::int64_t> tokens;
  std::int64_t cached;
  /// So many of the last tokens' logits are wanted.
  std::int64_t wanted;
};

struct ModelFacts {
  std::int64_t vocabulary = 0;
  std::optional<std::int64_t> context = {};
  Tokens stop_tokens = {};
};

/// What the last step read.
struct Traffic {
  std::int64_t weight_bytes = 0;
  std::int64_t cache_bytes = 0;
};

/// A decoder on a target, with what it remembers of each sequence.
class Stepper {
 public:
  virtual ~Stepper() = default;

  /// Gives the logits that are wanted, in order: [at least so many, vocabulary].
  virtual Tensor step(std::span<const Feed> feeds, const Poll& poll) = 0;
  /// For feeds of one new token each: goes on with the likeliest, for `most` steps at most, and
  /// without the host in between. Gives each step's tokens, as Recorded::run_greedily does, or
  /// nothing if it cannot do that.
  virtual std::vector<Tokens> run_ahead(std::span<const Feed> feeds, std::int64_t most,
                                        const Tokens& stop_tokens, const Poll& poll) = 0;
  /// Forgets all but so many tokens of the sequence. Returns how many it has kept, which is fewer
  /// if its cache cannot be cut there.
  virtual std::int64_t keep(int sequence, std::int64_t tokens) = 0;
  /// Whether a text of this length gives the same logits in chunks as in one feed.
  virtual bool takes_chunks(std::int64_t /*length*/, const Poll& /*poll*/) { return true; }

  virtual driver::Engine& engine() = 0;
  /// Why steps have copied the cache. Empty if it has always stayed in pages.
  virtual std::string why_copied() const { return {}; }
  /// Whether its products round their activations to bytes, which magnifies any last bit.
  virtual bool rounds_to_bytes() const { return false; }
  virtual Traffic traffic() const = 0;

  ModelFacts facts;
};

/// `options` have been validated.
std::unique_ptr<Stepper> load_stepper(const std::string& model, const driver::Options& options);

// For `load_stepper`.
std::unique_ptr<Stepper> load_export(const std::string& path, const driver::Options& options);

}  // namespace tw::generate
