#pragma once

#include <functional>
#include <memory>

#include "graph/builder.h"
#include "graph/decoder.h"
#include "graph/signature.h"

namespace tw::passes {

/// An exported decoder, which takes its past as inputs and gives it back, longer, as outputs.
struct Export {
  struct Carried {
    std::string past;
    std::string present;
  };

  /// Symbolic and legalised, and imported for one new token in each of `kExampleBatch` sequences.
  graph::Graph graph;
  std::string tokens;
  std::string logits;
  std::vector<Carried> cache;
  /// All its inputs, for one new token in each sequence.
  std::function<graph::InputTypes(std::int64_t batch, std::int64_t past)> types;
  /// An input that follows from those sizes, such as a mask; or else a weight.
  std::function<Tensor(const std::string& name, std::int64_t batch, std::int64_t past)> contents;
  graph::Folder folder;
  /// Whether the cache of so many tokens still holds once the text has one more.
  std::function<bool(std::int64_t past, bool compares_masks)> keeps_cache;

  static constexpr std::int64_t kExampleBatch = 2;
  static constexpr std::int64_t kExamplePast = 5;
  /// The caller of `page_cache` checks so many first tokens against the model itself.
  static constexpr std::int64_t kCheckedTokens = 4;
};

/// The least that exporters hide a key with is -10,000, less what 16 bits round away.
inline constexpr float kHidingMask = -9000;

/// Says why an export's cache cannot stay in pages. It still runs with its past copied.
struct Unpageable {
  std::string reason;
};

/// Makes each attention to a past a CachedAttention, and each sequence of the batch a row. What
/// follows from positions and masks alone is computed on the side, once for each position, which
/// also shows that each mask is a window. This, and the decoder's calls, may throw Unpageable.
/// If `at_positions` throws it, texts that end before that position can still be paged.
///
/// An importer branches on sizes of 0 and 1, so the graph's guards cannot hold for one row or the
/// first two positions. The caller has to check those against the model itself.
std::unique_ptr<graph::Decoder> page_cache(Export model);

}  // namespace tw::passes
