#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"

namespace tw::graph {

/// A language model as steps. A step takes any tokens of any sequences, one in each row, and its
/// CachedAttention, CausalConv and LinearAttention nodes hold all that it knows of earlier ones.
class Decoder {
 public:
  virtual ~Decoder() = default;

  /// Its inputs are the tokens [rows], the rows whose logits are wanted [picked], the tensors of
  /// `at_positions`, and then the weights. Its one output is [picked, vocabulary], in float32.
  virtual Graph step(std::int64_t rows, std::int64_t picked) const = 0;

  /// What a step takes that follows from its rows' positions alone, such as angles and windows.
  virtual std::vector<Tensor> at_positions(std::span<const std::int64_t> positions) = 0;

  /// With dynamic or long RoPE, a token's angles also depend on the length of the text that it is
  /// computed in. Lengths that give the same angles have the same **stretch**, which is 0 for short
  /// texts. `at_positions` is for those.
  virtual std::int64_t stretch_at(std::int64_t /*length*/) const { return 0; }
  /// `stretches` has one for each position.
  virtual std::vector<Tensor> at_stretched_positions(std::span<const std::int64_t> positions,
                                                     std::span<const std::int64_t> /*stretches*/) {
    return at_positions(positions);
  }
};

}  // namespace tw::graph
