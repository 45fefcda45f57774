#pragma once

#include <string_view>

#include "import/hub/rope.h"
#include "support/function.h"

namespace tw::hub {

/// What a family calls its modules. A layer has only those that are named.
struct Modules {
  std::string_view root = "model.";  // A file may leave it out.
  std::string_view embedding = "embed_tokens";
  std::string_view positions = {};  // A learnt table, in place of rotation.
  std::string_view layers = "layers";
  std::string_view final_norm = "norm";
  std::string_view head = "lm_head";  // Outside the root.

  std::string_view attention_norm = "input_layernorm";
  std::array<std::string_view, 3> qkv{"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"};
  std::string_view joint_qkv = {};  // In place of those.
  std::string_view query_norm = {};
  std::string_view key_norm = {};
  std::string_view attention_out = "self_attn.o_proj";
  std::string_view attention_out_norm = {};

  /// Without it, the MLP reads what attention reads.
  std::string_view mlp_norm = "post_attention_layernorm";
  std::string_view gate = "mlp.gate_proj";
  std::string_view up = "mlp.up_proj";
  bool has_gate_in_up = false;
  std::string_view down = "mlp.down_proj";
  std::string_view mlp_out_norm = {};
};

/// All that decides a decoder's arithmetic.
struct Architecture {
  enum class Norm : std::uint8_t { kRms, kRmsPlusOne, kLayer };
  struct Layer {
    bool slides;  // Whether it sees only the window.
    float scale;
  };

  Modules modules;
  Norm norm = Norm::kRms;
  bool has_inputs_first = false;  // A linear layer's weight is [inputs, outputs].
  bool scales_embedding = false;
  bool has_partial_rotary = false;  // Whether RoPE may turn only a part of each head.
  bool rotates_neighbours = false;  // Or else it pairs the two halves of that part.

  std::int64_t vocabulary = 0;
  std::int64_t context = 0;
  std::int64_t width = 0;
  std::int64_t hidden = 0;
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t head_size = 0;
  std::vector<Layer> layers = {};
  std::int64_t window = 0;
  std::vector<Rope> ropes = {};  // None, one, or a second for the layers that slide.

  float epsilon = 0;
  Function activation = Function::kSilu;  // kMax is ReLU.
  float score_cap = 0;
  float logit_cap = 0;
  bool is_tied = false;
  bool has_qkv_bias = false;
  bool has_out_bias = false;
  bool has_mlp_bias = false;
  bool has_logit_bias = false;
};

/// Reads the keys that transformers reads for the model's family, and ignores those of other
/// families. Throws Error, naming the key, if one asks for arithmetic that is not supported.
Architecture read_architecture(const Config& given);

}  // namespace tw::hub
