#pragma once

#include <cstdint>
#include <vector>

#include "driver/ipu21/ipu_decoder.h"
#include "generate/step_plan.h"

namespace tw::generate {

/// Runs requests on the IPU. Its exchanges have fixed addresses, so there are no pages: a request
/// has one of the cache's few places to itself. A place that is given up keeps its tokens, for the
/// next request that starts the same way.
class ChipSteps {
 public:
  /// `cache_tokens` is each place's capacity, or zero for what the requests need.
  ChipSteps(std::shared_ptr<graph::Decoder> decoder, NamedTensors weights,
            const driver::Options& options, std::int64_t cache_tokens,
            std::optional<std::int64_t> context);

  driver::IpuDecoder& decoder() { return decoder_; }

  /// Compiles, unless the cache has room for as many of these as it can take. A new cache is empty.
  void make_room(std::span<Request* const> ready, const Poll& poll);
  /// A slot for each of them that gets a place, up to and with the row whose logits it reads next.
  std::vector<Slot> give_places(std::span<Request* const> ready, const Requests& all);
  /// Runs the prompt's program as often as the slots need, and then one step. Gives the token that
  /// the chip chose for each.
  Tokens run(std::span<const Slot> slots, const Poll& poll);
  /// The last step's, which only then cross to the host.
  std::span<float> logits_of(const Request& request);

  /// Modelled, over all runs so far, up to and with the steps that gave first tokens.
  ipu::Cycles prefill_cycles() const { return prefill_cycles_; }

 private:
  struct Place {
    Tokens tokens;
    RequestId owner = 0;  // Zero if it has none.
  };

  std::size_t place_of(const Request& request) const;
  /// For each place, at most `most` of the tokens that it lacks before position `slot.end - back`.
  std::vector<driver::IpuDecoder::Rows> missing(std::span<const Slot> slots, std::int64_t back,
                                                std::int64_t most) const;
  void note_added(std::span<const driver::IpuDecoder::Rows> rows);

  driver::IpuDecoder decoder_;
  std::int64_t cache_tokens_;
  std::int64_t context_;
  std::int32_t most_sequences_;  // Fewer, once more did not fit.
  std::vector<Place> places_;
  std::optional<Tensor> logits_;
  ipu::Cycles prefill_cycles_ = 0;
};

}  // namespace tw::generate
