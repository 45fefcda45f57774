#pragma once

#include <cmath>
#include <string_view>

#include "graph/operators.h"
#include "import/hub/rope.h"
#include "support/function.h"

namespace tw::hub {

/// One way in which files name a mixture's weights. In a stack's name, `#` stands for an expert's
/// number, if each has a tensor of its own.
struct ExpertModules {
  std::string_view router = {};
  std::string_view gate = {};  // Empty if `up` has it too.
  std::string_view up = {};
  std::string_view down = {};
};

/// Of a short convolution, a Mamba-2 mixer or a gated delta net.
struct RecurrentModules {
  std::string_view in = {};
  std::string_view gate = {};  // A delta net's. Empty if `in` has it too, after the rest.
  std::string_view conv = {};
  std::string_view rate = {};
  std::string_view step = {};  // Empty if `rate` has it too.
  std::string_view norm = {};
  std::string_view out = {};
  // These are vectors, with a value for each head.
  std::string_view step_bias = {};
  std::string_view decay = {};
  std::string_view skip = {};
};

/// Gemma 4 gives each layer a small embedding of its own.
struct LayerInputModules {
  std::string_view embedding = "embed_tokens_per_layer";
  std::string_view projection = "per_layer_model_projection";
  std::string_view norm = "per_layer_projection_norm";
  // In each layer.
  std::string_view gate = "per_layer_input_gate";
  std::string_view out = "per_layer_projection";
  std::string_view out_norm = "post_per_layer_input_norm";
};

/// What a family calls its modules. A layer has only those that are named.
struct Modules {
  std::string_view root = "model.";  // A file may have another.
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
  std::string_view sinks = {};  // A vector.
  std::string_view attention_out = "self_attn.o_proj";
  std::string_view attention_out_norm = {};

  std::string_view mlp_norm = "post_attention_layernorm";
  std::string_view gate = "mlp.gate_proj";
  std::string_view up = "mlp.up_proj";
  bool has_gate_in_up = false;
  std::string_view down = "mlp.down_proj";
  std::string_view mlp_out_norm = {};

  std::array<ExpertModules, 2> experts = {};  // As older and as newer files have them.
  // For a mixture with an MLP beside it.
  std::string_view dense_gate = {};
  std::string_view dense_out_norm = {};
  std::string_view experts_norm = {};
  std::string_view experts_out_norm = {};
  // These are vectors.
  std::string_view router_gain = {};  // Of a norm that only the router reads.
  std::string_view expert_scales = {};
  std::string_view layer_scale = {};

  RecurrentModules recurrent = {};
  LayerInputModules layer_input = {};
};

/// All that decides a decoder's arithmetic.
struct Architecture {
  enum class Norm : std::uint8_t { kRms, kRmsPlusOne, kLayer };
  /// How a layer mixes a token with those before it.
  enum class Mixer : std::uint8_t { kAttention, kShortConv, kMamba, kDeltaNet };
  struct Layer {
    Mixer mixer = Mixer::kAttention;
    bool slides = false;  // Whether it sees only the window.
    bool rotates = true;
    float scale = 1;
    std::int64_t kv_heads = 0;
    std::int64_t head_size = 0;
    bool takes_keys_as_values = false;
    std::optional<int> shares_cache_of = {};  // An earlier layer.
    std::int64_t hidden = 0;                  // Zero if it has only experts.
    bool has_experts = false;
  };
  struct Mixture {
    graph::Experts form = {};
    bool normalizes = true;         // As in graph::Route.
    bool has_inputs_first = false;  // A stack is [experts, inputs, outputs].
    std::int64_t experts = 0;
    std::int64_t hidden = 0;
  };
  /// The layers that have no attention.
  struct Recurrence {
    Mixer mixer = Mixer::kAttention;
    std::int64_t taps = 0;
    std::int64_t key_heads = 0;
    std::int64_t heads = 0;
    std::int64_t key_size = 0;
    std::int64_t value_size = 0;
    bool has_conv_bias = false;
    bool has_bias = false;
    std::array<double, 2> step_limits = {0, INFINITY};
    bool has_log_of_decay = true;       // Or else the decay for a step of 1 is exp(that vector).
    bool alternates_key_heads = false;  // Or else neighbouring heads share one.
  };

  Modules modules;
  Norm norm = Norm::kRms;
  bool has_inputs_first = false;  // A linear layer's weight is [inputs, outputs].
  bool scales_embedding = false;
  bool has_partial_rotary = false;      // Whether RoPE may turn only a part of each head.
  bool rotates_neighbours = false;      // Or else it pairs the two halves of that part.
  bool is_parallel = false;             // Whether the MLP reads what attention reads.
  bool has_norms_across_heads = false;  // For queries and keys.
  bool normalizes_values = false;
  bool gates_attention = false;  // By the second half of each head of the queries' projection.
  /// Whether a text that grows past the short RoPE is computed again with the long one.
  bool restarts_when_stretched = false;
  Mixture mixture = {};
  Recurrence recurrence = {};

  std::int64_t vocabulary = 0;
  std::int64_t context = 0;
  std::int64_t width = 0;
  std::int64_t heads = 0;
  std::int64_t layer_input_vocabulary = 0;
  std::int64_t layer_input_width = 0;
  std::vector<Layer> layers = {};
  std::int64_t window = 0;
  std::vector<Rope> ropes = {};  // None, one, or a second for the layers that slide.

  float epsilon = 0;
  Function activation = Function::kSilu;  // kMax is ReLU.
  double embedding_scale = 1;
  double residual_scale = 1;
  double logit_scale = 1;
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
Architecture read_architecture(const Config& whole);

}  // namespace tw::hub
