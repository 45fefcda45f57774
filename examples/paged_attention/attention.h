#pragma once

#include <tilewright/runtime.h>

#include <algorithm>
#include <vector>

#include "paged_attention/kernels.h"

namespace paged_attention {

/// One decoding step for a batch of sequences, whose keys and values lie in scattered pages.
class Attention {
 public:
  static constexpr std::size_t kGroupPages = 4;
  static constexpr std::size_t kGroupTokens = kGroupPages * kPageTokens;

  /// Seeded data. The contexts have ragged lengths, and `groups` groups of pages among them.
  Attention(std::size_t sequences, std::size_t groups, std::uint32_t seed);

  /// Submits four tasks for each group.
  template <std::derived_from<tw::Runtime> Runtime>
  void submit(Runtime& runtime);

  /// The largest difference from dense attention in double precision. Then spoils the output, so
  /// that the next run has to write it again.
  double take_error();

 private:
  struct Sequence {
    std::vector<float> queries;
    std::vector<float> keys;  // This and the values are dense copies, for the check alone.
    std::vector<float> values;
    std::vector<std::uint32_t> block_table;
    std::vector<float> output;

    std::size_t tokens() const { return keys.size() / kHeadSize; }
  };

  static Matrix by_head(std::span<float> values) {
    return {values.data(), kHeads, values.size() / kHeads, values.size() / kHeads};
  }

  std::vector<Sequence> sequences_;
  std::vector<float> key_cache_;
  std::vector<float> value_cache_;
};

template <std::derived_from<tw::Runtime> Runtime>
void Attention::submit(Runtime& runtime) {
  using tw::in, tw::inout, tw::out;
  for (Sequence& sequence : sequences_) {
    tw::Scope sequence_scope(runtime);
    const std::span so_far = sequence_scope.allocate<Moments>(kHeads);

    for (std::size_t first = 0; first < sequence.tokens(); first += kGroupTokens) {
      const std::size_t tokens = std::min(kGroupTokens, sequence.tokens() - first);
      const Pages pages(&sequence.block_table[first / kPageTokens], (tokens - 1) / kPageTokens + 1);

      tw::Scope scope(runtime);
      const Matrix scores = by_head(scope.allocate<float>(kHeads * tokens));
      const Matrix partial = by_head(scope.allocate<float>(kHeads * kHeadSize));
      const std::span moments = scope.allocate<Moments>(kHeads);

      runtime.submit("qk", qk, in(by_head(sequence.queries)), in(Cache(key_cache_)), in(pages),
                     out(scores));
      runtime.submit("softmax", softmax, inout(scores), out(moments));
      runtime.submit("pv", pv, in(scores), in(Cache(value_cache_)), in(pages), out(partial));
      runtime.submit("update", update, in(partial), in(moments), inout(so_far),
                     inout(by_head(sequence.output)), first == 0);
    }
  }
}

}  // namespace paged_attention
