#include "import/hub/architecture.h"

#include <algorithm>

#include "import/hub/architecture_parts.h"
#include "import/hub/family.h"
#include "support/error.h"

namespace tw::hub {
namespace {

/// The keys that ask for what hardly any family supports, each with the one value that does not.
const Json kUnsupportedUnless{
    {"is_causal", true}, {"per_layer_config", Json::object()}, {"quantization_config", false}};

/// `own` has the keys that its family reads.
void refuse_what_is_unsupported(const Config& config, const Config& own) {
  for (const auto& [key, harmless] : kUnsupportedUnless.items()) {
    if (own.keys().contains(key)) continue;
    // transformers takes a null for false, which is harmless unless true is needed.
    const Json value = config.keys().value(key, harmless);
    require(value == harmless || (value.is_null() && harmless != true),
            "'{}' is set{}, which is not supported", key,
            value.is_primitive() ? " to " + value.dump() : "");
  }
  for (const Json& name :
       config.has("architectures") ? list_member(config.keys(), "architectures") : Json()) {
    require(!name.is_string() || name.get<std::string>().find("For") == std::string::npos ||
                name.get<std::string>().ends_with("ForCausalLM") ||
                name.get<std::string>().ends_with("ForConditionalGeneration"),
            "'architectures' has {}, which does not predict tokens", name.dump());
  }
  // Gemma 4 may attend both ways within an image, which changes no text.
  const Json both_ways = own.keys().value("use_bidirectional_attention", Json());
  require(both_ways.is_null() || both_ways == false || both_ways == "vision",
          "'use_bidirectional_attention' is set, which is not supported");
  const Json method = own.object("quantization_config").keys().value("quant_method", Json("mxfp4"));
  require(method == "mxfp4", "'quantization_config' has the method {}, which is not supported",
          method.dump());
}

Function read_activation(const Config& config, const Family& family) {
  const char* key = config.spelling({"activation_function", "hidden_activation", "hidden_act"});
  if (!config.keys().contains(key)) return Function::kSilu;  // The family has no choice.
  // The first Gemma's files say "gelu" for the tanh form.
  if (family.model_type == "gemma" && config.text(key) == "gelu") return Function::kGeluTanh;
  return config.activation(key);
}

void read_sizes(const Config& config, Architecture& a) {
  a.vocabulary = config.count("vocab_size");
  a.context = config.count(config.spelling({"max_position_embeddings", "n_positions"}));
  a.width = config.count(config.spelling({"hidden_size", "n_embd"}));
  a.heads = config.count(config.spelling({"num_attention_heads", "n_head"}));
}

bool rotates(const Config& config, std::int64_t layer) {
  if (config.keys().value("position_embedding_type", Json("rope")) != "rope") return false;
  if (!config.has("no_rope_layers"))
    return (layer + 1) % config.count("no_rope_layer_interval", kMaxElements) != 0;
  // In spite of its name, it has a 1 for each layer with RoPE.
  const Json& has_rope = config.for_layer("no_rope_layers", layer);
  return has_rope != 0 && has_rope != false;
}

bool slides(const Config& config, Window rule, std::int64_t layer) {
  const bool has_window =
      config.has("sliding_window") &&
      config.flag("use_sliding_window", !config.keys().contains("use_sliding_window"));
  if (config.has("layer_types")) return is_listed_as_sliding(config, layer, has_window);
  if (!has_window || rule == Window::kEverywhere) return has_window;
  if (rule == Window::kWithoutRope) return !rotates(config, layer);
  return rule == Window::kInLastLayers
             ? layer >= config.count("max_window_layers", {}, 0)
             : (layer + 1) % config.count("sliding_window_pattern", 2) != 0;
}

/// transformers' cache drops keys outside a window even in a family whose attention has none. Its
/// results then depend on how the text is fed, so there is no one meaning to follow.
void refuse_window_of_cache_alone(const Config& given, const Config& own, Window rule,
                                  const Architecture& a) {
  if (own.keys().contains("use_sliding_window") || rule == Window::kInMostLayers ||
      a.recurrence.mixer != Architecture::Mixer::kAttention)
    return;
  bool drops_keys = !given.has("layer_types");
  for (std::int64_t layer = 0; given.has("layer_types") && layer < std::ssize(a.layers); ++layer)
    drops_keys |= is_listed_as_sliding(given, layer, a.window > 0 || given.has("sliding_window"));
  const char* key = given.spelling({"sliding_window", "attention_chunk_size"});
  require(!drops_keys || a.window > 0 || !given.has(key) || !given.keys()[key].is_number() ||
              given.keys()[key] >= a.context,
          "'{}' is set, which is not supported for the model_type '{}'", key,
          given.text("model_type"));
}

void read_layers(const Config& config, Window rule, Architecture& a) {
  const std::int64_t count = config.layer_count(config.spelling({"num_hidden_layers", "n_layer"}));
  a.layers.resize(count, {.kv_heads = config.count("num_key_value_heads", a.heads),
                          .head_size = config.count("head_dim", a.width / a.heads)});
  read_recurrence(config, a);
  for (std::int64_t index = 0; index < count; ++index) {
    Architecture::Layer& layer = a.layers[index];
    layer.rotates = layer.mixer == Architecture::Mixer::kAttention && a.modules.positions.empty() &&
                    rotates(config, index);
    layer.slides = layer.mixer == Architecture::Mixer::kAttention && slides(config, rule, index);
    if (layer.slides) a.window = config.count("sliding_window");
  }
  read_mlps(config, a);
  read_global_layers(config, a);
}

void read_scales(const Config& config, Architecture& a) {
  for (std::int64_t index = 0; index < std::ssize(a.layers); ++index) {
    Architecture::Layer& layer = a.layers[index];
    require(a.heads % layer.kv_heads == 0, "{} attention heads cannot share {} num_key_value_heads",
            a.heads, layer.kv_heads);
    require(layer.head_size >= 1 && layer.head_size <= kLargestHead,
            "a head_dim of {} is not from 1 to {}", layer.head_size, kLargestHead);
    const double size = config.positive("query_pre_attn_scalar", layer.head_size);
    const double usual = config.flag("scale_attn_weights", true) ? 1 / std::sqrt(size) : 1;
    const double depth =
        config.flag("scale_attn_by_inverse_layer_idx") ? static_cast<double>(index + 1) : 1;
    layer.scale = static_cast<float>(config.positive("attention_multiplier", usual) / depth);
  }
  a.embedding_scale = config.positive(
      "embedding_multiplier", a.scales_embedding ? std::sqrt(static_cast<double>(a.width)) : 1);
  a.residual_scale = config.positive("residual_multiplier", 1);
  a.logit_scale = 1 / config.positive("logits_scaling", 1);
}

/// Of the layers that slide, or of the others. They all have one, or else it is the first layer's.
std::int64_t head_size_of(const Architecture& a, bool slides) {
  const auto found = std::ranges::find(a.layers, slides, &Architecture::Layer::slides);
  return (found != a.layers.end() ? *found : a.layers[0]).head_size;
}

/// One set of RoPE parameters, completed from the top level, where they were before transformers 5.
Rope read_one_rope(const Config& own, const char* theta, const Config& config, const Family& family,
                   const Architecture& a, bool slides = false) {
  Json keys = own.over({{"rope_theta", config.keys()[theta]},
                        {"partial_rotary_factor", config.keys()["partial_rotary_factor"]}})
                  .keys();
  const std::string type = rope_type_in(own);
  if (family.rope_aliases.contains(type)) keys["rope_type"] = family.rope_aliases.at(type);
  if (!a.has_partial_rotary && type != "proportional") {
    // In such a family plain RoPE ignores the factor, and transformers fails on any scaled one.
    require(type == "default" || Config(keys).positive("partial_rotary_factor", 1) == 1,
            "'partial_rotary_factor' is not supported for the model_type '{}'", family.model_type);
    keys.erase("partial_rotary_factor");
  }
  return read_rope(Config(keys), head_size_of(a, slides), a.context);
}

/// Gemma's, for its full layers and for its sliding ones.
std::vector<Rope> read_two_ropes(const Config& config, const Family& family,
                                 const Architecture& a) {
  // The default names a `rope_type`, which wins over a `type` in `rope_scaling`.
  const Config both = config.has("rope_parameters")
                          ? config.object("rope_parameters")
                          : Config(parse_json(R"({"full_attention": {"rope_type": "default"}})"));
  const auto read = [&](const Config& own, const char* theta, bool slides) {
    Json keys = own.keys();
    keys["truncate"] = both.keys().value("truncate", Json(true));  // YaRN looks for it there.
    return read_one_rope(Config(keys), theta, config, family, a, slides);
  };
  return {read(config.object("rope_scaling").over(both.object("full_attention").keys()),
               "rope_theta", false),
          read(both.object("sliding_attention"), "rope_local_base_freq", true)};
}

void read_ropes(const Config& config, const Family& family, Architecture& a) {
  if (config.keys().contains("rope_local_base_freq")) {
    a.ropes = read_two_ropes(config, family, a);
  } else {
    Json keys = config.object("rope_scaling").keys();
    if (keys.empty()) keys = config.object("rope_parameters").keys();
    require(!keys.contains("full_attention") && !keys.contains("sliding_attention"),
            "'rope_parameters' differ by layer, which is not supported here");
    if (config.has("original_max_position_embeddings"))
      keys["original_max_position_embeddings"] = config.count("original_max_position_embeddings");
    a.ropes = {read_one_rope(Config(keys), "rope_theta", config, family, a)};
  }
  // Gemma's files count their linear scaling in their context, and others' do not.
  if (a.ropes.size() == 1 || !a.ropes[0].is_linear) a.context = a.ropes[0].context;
}

}  // namespace

Architecture read_architecture(const Config& whole) {
  const Config given = text_config_of(whole);
  const Family& family = family_of(given);
  const Config config = keys_for(family, given);
  refuse_what_is_unsupported(given, config);

  Architecture a = family.fixed;
  read_sizes(config, a);
  a.activation = a.mixture.form.activation = read_activation(config, family);
  read_layers(config, family.window, a);
  read_scales(config, a);
  if (std::ranges::any_of(a.layers, &Architecture::Layer::rotates)) read_ropes(config, family, a);
  refuse_window_of_cache_alone(given, config, family.window, a);
  const char* epsilon = a.norm == Architecture::Norm::kLayer
                            ? config.spelling({"layer_norm_eps", "layer_norm_epsilon"})
                            : config.spelling({"norm_eps", "rms_norm_eps"});
  a.epsilon = config.keys()[epsilon] == 0 ? 0 : static_cast<float>(config.positive(epsilon));
  a.score_cap = static_cast<float>(config.positive("attn_logit_softcapping", 0));
  a.logit_cap = static_cast<float>(config.positive("final_logit_softcapping", 0));
  a.is_tied = config.flag(config.spelling({"tie_embedding", "tie_word_embeddings"}));
  a.has_qkv_bias |= config.flag("attention_bias");
  a.has_out_bias |= config.flag("attention_bias");
  a.has_mlp_bias |= config.flag("mlp_bias");
  if (config.flag("qk_layernorm")) {
    a.modules.query_norm = "self_attn.q_layernorm";
    a.modules.key_norm = "self_attn.k_layernorm";
  }
  return a;
}

}  // namespace tw::hub
