#pragma once

#include "generate/stepper.h"
#include "graph/decoder.h"

namespace tw::generate {

/// Runs a decoder's steps on a paged cache. One program serves each number of rows.
class PagedSteps {
 public:
  /// Compiles the step for one row, and so packs the weights.
  PagedSteps(std::unique_ptr<graph::Decoder> decoder, driver::CpuEngine& engine,
             std::optional<WeightPrecision> precision);

  // As in Stepper.
  Tensor step(std::span<const Feed> feeds, const Poll& poll);
  void keep(int sequence, std::int64_t tokens) { cache_.resize(sequence, tokens); }
  Traffic traffic() const { return traffic_; }

 private:
  cpu::Executable& executable(std::span<const Tensor> inputs, const Poll& poll);
  std::vector<Tensor> inputs_for(const Tokens& tokens, const Shape& picked, const Shape& positions);

  std::unique_ptr<graph::Decoder> decoder_;
  driver::CpuEngine& engine_;
  cpu::PageCache cache_;
  Traffic traffic_;
};

}  // namespace tw::generate
