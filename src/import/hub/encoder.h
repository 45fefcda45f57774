#pragma once

#include <span>

#include "import/hub/encoder_architecture.h"
#include "import/hub/layers.h"

namespace tw::hub {

/// What an encoder gives.
enum class Encoding : std::uint8_t {
  kTokens,      // A row for each token.
  kFirstToken,  // A row for each sequence.
  kLabels,      // For each sequence, the logits of its classifier.
};

/// An encoder of the BERT kind, as the graph of a **pack**: whole sequences, one after another,
/// with a row for each token.
class Encoder {
 public:
  /// Adds to `matrices` the weights that its graphs take as inputs.
  Encoder(EncoderArchitecture architecture, Encoding encoding, const WeightReader& reader,
          NamedTensors& matrices);

  const EncoderArchitecture& architecture() const { return architecture_; }
  Encoding encoding() const { return encoding_; }

  /// Its inputs are the tokens [rows], their types [rows], each sequence's first row [picked], the
  /// tensors of `at_positions`, and then the weights. Its one output is a float32 matrix.
  graph::Graph pack(std::int64_t rows, std::int64_t picked) const {
    return build(rows, picked, {});
  }
  /// `positions` count from the start of each token's sequence.
  std::vector<Tensor> at_positions(std::span<const std::int64_t> tokens, Shape positions) const;

 private:
  class PackBuilder;
  graph::Graph build(std::int64_t rows, std::int64_t picked, Fetch fetch) const;

  EncoderArchitecture architecture_;
  Encoding encoding_;
  std::string root_;
  Inventory inventory_;
  std::optional<Tensor> distance_bias_;  // As graph::PackedAttention takes it.
};

}  // namespace tw::hub
