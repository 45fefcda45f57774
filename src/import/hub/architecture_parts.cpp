#include "import/hub/architecture_parts.h"

#include <algorithm>
#include <charconv>

#include "support/arithmetic.h"
#include "support/error.h"

namespace tw::hub {
namespace {

using Layer = Architecture::Layer;

constexpr std::int64_t kMostExperts = 4096;
constexpr std::int64_t kMostTaps = 1024;

bool lists(const Config& config, const char* key, std::int64_t layer) {
  return config.has(key) && std::ranges::count(list_member(config.keys(), key), Json(layer)) > 0;
}

bool is_recurrent(const Config& config, std::int64_t layer) {
  const char* key = config.spelling({"layers_block_type", "layer_types"});
  if (config.has(key)) {
    const Json& type = config.for_layer(key, layer);
    return type == "linear_attention" || type == "mamba" || type == "conv";
  }
  if (config.keys().contains("full_attn_idxs"))
    return config.has("full_attn_idxs") && !lists(config, "full_attn_idxs", layer);
  return (layer + 1) % config.count("full_attention_interval", kMaxElements) != 0;
}

void read_mamba(const Config& config, std::int64_t width, Architecture::Recurrence& r) {
  const std::int64_t inner = config.count("mamba_expand") * width;
  r.taps = config.count("mamba_d_conv");
  r.key_heads = config.count("mamba_n_groups");
  r.heads = config.count("mamba_n_heads");
  r.key_size = config.count("mamba_d_state");
  r.value_size = inner / r.heads;
  require(inner % r.heads == 0, "{} mamba_n_heads cannot share a width of {}", r.heads, inner);
  r.has_conv_bias = config.flag("mamba_conv_bias");
  r.has_bias = config.flag("mamba_proj_bias");
  if (!config.has("time_step_limit")) return;
  const Json& limits = list_member(config.keys(), "time_step_limit");
  require(limits.size() == 2, "'time_step_limit' must be two numbers");
  for (const int i : {0, 1}) {
    // transformers 5 writes infinity as an object.
    if (limits[i].is_number()) r.step_limits[i] = limits[i];
  }
}

/// LFM2 states half as much again as it has.
std::int64_t hidden_size_of(const Config& config, const Architecture& a) {
  if (!a.modules.positions.empty()) return config.count("n_inner", 4 * a.width);
  const std::int64_t stated =
      config.count(config.spelling({"shared_intermediate_size", "shared_expert_intermediate_size",
                                    "block_ff_dim", "intermediate_size"}));
  if (!config.flag("block_auto_adjust_ff_dim")) return stated;
  const std::int64_t size = 2 * stated / 3;
  if (!config.has("block_ffn_dim_multiplier")) return size;
  const double wanted = config.positive("block_ffn_dim_multiplier") * static_cast<double>(size);
  return round_up(convert<std::int64_t>(std::min<double>(wanted, kMaxElements)),
                  config.count("block_multiple_of"));
}

void read_mixture(const Config& config, Architecture::Mixture& mixture) {
  mixture.form.count = config.count(config.spelling({"top_k_experts", "num_experts_per_tok"}));
  require(mixture.experts <= kMostExperts, "{} experts are past the limit of {}", mixture.experts,
          kMostExperts);
  require(mixture.form.count <= mixture.experts, "a token cannot use {} of {} experts",
          mixture.form.count, mixture.experts);
  mixture.hidden = config.count(config.spelling({"moe_intermediate_size", "intermediate_size"}));
  mixture.normalizes = config.flag("norm_topk_prob", !config.keys().contains("norm_topk_prob"));
  mixture.form.sharpness = static_cast<float>(config.positive("swiglu_alpha", 1));
  mixture.form.limit = static_cast<float>(config.positive("swiglu_limit", 0));
}

/// Its keys are layers' numbers, which may have zeros in front.
void read_overrides(const Config& config, Architecture& a) {
  const Config all = config.object("per_layer_config");
  for (const auto& item : all.keys().items()) {
    const std::string& key = item.key();
    std::size_t index = a.layers.size();
    std::from_chars(key.data(), key.data() + key.size(), index);
    require(index < a.layers.size(), "'per_layer_config' has '{}', which is no layer", key);
    const Config own = all.object(key.c_str());
    for (const auto& setting : own.keys().items()) {
      require(setting.key() == "head_dim" || setting.key() == "num_key_value_heads",
              "'per_layer_config' sets '{}', which is not supported", setting.key());
    }
    Layer& layer = a.layers[index];
    layer.head_size = own.count("head_dim", layer.head_size);
    layer.kv_heads = own.count("num_key_value_heads", layer.kv_heads);
  }
}

/// Each of the last layers reads the cache of the last layer before them that is of its kind.
void share_caches(const Config& config, Architecture& a) {
  const std::int64_t count = config.count("num_kv_shared_layers", 0, 0);
  require(count < std::ssize(a.layers), "'num_kv_shared_layers' leaves no layer with a cache");
  const auto first = a.layers.end() - count;
  for (Layer& layer : std::span(first, a.layers.end())) {
    const auto owner = std::find_if(std::reverse_iterator(first), a.layers.rend(),
                                    [&](const Layer& each) { return each.slides == layer.slides; });
    require(owner != a.layers.rend(),
            "'num_kv_shared_layers' leaves a kind of layer with no cache");
    layer.shares_cache_of = a.layers.rend() - owner - 1;
    if (config.flag("use_double_wide_mlp")) layer.hidden *= 2;
  }
}

}  // namespace

void read_recurrence(const Config& config, Architecture& a) {
  Architecture::Recurrence& r = a.recurrence;
  for (std::int64_t layer = 0; layer < std::ssize(a.layers); ++layer) {
    if (r.mixer != Architecture::Mixer::kAttention && is_recurrent(config, layer))
      a.layers[layer].mixer = r.mixer;
  }
  if (std::ranges::count(a.layers, r.mixer, &Layer::mixer) == 0) return;
  switch (r.mixer) {
    using enum Architecture::Mixer;
    case kAttention: return;
    case kMamba: read_mamba(config, a.width, r); break;
    case kShortConv:
      r.taps = config.count("conv_L_cache");
      r.has_bias = r.has_conv_bias = config.flag("conv_bias");
      break;
    case kDeltaNet:
      r.taps = config.count("linear_conv_kernel_dim");
      r.key_heads = config.count("linear_num_key_heads");
      r.heads = config.count("linear_num_value_heads");
      r.key_size = config.count("linear_key_head_dim");
      r.value_size = config.count("linear_value_head_dim");
      break;
  }
  require(r.taps <= kMostTaps && std::max({r.heads, r.key_size, r.value_size}) <= kLargestHead,
          "its recurrent layers are past the limits of {} taps, and {} heads or values in a head",
          kMostTaps, kLargestHead);
  require(r.heads == 0 || r.heads % r.key_heads == 0,
          "{} recurrent heads cannot share {} heads of keys", r.heads, r.key_heads);
}

void read_mlps(const Config& config, Architecture& a) {
  if (config.flag("enable_moe_block", true))
    a.mixture.experts = config.count(config.spelling({"num_experts", "num_local_experts"}), 0, 0);
  if (a.mixture.experts > 0) read_mixture(config, a.mixture);
  const bool has_both = config.has("shared_intermediate_size") || !a.modules.dense_gate.empty() ||
                        !a.modules.dense_out_norm.empty();
  for (std::int64_t index = 0; index < std::ssize(a.layers); ++index) {
    Layer& layer = a.layers[index];
    layer.has_experts = a.mixture.experts > 0 && !lists(config, "mlp_only_layers", index) &&
                        (index + 1) % config.count("decoder_sparse_step", 1) == 0;
    if (has_both || !layer.has_experts) layer.hidden = hidden_size_of(config, a);
  }
}

void read_global_layers(const Config& config, Architecture& a) {
  if (!config.keys().contains("global_head_dim")) return;
  a.layers.back().slides = false;
  for (Layer& layer : a.layers) {
    layer.takes_keys_as_values = !layer.slides && config.flag("attention_k_eq_v");
    if (layer.slides || config.has("per_layer_config")) continue;
    layer.head_size = config.count("global_head_dim");
    if (layer.takes_keys_as_values)
      layer.kv_heads = config.count("num_global_key_value_heads", layer.kv_heads);
  }
  read_overrides(config, a);
  for (const Layer& layer : a.layers) {
    const Layer& first = *std::ranges::find(a.layers, layer.slides, &Layer::slides);
    require(layer.head_size == first.head_size && layer.kv_heads == first.kv_heads,
            "'per_layer_config' differs among layers of one type, which is not supported");
  }
  share_caches(config, a);
  a.layer_input_width = config.count("hidden_size_per_layer_input", 0, 0);
  if (a.layer_input_width > 0)
    a.layer_input_vocabulary = config.count("vocab_size_per_layer_input");
}

}  // namespace tw::hub
