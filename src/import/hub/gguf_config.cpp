#include "import/hub/gguf_config.h"

#include <fmt/format.h>

namespace tw::hub {
namespace {

const std::vector<GgufFamily> kGgufFamilies{{"llama", "llama", true},
                                            {"smollm3", "smollm3", true},
                                            {"olmo2", "olmo2"},
                                            {"granite", "granite", true},
                                            {"granitemoe", "granitemoe", true},
                                            {"granitehybrid", "granitemoehybrid", true},
                                            {"gpt-oss", "gpt_oss"},
                                            {"lfm2", "lfm2"},
                                            {"qwen2", "qwen2"},
                                            {"qwen3", "qwen3"},
                                            {"qwen3moe", "qwen3_moe"},
                                            {"qwen35", "qwen3_5_text"},
                                            {"qwen35moe", "qwen3_5_moe_text"},
                                            {"gemma", "gemma"},
                                            {"gemma2", "gemma2", false, 46},
                                            {"gemma3", "gemma3_text", false, 62},
                                            {"gemma4", "gemma4_text"},
                                            {"phi2", "phi"},
                                            {"phi3", "phi3"},
                                            {"gpt2", "gpt2"}};

using KeyNames = std::vector<std::array<const char*, 2>>;
/// GGUF's name for some of a configuration's keys: counts that each file has, counts that some
/// have, and numbers.
const KeyNames kCountKeys{{"context_length", "max_position_embeddings"},
                          {"embedding_length", "hidden_size"},
                          {"attention.head_count", "num_attention_heads"}};
const KeyNames kOptionalCountKeys{
    {"expert_count", "num_experts"},
    {"expert_count", "num_local_experts"},
    {"expert_used_count", "num_experts_per_tok"},
    {"expert_used_count", "top_k_experts"},
    {"expert_feed_forward_length", "moe_intermediate_size"},
    {"expert_shared_feed_forward_length", "shared_intermediate_size"},
    {"expert_shared_feed_forward_length", "shared_expert_intermediate_size"},
    {"shortconv.l_cache", "conv_L_cache"},
    {"ssm.conv_kernel", "mamba_d_conv"},
    {"ssm.conv_kernel", "linear_conv_kernel_dim"},
    {"ssm.state_size", "mamba_d_state"},
    {"ssm.state_size", "linear_key_head_dim"},
    {"ssm.group_count", "mamba_n_groups"},
    {"ssm.group_count", "linear_num_key_heads"},
    {"ssm.time_step_rank", "mamba_n_heads"},
    {"ssm.time_step_rank", "linear_num_value_heads"},
    {"attention.shared_kv_layers", "num_kv_shared_layers"},
    {"embedding_length_per_layer_input", "hidden_size_per_layer_input"}};
const KeyNames kNumberKeys{{"attention.layer_norm_rms_epsilon", "rms_norm_eps"},
                           {"attention.layer_norm_rms_epsilon", "norm_eps"},
                           {"attention.layer_norm_epsilon", "layer_norm_eps"},
                           {"attention.layer_norm_epsilon", "layer_norm_epsilon"},
                           {"rope.freq_base", "rope_theta"},
                           {"rope.freq_base_swa", "rope_local_base_freq"},
                           {"attn_logit_softcapping", "attn_logit_softcapping"},
                           {"final_logit_softcapping", "final_logit_softcapping"},
                           {"attention.scale", "attention_multiplier"},
                           {"embedding_scale", "embedding_multiplier"},
                           {"residual_scale", "residual_multiplier"},
                           {"logit_scale", "logits_scaling"}};

/// The keys that ask for what no family supports, each with the one value that does not.
const Json kUnsupportedGgufKeys{{"expert_weights_scale", 1},
                                {"expert_gating_func", 1},
                                {"expert_group_count", 1},
                                {"attention.causal", true},
                                {"attention.max_alibi_bias", 0},
                                {"attention.clamp_kqv", 0},
                                {"rope.scaling.alpha", 0},
                                {"rope.scaling.yarn_ext_factor", 1},
                                {"rope.scaling.yarn_log_multiplier", 0}};

const GgufFamily& gguf_family_of(const Json& metadata) {
  const Json& name = member(metadata, "general.architecture");
  require(name.is_string(), "'general.architecture' must be a string");
  std::vector<std::string_view> known;
  for (const GgufFamily& family : kGgufFamilies) {
    if (name == family.architecture) return family;
    known.push_back(family.architecture);
  }
  fail("the architecture '{}' is not one of {}", name.get<std::string>(), fmt::join(known, ", "));
}

Config own_keys(const Json& metadata, const std::string& prefix) {
  Json own = Json::object();
  for (const auto& [key, value] : metadata.items()) {
    if (!key.starts_with(prefix)) continue;
    const bool is_uniform = value.is_array() && !value.empty() &&
                            !key.ends_with(".sliding_window_pattern") &&
                            std::ranges::count(value, value[0]) == std::ssize(value);
    own[key.substr(prefix.size())] = is_uniform ? value[0] : value;
  }
  for (const auto& [key, harmless] : kUnsupportedGgufKeys.items())
    require(own.value(key, harmless) == harmless, "'{}' is set, which is not supported", key);
  return Config(std::move(own));
}

}  // namespace

GgufConfig::GgufConfig(const Gguf& file)
    : file_(file),
      family_(gguf_family_of(file.metadata())),
      keys_(own_keys(file.metadata(), fmt::format("{}.", family_.architecture))) {}

std::int64_t GgufConfig::layers() const {
  const std::int64_t count = keys_.layer_count("block_count");
  return std::max<std::int64_t>(count - keys_.count("nextn_predict_layers", 0, 0), 1);
}

bool GgufConfig::layer_has(std::int64_t layer, std::string_view tensor) const {
  return file_.contains(fmt::format("blk.{}.{}", layer, tensor));
}

bool GgufConfig::is_recurrent(std::int64_t layer) const {
  return layer_has(layer, "ssm_conv1d.weight") || layer_has(layer, "shortconv.conv.weight");
}

std::int64_t GgufConfig::count_at(const char* key, std::int64_t layer,
                                  std::optional<std::int64_t> otherwise) const {
  if (!keys_.has(key) || !keys_.keys()[key].is_array()) return keys_.count(key, otherwise);
  return as_integer(keys_.for_layer(key, layer), key, 1, kMaxElements);
}

std::vector<float> GgufConfig::factors(const std::string& name) const {
  require(element_count(file_.shape_of(name)) <= kLargestHead, "'{}' is too long", name);
  std::vector<float> all = file_.tensor(name).to<float>();
  require(std::ranges::all_of(all, [](float x) { return x > 0; }), "'{}' must be positive", name);
  return all;
}

Config GgufConfig::configuration() const {
  const Shape& table = file_.shape_of("token_embd.weight");
  require(table.size() == 2, "'token_embd.weight' is no matrix");
  Json config{{"model_type", family_.model_type},
              {"vocab_size", table[0]},
              {"num_hidden_layers", layers()},
              {"tie_word_embeddings", true},  // Unless the file has an output layer.
              {"block_auto_adjust_ff_dim", false},
              {"qk_layernorm", layer_has(0, "attn_q_norm.weight")}};
  for (const auto& [own, theirs] : kCountKeys) config[theirs] = keys_.count(own);
  for (const auto& [own, theirs] : kOptionalCountKeys) {
    if (keys_.has(own)) config[theirs] = keys_.count(own, {}, 0);
  }
  for (const auto& [own, theirs] : kNumberKeys) {
    if (keys_.has(own)) config[theirs] = keys_.keys()[own] == 0 ? 0 : keys_.positive(own);
  }
  if (keys_.has("feed_forward_length") || !keys_.has("expert_feed_forward_length"))
    config["intermediate_size"] = config["n_inner"] = count_at("feed_forward_length", 0);
  if (const Json turns = keys_.keys().value("attention.rope_pattern", Json(true)); turns != true) {
    require(family_.architecture == "smollm3",
            "'attention.rope_pattern' is set, which is not supported");
    config["no_rope_layers"] = turns.is_array() ? turns : Json(std::vector(layers(), turns));
  }
  add_heads(config);
  add_windows(config);
  add_rope_scaling(config);
  add_experts(config);
  add_recurrence(config);
  if (family_.architecture == "gemma4") add_global_layers(config);
  return Config(std::move(config));
}

void GgufConfig::add_heads(Json& config) const {
  const std::int64_t heads = keys_.count("attention.head_count");
  const std::int64_t share = keys_.count("embedding_length") / heads;
  const std::int64_t size = keys_.count("attention.key_length", share);
  require(keys_.count("attention.value_length", size) == size,
          "'attention.value_length' differs from 'attention.key_length', which is not supported");
  config["head_dim"] = size;
  std::int64_t first = 0;
  while (first < layers() && is_recurrent(first)) ++first;
  config["num_key_value_heads"] =
      first < layers() ? count_at("attention.head_count_kv", first, heads) : heads;
  config["query_pre_attn_scalar"] = layers() == family_.layers_of_largest ? share : size;
  // A half more, since the product with the size is rounded down.
  const double turned = static_cast<double>(keys_.count("rope.dimension_count", size)) + 0.5;
  config["partial_rotary_factor"] = std::min(1.0, turned / static_cast<double>(size));
}

void GgufConfig::add_windows(Json& config) const {
  const std::int64_t window = keys_.count("attention.sliding_window", 0, 0);
  // The first files of Gemma 2 leave out its usual window.
  if (window == 0 && family_.architecture == "gemma2") return;
  config["sliding_window"] = window > 0 ? Json(window) : Json();
  if (window == 0) return;
  if (family_.architecture == "llama") config["model_type"] = "mistral";
  constexpr const char* kPattern = "attention.sliding_window_pattern";
  if (!keys_.has(kPattern)) return;
  const auto slides = [&](std::int64_t layer) {
    if (!keys_.keys()[kPattern].is_array()) return (layer + 1) % keys_.count(kPattern) != 0;
    const Json& listed = keys_.for_layer(kPattern, layer);
    return listed != false && listed != 0;
  };
  for (std::int64_t layer = 0; layer < layers(); ++layer)
    config["layer_types"].push_back(slides(layer) ? "sliding_attention" : "full_attention");
}

void GgufConfig::add_rope_scaling(Json& config) const {
  const char* factor = keys_.spelling({"rope.scaling.factor", "rope.scale_linear"});
  const bool has_factor = keys_.has(factor) && keys_.keys()[factor] != 0;
  std::string type = keys_.has("rope.scaling.type") ? keys_.text("rope.scaling.type") : "linear";
  Json scaling = Json::object();
  if (file_.contains("rope_factors_short.weight")) {
    type = "longrope";
    scaling["short_factor"] = factors("rope_factors_short.weight");
    scaling["long_factor"] = factors("rope_factors_long.weight");
    scaling["attention_factor"] = 1;  // The file states it apart.
  } else if (type == "none" || (type == "linear" && !has_factor)) {
    return;
  }
  scaling["rope_type"] = type;
  if (family_.architecture == "gpt-oss")
    scaling["truncate"] = false;  // Its first files do not say.
  if (has_factor) scaling["factor"] = keys_.positive(factor);
  for (const auto& [own, theirs] : {std::pair{"rope.scaling.yarn_attn_factor", "attention_factor"},
                                    {"rope.scaling.yarn_beta_fast", "beta_fast"},
                                    {"rope.scaling.yarn_beta_slow", "beta_slow"},
                                    {"rope.scaling.yarn_truncate", "truncate"}}) {
    if (keys_.has(own)) scaling[theirs] = keys_.keys()[own];
  }
  config["original_max_position_embeddings"] = scaling["original_max_position_embeddings"] =
      keys_.count("rope.scaling.original_context_length", keys_.count("context_length"));
  config["rope_scaling"] = scaling;
}

void GgufConfig::add_experts(Json& config) const {
  const bool has_experts = keys_.count("expert_count", 0, 0) > 0;
  config["enable_moe_block"] = has_experts;
  config["norm_topk_prob"] = keys_.flag("expert_weights_norm", true);
  if (!has_experts) config["num_local_experts"] = 0;
  if (has_experts && family_.architecture == "llama") config["model_type"] = "mixtral";
}

void GgufConfig::add_recurrence(Json& config) const {
  // A Granite 4 with no Mamba layers is written as an older Granite.
  if (family_.architecture.starts_with("granite")) {
    const bool has_rope = keys_.flag("rope.scaling.finetuned", true);
    config["position_embedding_type"] = has_rope ? "rope" : "nope";
    if (!has_rope || keys_.count("expert_shared_feed_forward_length", 0, 0) > 0)
      config["model_type"] = "granitemoehybrid";
  }
  if (config.contains("sliding_window") && config["sliding_window"].is_null()) {
    for (std::int64_t layer = 0; layer < layers(); ++layer)
      config["layer_types"].push_back(is_recurrent(layer) ? "linear_attention" : "full_attention");
  }
  if (!keys_.has("ssm.inner_size")) return;
  const std::int64_t inner = keys_.count("ssm.inner_size");
  config["mamba_expand"] = inner / keys_.count("embedding_length");
  config["linear_value_head_dim"] = inner / keys_.count("ssm.time_step_rank");
}

/// Gemma 4's last layer is always one of those.
void GgufConfig::add_global_layers(Json& config) const {
  const std::int64_t last = layers() - 1;
  config["global_head_dim"] = config["head_dim"];
  config["head_dim"] = keys_.count("attention.key_length_swa");
  config["num_global_key_value_heads"] = count_at("attention.head_count_kv", last);
  config["use_double_wide_mlp"] =
      count_at("feed_forward_length", last) > config["intermediate_size"];
  config["rope_parameters"] = {
      {"full_attention", {{"rope_type", "default"}}}};  // And `rope_freqs`.
  config["attention_k_eq_v"] = false;
  for (std::int64_t layer = 0; layer <= last; ++layer) {
    if (layer_has(layer, "attn_k.weight") && !layer_has(layer, "attn_v.weight"))
      config["attention_k_eq_v"] = true;
  }
  if (!keys_.has("embedding_length_per_layer_input")) config["hidden_size_per_layer_input"] = 0;
  if (const char* table = "per_layer_token_embd.weight";
      file_.contains(table) && !file_.shape_of(table).empty())
    config["vocab_size_per_layer_input"] = file_.shape_of(table)[0];
}

}  // namespace tw::hub
