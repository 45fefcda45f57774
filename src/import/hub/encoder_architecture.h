#pragma once

#include <string_view>

#include "import/hub/rope.h"

namespace tw::hub {

/// What a family of encoders calls its modules. It has only those that are named.
struct EncoderModules {
  std::string_view root = "bert.";  // A file may leave it out.
  std::string_view words = "embeddings.word_embeddings";
  std::string_view positions = "embeddings.position_embeddings";  // Or else it rotates.
  std::string_view token_types = "embeddings.token_type_embeddings";
  std::string_view embedding_norm = "embeddings.LayerNorm";
  std::string_view distance_bias = {};
  std::string_view layers = "encoder.layer";
  /// With this, each norm comes before its block and not after, and the MLP has a gate.
  std::string_view final_norm = {};

  /// If there is only one, it makes all three.
  std::array<std::string_view, 3> qkv = {"attention.self.query", "attention.self.key",
                                         "attention.self.value"};
  std::string_view attention_out = "attention.output.dense";
  std::string_view attention_norm = "attention.output.LayerNorm";
  std::string_view up = "intermediate.dense";
  std::string_view down = "output.dense";
  std::string_view mlp_norm = "output.LayerNorm";

  // The head that classifies a sequence. These are outside the root.
  std::string_view head_dense = "bert.pooler.dense";
  std::string_view head_norm = {};
  std::string_view head_out = "classifier";
};

/// All that decides an encoder's arithmetic.
struct EncoderArchitecture {
  EncoderModules modules;
  Function head_activation = Function::kTanh;
  /// RoBERTa's positions start after this token's number, and it takes no position itself.
  std::optional<std::int64_t> padding_token = {};

  std::int64_t vocabulary = 0;
  std::int64_t token_types = 0;
  std::int64_t positions = 0;
  std::int64_t width = 0;
  std::int64_t hidden = 0;
  std::int64_t heads = 0;
  std::int64_t labels = 0;
  std::vector<bool> slides = {};  // For each layer, whether it sees only `reach` keys each side.
  std::int64_t reach = 0;
  std::vector<Rope> ropes = {};  // None, or one for the full layers and one for those that slide.

  float epsilon = 0;
  Function activation = Function::kGeluErf;
  bool has_norm_bias = true;
  bool has_attention_bias = true;
  bool has_mlp_bias = true;
  bool has_head_bias = true;
  bool classifies_mean = false;  // And not the first token.

  /// The most tokens in a sequence.
  std::int64_t context() const { return positions - (padding_token ? *padding_token + 1 : 0); }
};

bool is_encoder_family(std::string_view model_type);

/// Throws Error, naming the key, if one asks for arithmetic that is not supported.
EncoderArchitecture read_encoder_architecture(const Config& given);

}  // namespace tw::hub
