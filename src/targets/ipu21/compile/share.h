#pragma once

#include <optional>
#include <vector>

#include "passes/blocks.h"
#include "targets/ipu21/mid/weights.h"

namespace tw::ipu {

/// What one chip computes, as the planner takes it. The whole device's work has the same form.
struct Share {
  graph::Graph graph;
  mid::LinkCounts links = {};
  std::optional<mid::Decoding> decoding = {};
  mid::Calibration calibration = {};
  // For the inputs and outputs that cross no link, indices among the whole device's.
  std::vector<std::int32_t> inputs = {};
  std::vector<std::int32_t> prompt_inputs = {};
  std::vector<std::int32_t> outputs = {};

  /// Of its weights and its cache.
  std::int64_t kept_bytes(DType precision) const {
    return mid::kept_bytes(graph, precision, cache());
  }
  CacheSize cache() const { return decoding ? decoding->cache : CacheSize(); }
  mid::Options planning(DType precision, double scratch_share, int most_halvings) const {
    return {.precision = precision,
            .scratch_share = scratch_share,
            .most_halvings = most_halvings,
            .calibration = &calibration,
            .decoding = decoding ? &*decoding : nullptr,
            .links = links};
  }
};

/// All of a rolled graph. Of a decoder's prompt it keeps only what fills the cache.
Share whole_share(graph::Graph graph, std::optional<mid::Decoding> decoding);

/// Cuts the whole device's work into the shares of chips.
class Divider {
 public:
  /// `whole` must outlive it.
  explicit Divider(const Share& whole);

  const passes::Blocks& blocks() const { return blocks_; }
  /// Blocks [first, end).
  Share share(int first, int end) const;

 private:
  mid::Calibration calibration_of(const passes::Blocks::Part& part) const;

  const Share& whole_;
  mid::OperatorNames names_;
  passes::Blocks blocks_;
  std::optional<passes::Blocks> prompt_blocks_;
};

}  // namespace tw::ipu
