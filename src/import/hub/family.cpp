// The table of families. Defaults and meanings are those of transformers 5.

#include "import/hub/family.h"

#include <fmt/format.h>

#include <algorithm>

#include "import/hub/encoder_architecture.h"
#include "support/error.h"

namespace tw::hub {
namespace {

using enum Architecture::Norm;

/// What every family with rotary positions reads as well.
constexpr std::string_view kRotaryDefaults = R"({"vocab_size": 32000, "hidden_size": 4096,
    "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": null,
    "head_dim": null, "rms_norm_eps": 1e-6, "tie_word_embeddings": false,
    "max_position_embeddings": 2048, "original_max_position_embeddings": null, "rope_theta": 10000,
    "rope_parameters": null, "rope_scaling": null, "partial_rotary_factor": null})";

constexpr Modules with_head_norms(Modules modules) {
  modules.query_norm = "self_attn.q_norm";
  modules.key_norm = "self_attn.k_norm";
  return modules;
}
constexpr Modules kGemma2{.attention_out_norm = "post_attention_layernorm",
                          .mlp_norm = "pre_feedforward_layernorm",
                          .mlp_out_norm = "post_feedforward_layernorm"};

constexpr ExpertModules kStackedExperts{
    "mlp.gate", {}, "mlp.experts.gate_up_proj", "mlp.experts.down_proj"};
constexpr std::array<ExpertModules, 2> kQwenExperts{
    {{"mlp.gate", "mlp.experts.#.gate_proj.weight", "mlp.experts.#.up_proj.weight",
      "mlp.experts.#.down_proj.weight"},
     kStackedExperts}};
constexpr std::array<ExpertModules, 2> kGraniteExperts{{{"block_sparse_moe.router.layer",
                                                         {},
                                                         "block_sparse_moe.input_linear.weight",
                                                         "block_sparse_moe.output_linear.weight"},
                                                        {"block_sparse_moe.router",
                                                         {},
                                                         "block_sparse_moe.experts.gate_up_proj",
                                                         "block_sparse_moe.experts.down_proj"}}};
constexpr RecurrentModules kDeltaNetModules{.in = "linear_attn.in_proj_qkv",
                                            .gate = "linear_attn.in_proj_z",
                                            .conv = "linear_attn.conv1d",
                                            .rate = "linear_attn.in_proj_b",
                                            .step = "linear_attn.in_proj_a",
                                            .norm = "linear_attn.norm",
                                            .out = "linear_attn.out_proj",
                                            .step_bias = "linear_attn.dt_bias",
                                            .decay = "linear_attn.A_log"};

Architecture qwen3_5(const Modules& modules) {
  return {.modules = with_head_norms(modules),
          .norm = kRmsPlusOne,
          .has_partial_rotary = true,
          .gates_attention = true,
          .recurrence = {Architecture::Mixer::kDeltaNet}};
}

constexpr std::string_view kMistralKeys = R"({"intermediate_size": 14336, "hidden_act": "silu",
    "num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 4096,
    "layer_types": null})";
constexpr std::string_view kGraniteKeys = R"({"intermediate_size": 11008, "hidden_act": "silu",
    "attention_bias": false, "embedding_multiplier": 1, "logits_scaling": 1,
    "residual_multiplier": 1, "attention_multiplier": 1})";
constexpr std::string_view kQwen35Keys = R"({"vocab_size": 248320, "hidden_act": "silu",
    "num_attention_heads": 16, "head_dim": 256, "max_position_embeddings": 32768,
    "attention_bias": false, "partial_rotary_factor": 0.25, "layer_types": null,
    "full_attention_interval": 4, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128,
    "linear_value_head_dim": 128, "linear_num_key_heads": 16, "linear_num_value_heads": 32})";

const std::vector<Family> kFamilies{
    {"llama",
     {},
     Window::kNone,
     R"({"intermediate_size": 11008, "hidden_act": "silu", "attention_bias": false,
         "mlp_bias": false})"},
    // With `layer_types`, transformers loads it as a Ministral, which is otherwise the same.
    {"mistral", {}, Window::kEverywhere, kMistralKeys},
    {"ministral", {}, Window::kEverywhere, kMistralKeys},
    {"mixtral",
     {{.experts = {{{"block_sparse_moe.gate", "block_sparse_moe.experts.#.w1.weight",
                     "block_sparse_moe.experts.#.w3.weight",
                     "block_sparse_moe.experts.#.w2.weight"},
                    kStackedExperts}}}},
     Window::kEverywhere,
     R"({"intermediate_size": 14336, "hidden_act": "silu", "num_key_value_heads": 8,
         "max_position_embeddings": 131072, "sliding_window": null, "rms_norm_eps": 1e-5,
         "rope_theta": 1e6, "num_experts": null, "num_local_experts": 8, "num_experts_per_tok": 2})"},
    {"smollm3",
     {},
     Window::kWithoutRope,
     R"({"vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 11008, "hidden_act": "silu",
         "num_hidden_layers": 36, "num_attention_heads": 16, "num_key_value_heads": 4,
         "max_position_embeddings": 32768, "rope_theta": 2e6, "tie_word_embeddings": true,
         "use_sliding_window": false, "sliding_window": null, "layer_types": null,
         "no_rope_layers": null, "no_rope_layer_interval": 4, "attention_bias": false,
         "mlp_bias": false})"},
    {"olmo2",
     {.modules = with_head_norms({.attention_norm = {},
                                  .attention_out_norm = "post_attention_layernorm",
                                  .mlp_norm = {},
                                  .mlp_out_norm = "post_feedforward_layernorm"}),
      .has_norms_across_heads = true},
     Window::kNone,
     R"({"vocab_size": 50304, "intermediate_size": 11008, "hidden_act": "silu",
         "rms_norm_eps": 1e-5, "attention_bias": false})"},
    {"granite", {}, Window::kNone, R"({"mlp_bias": false})", kGraniteKeys},
    {"granitemoe",
     {{.experts = kGraniteExperts}},
     Window::kNone,
     R"({"num_local_experts": 8, "num_experts_per_tok": 2})",
     kGraniteKeys},
    {"granitemoehybrid",
     {.modules = {.gate = {},
                  .up = "shared_mlp.input_linear",
                  .has_gate_in_up = true,
                  .down = "shared_mlp.output_linear",
                  .experts = kGraniteExperts,
                  .recurrent = {.in = "mamba.in_proj",
                                .conv = "mamba.conv1d",
                                .norm = "mamba.norm",
                                .out = "mamba.out_proj",
                                .step_bias = "mamba.dt_bias",
                                .decay = "mamba.A_log",
                                .skip = "mamba.D"}},
      .recurrence = {Architecture::Mixer::kMamba}},
     Window::kNone,
     R"({"num_local_experts": 8, "num_experts_per_tok": 2, "shared_intermediate_size": 1024,
         "position_embedding_type": null, "layer_types": null, "layers_block_type": null,
         "mamba_n_heads": 128, "mamba_n_groups": 1, "mamba_d_state": 256, "mamba_d_conv": 4,
         "mamba_expand": 2, "mamba_conv_bias": true, "mamba_proj_bias": false,
         "time_step_limit": null})",
     kGraniteKeys},
    {"gpt_oss",
     {.modules = {.sinks = "self_attn.sinks",
                  .experts = {{{"mlp.router", {}, kStackedExperts.up, kStackedExperts.down}}}},
      .mixture = {.form = {.gate = graph::Experts::Gate::kEven, .has_biases = true, .offset = 1},
                  .has_inputs_first = true}},
     Window::kInMostLayers,
     R"({"vocab_size": 201088, "hidden_size": 2880, "intermediate_size": 2880, "head_dim": 64,
         "num_hidden_layers": 36, "num_attention_heads": 64, "num_key_value_heads": 8,
         "max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "attention_bias": true,
         "sliding_window": 128, "layer_types": null, "num_experts": null, "num_local_experts": 128,
         "num_experts_per_tok": 4, "swiglu_alpha": 1.702, "swiglu_limit": 7, "rope_theta": 150000,
         "rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": false,
                             "original_max_position_embeddings": 4096},
         "quantization_config": null})"},
    {"lfm2",
     {.modules = {.final_norm = "embedding_norm",
                  .attention_norm = "operator_norm",
                  .query_norm = "self_attn.q_layernorm",
                  .key_norm = "self_attn.k_layernorm",
                  .attention_out = "self_attn.out_proj",
                  .mlp_norm = "ffn_norm",
                  .gate = "feed_forward.w1",
                  .up = "feed_forward.w3",
                  .down = "feed_forward.w2",
                  .recurrent = {.in = "conv.in_proj", .conv = "conv.conv", .out = "conv.out_proj"}},
      .recurrence = {Architecture::Mixer::kShortConv}},
     Window::kNone,
     R"({"vocab_size": 65536, "hidden_size": 2560, "intermediate_size": 12288, "block_ff_dim": null,
         "num_key_value_heads": 8, "max_position_embeddings": 128000, "norm_eps": 1e-5,
         "rope_theta": 1e6, "tie_word_embeddings": true, "tie_embedding": null, "conv_bias": false,
         "conv_L_cache": 3, "block_multiple_of": 256, "block_ffn_dim_multiplier": 1,
         "block_auto_adjust_ff_dim": true, "full_attn_idxs": null, "layer_types": null})"},
    {"qwen2",
     {.modules = {}, .has_qkv_bias = true},
     Window::kInLastLayers,
     R"({"vocab_size": 151936, "intermediate_size": 22016, "hidden_act": "silu",
         "num_key_value_heads": 32, "max_position_embeddings": 32768, "sliding_window": 4096,
         "use_sliding_window": false, "max_window_layers": 28, "layer_types": null})"},
    {"qwen3",
     {with_head_norms({})},
     Window::kInLastLayers,
     R"({"vocab_size": 151936, "intermediate_size": 22016, "hidden_act": "silu",
         "num_key_value_heads": 32, "max_position_embeddings": 32768, "sliding_window": 4096,
         "use_sliding_window": false, "max_window_layers": 28, "layer_types": null,
         "head_dim": 128, "attention_bias": false})"},
    {"qwen3_moe",
     {with_head_norms({.experts = kQwenExperts})},
     Window::kEverywhere,
     R"({"vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144, "hidden_act": "silu",
         "num_hidden_layers": 24, "num_key_value_heads": 4, "max_position_embeddings": 32768,
         "sliding_window": 4096, "use_sliding_window": false, "attention_bias": false,
         "num_experts": null, "num_local_experts": 128, "num_experts_per_tok": 8,
         "moe_intermediate_size": 768, "norm_topk_prob": false, "decoder_sparse_step": 1,
         "mlp_only_layers": null})"},
    {"qwen3_5_text", qwen3_5({.recurrent = kDeltaNetModules}), Window::kNone,
     R"({"intermediate_size": 12288, "num_key_value_heads": 4})", kQwen35Keys},
    {"qwen3_5_moe_text",
     qwen3_5({.gate = "mlp.shared_expert.gate_proj",
              .up = "mlp.shared_expert.up_proj",
              .down = "mlp.shared_expert.down_proj",
              .experts = kQwenExperts,
              .dense_gate = "mlp.shared_expert_gate",
              .recurrent = kDeltaNetModules}),
     Window::kNone,
     R"({"hidden_size": 2048, "num_hidden_layers": 40, "num_key_value_heads": 2,
         "num_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 512,
         "shared_expert_intermediate_size": 512})",
     kQwen35Keys},
    {"gemma",
     {.modules = {}, .norm = kRmsPlusOne, .scales_embedding = true},
     Window::kNone,
     R"({"vocab_size": 256000, "hidden_size": 3072, "intermediate_size": 24576,
         "num_hidden_layers": 28, "num_attention_heads": 16, "num_key_value_heads": 16,
         "head_dim": 256, "hidden_act": "gelu_pytorch_tanh", "tie_word_embeddings": true,
         "max_position_embeddings": 8192, "attention_bias": false,
         "use_bidirectional_attention": false})"},
    {"gemma2",
     {.modules = kGemma2, .norm = kRmsPlusOne, .scales_embedding = true},
     Window::kInMostLayers,
     R"({"vocab_size": 256000, "hidden_size": 2304, "intermediate_size": 9216,
         "num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4,
         "head_dim": 256, "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true,
         "max_position_embeddings": 8192, "attention_bias": false, "query_pre_attn_scalar": 256,
         "sliding_window": 4096, "layer_types": null, "use_bidirectional_attention": false,
         "attn_logit_softcapping": 50, "final_logit_softcapping": 30})"},
    // Its configuration has `attn_logit_softcapping` too, but transformers never applies that.
    {"gemma3_text",
     {.modules = with_head_norms(kGemma2), .norm = kRmsPlusOne, .scales_embedding = true},
     Window::kInMostLayers,
     R"({"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216,
         "num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4,
         "head_dim": 256, "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true,
         "max_position_embeddings": 131072, "attention_bias": false, "query_pre_attn_scalar": 256,
         "sliding_window": 4096, "layer_types": null, "use_bidirectional_attention": false,
         "sliding_window_pattern": 6, "rope_theta": 1e6, "rope_local_base_freq": 10000,
         "final_logit_softcapping": null})"},
    {"gemma4_text",
     {.modules = with_head_norms(
          {.attention_out_norm = kGemma2.attention_out_norm,
           .mlp_norm = kGemma2.mlp_norm,
           .mlp_out_norm = kGemma2.mlp_out_norm,
           .experts = {{{"router.proj", {}, "experts.gate_up_proj", "experts.down_proj"}}},
           .dense_out_norm = "post_feedforward_layernorm_1",
           .experts_norm = "pre_feedforward_layernorm_2",
           .experts_out_norm = "post_feedforward_layernorm_2",
           .router_gain = "router.scale",
           .expert_scales = "router.per_expert_scale",
           .layer_scale = "layer_scalar"}),
      .scales_embedding = true,
      .normalizes_values = true},
     Window::kInMostLayers,
     R"({"vocab_size": 262144, "hidden_size": 2304, "intermediate_size": 9216,
         "num_hidden_layers": 30, "num_attention_heads": 8, "num_key_value_heads": 4,
         "head_dim": 256, "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true,
         "max_position_embeddings": 131072, "attention_bias": false, "sliding_window": 512,
         "layer_types": null, "use_bidirectional_attention": null, "final_logit_softcapping": null,
         "vocab_size_per_layer_input": 262144, "hidden_size_per_layer_input": 256,
         "attention_k_eq_v": false, "num_kv_shared_layers": 0, "use_double_wide_mlp": false,
         "global_head_dim": 512, "num_global_key_value_heads": null, "per_layer_config": null,
         "enable_moe_block": false, "num_experts": null, "top_k_experts": null,
         "moe_intermediate_size": null, "rope_local_base_freq": 10000, "rope_theta": 1e6,
         "rope_parameters": {"full_attention": {"rope_type": "proportional",
                                                "partial_rotary_factor": 0.25}}})",
     {},
     R"({"attention_multiplier": 1, "sliding_window_pattern": 6})"},
    {"phi",
     {.modules = {.final_norm = "final_layernorm",
                  .attention_out = "self_attn.dense",
                  .mlp_norm = {},
                  .gate = {},
                  .up = "mlp.fc1",
                  .down = "mlp.fc2"},
      .norm = kLayer,
      .has_partial_rotary = true,
      .is_parallel = true,
      .has_qkv_bias = true,
      .has_out_bias = true,
      .has_mlp_bias = true,
      .has_logit_bias = true},
     Window::kNone,
     R"({"vocab_size": 51200, "hidden_size": 2048, "intermediate_size": 8192,
         "num_hidden_layers": 24, "hidden_act": "gelu_new", "layer_norm_eps": 1e-5,
         "partial_rotary_factor": 0.5, "qk_layernorm": false})"},
    {"phi3",
     {.modules = {.joint_qkv = "self_attn.qkv_proj",
                  .gate = {},
                  .up = "mlp.gate_up_proj",
                  .has_gate_in_up = true},
      .has_partial_rotary = true,
      .restarts_when_stretched = true},
     Window::kEverywhere,
     R"({"vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192, "hidden_act": "silu",
         "rms_norm_eps": 1e-5, "max_position_embeddings": 4096,
         "original_max_position_embeddings": 4096, "sliding_window": null})",
     {},
     {},
     {{"su", "longrope"}, {"yarn", "longrope"}}},
    // The last four keys are aliases, which win over GPT-2's own names.
    {"gpt2",
     {.modules = {.root = "transformer.",
                  .embedding = "wte",
                  .positions = "wpe",
                  .layers = "h",
                  .final_norm = "ln_f",
                  .attention_norm = "ln_1",
                  .joint_qkv = "attn.c_attn",
                  .attention_out = "attn.c_proj",
                  .mlp_norm = "ln_2",
                  .gate = {},
                  .up = "mlp.c_fc",
                  .down = "mlp.c_proj"},
      .norm = kLayer,
      .has_inputs_first = true,
      .has_qkv_bias = true,
      .has_out_bias = true,
      .has_mlp_bias = true},
     Window::kNone,
     R"({"activation_function": "gelu_new", "layer_norm_epsilon": 1e-5, "n_positions": 1024,
         "n_embd": 768, "n_inner": null, "n_layer": 12, "n_head": 12, "vocab_size": 50257,
         "tie_word_embeddings": true, "scale_attn_weights": true,
         "scale_attn_by_inverse_layer_idx": false, "hidden_size": null, "num_hidden_layers": null,
         "num_attention_heads": null, "max_position_embeddings": null})"},
};

/// Models that also take images or sound, and the family of the decoder in each.
const std::map<std::string, std::string> kDecoderOf{{"gemma3", "gemma3_text"},
                                                    {"gemma4", "gemma4_text"},
                                                    {"qwen3_5", "qwen3_5_text"},
                                                    {"qwen3_5_moe", "qwen3_5_moe_text"}};

/// What to do with a model of a family that is not in the table.
std::string_view advice_for_other_kind(const Config& config) {
  if (is_encoder_family(config.text("model_type")))
    return "it is an encoder, for Embedder, Reranker or tilewright-serve";
  if (config.flag("is_encoder_decoder"))
    return "an encoder-decoder cannot generate here; `tilewright run` takes its parts as ONNX "
           "files";
  const auto predicts_tokens = [](const Json& name) {
    const std::string text = name.is_string() ? name.get<std::string>() : "";
    return text.ends_with("ForCausalLM") || text.ends_with("LMHeadModel") ||
           text.ends_with("ForConditionalGeneration");
  };
  if (config.has("architectures") &&
      std::ranges::none_of(list_member(config.keys(), "architectures"), predicts_tokens))
    return "it is no language model; export it to ONNX, for `tilewright run`";
  return "export it to ONNX with its past and present";
}

}  // namespace

Config text_config_of(const Config& given) {
  const auto nested = kDecoderOf.find(given.text("model_type"));
  if (nested == kDecoderOf.end()) return given;
  Json keys = given.object("text_config").keys();
  keys["model_type"] = nested->second;
  if (given.flag("tie_word_embeddings")) keys["tie_word_embeddings"] = true;
  for (const char* key : {"architectures", "quantization_config"}) {
    if (given.has(key)) keys[key] = given.keys()[key];
  }
  return Config(std::move(keys));
}

const Family& family_of(const Config& config) {
  const std::string type = config.text("model_type");
  const auto found = std::ranges::find(kFamilies, type, &Family::model_type);
  if (found != kFamilies.end()) return *found;
  std::vector<std::string_view> known(kFamilies.size());
  std::ranges::transform(kFamilies, known.begin(), &Family::model_type);
  fail("the model_type '{}' is not one of {}\n  help: {}", type, fmt::join(known, ", "),
       advice_for_other_kind(config));
}

Config keys_for(const Family& family, const Config& given) {
  Json all = family.fixed.modules.positions.empty() ? parse_json(kRotaryDefaults) : Json::object();
  if (!family.shared_defaults.empty()) all.update(parse_json(family.shared_defaults));
  all.update(parse_json(family.defaults));
  const Config own = given.restricted_to(all);
  return family.constants.empty() ? own : own.over(parse_json(family.constants));
}

}  // namespace tw::hub
