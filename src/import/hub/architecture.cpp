// The table of families. Defaults and meanings are those of transformers 5.

#include "import/hub/architecture.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "import/hub/encoder_architecture.h"
#include "support/error.h"

namespace tw::hub {
namespace {

using enum Architecture::Norm;

/// Which layers have the sliding window, unless the family reads `layer_types` and that is set.
enum class Window : std::uint8_t {
  kNone,
  kEverywhere,
  kInLastLayers,  // From `max_window_layers` on, if `use_sliding_window` is set.
  kInMostLayers,  // In all but the last of each `sliding_window_pattern`, or of each two.
};

struct Family {
  std::string_view model_type;
  Architecture fixed;
  Window window;
  /// The keys that it reads, with their defaults. No other key reaches the code that reads them.
  std::string_view defaults;
  /// RoPE types that stand for others in this family.
  std::map<std::string, std::string> rope_aliases = {};
};

/// What every family with rotary positions reads as well.
constexpr std::string_view kRotaryDefaults = R"({"vocab_size": 32000, "hidden_size": 4096,
    "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": null,
    "head_dim": null, "rms_norm_eps": 1e-6, "tie_word_embeddings": false,
    "max_position_embeddings": 2048, "original_max_position_embeddings": null, "rope_theta": 10000,
    "rope_parameters": null, "rope_scaling": null, "partial_rotary_factor": null})";

/// The keys that ask for what no family supports, each with the one value that does not.
const Json kUnsupportedUnless{
    {"is_causal", true}, {"per_layer_config", Json::object()}, {"quantization_config", false}};

constexpr Modules with_head_norms(Modules modules) {
  modules.query_norm = "self_attn.q_norm";
  modules.key_norm = "self_attn.k_norm";
  return modules;
}
constexpr Modules kGemma2{.attention_out_norm = "post_attention_layernorm",
                          .mlp_norm = "pre_feedforward_layernorm",
                          .mlp_out_norm = "post_feedforward_layernorm"};

const std::vector<Family> kFamilies{
    {"llama",
     {},
     Window::kNone,
     R"({"intermediate_size": 11008, "hidden_act": "silu", "attention_bias": false,
         "mlp_bias": false})"},
    // With `layer_types`, transformers loads it as a Ministral, which is otherwise the same.
    {"mistral",
     {},
     Window::kEverywhere,
     R"({"intermediate_size": 14336, "hidden_act": "silu", "num_key_value_heads": 8,
         "max_position_embeddings": 131072, "sliding_window": 4096, "layer_types": null})"},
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
    {"phi",
     {.modules = {.final_norm = "final_layernorm",
                  .attention_out = "self_attn.dense",
                  .mlp_norm = {},
                  .gate = {},
                  .up = "mlp.fc1",
                  .down = "mlp.fc2"},
      .norm = kLayer,
      .has_partial_rotary = true,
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
      .has_partial_rotary = true},
     Window::kEverywhere,
     R"({"vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192, "hidden_act": "silu",
         "rms_norm_eps": 1e-5, "max_position_embeddings": 4096,
         "original_max_position_embeddings": 4096, "sliding_window": null})",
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

const Family& family_of(const Config& config) {
  const std::string type = config.text("model_type");
  const auto found = std::ranges::find(kFamilies, type, &Family::model_type);
  if (found != kFamilies.end()) return *found;
  std::vector<std::string_view> known(kFamilies.size());
  std::ranges::transform(kFamilies, known.begin(), &Family::model_type);
  fail("the model_type '{}' is not one of {}\n  help: {}", type, fmt::join(known, ", "),
       advice_for_other_kind(config));
}

void refuse_what_no_family_supports(const Config& config) {
  for (const auto& [key, harmless] : kUnsupportedUnless.items()) {
    // transformers takes a null for false, which is harmless unless true is needed.
    const Json value = config.keys().value(key, harmless);
    require(value == harmless || (value.is_null() && harmless != true),
            "'{}' is set{}, which is not supported", key,
            value.is_primitive() ? " to " + value.dump() : "");
  }
  for (const Json& name :
       config.has("architectures") ? list_member(config.keys(), "architectures") : Json()) {
    require(!name.is_string() || name.get<std::string>().find("For") == std::string::npos ||
                name.get<std::string>().ends_with("ForCausalLM"),
            "'architectures' has {}, which does not predict tokens", name.dump());
  }
}

Function read_activation(const Config& config, const Family& family) {
  const char* key = config.spelling({"activation_function", "hidden_activation", "hidden_act"});
  // The first Gemma's files say "gelu" for the tanh form.
  if (family.model_type == "gemma" && config.text(key) == "gelu") return Function::kGeluTanh;
  return config.activation(key);
}

void read_sizes(const Config& config, Architecture& a) {
  a.vocabulary = config.count("vocab_size");
  a.context = config.count(config.spelling({"max_position_embeddings", "n_positions"}));
  a.width = config.count(config.spelling({"hidden_size", "n_embd"}));
  a.hidden = a.modules.positions.empty() ? config.count("intermediate_size")
                                         : config.count("n_inner", 4 * a.width);
  a.heads = config.count(config.spelling({"num_attention_heads", "n_head"}));
  a.kv_heads = config.count("num_key_value_heads", a.heads);
  a.head_size = config.count("head_dim", a.width / a.heads);
  require(a.heads % a.kv_heads == 0, "{} attention heads cannot share {} num_key_value_heads",
          a.heads, a.kv_heads);
  require(a.head_size >= 1 && a.head_size <= kLargestHead, "a head_dim of {} is not from 1 to {}",
          a.head_size, kLargestHead);
}

bool slides(const Config& config, Window rule, std::int64_t layer) {
  const bool has_window = config.has("sliding_window") &&
                          (rule != Window::kInLastLayers || config.flag("use_sliding_window"));
  if (config.has("layer_types")) return is_listed_as_sliding(config, layer, has_window);
  if (!has_window || rule == Window::kEverywhere) return has_window;
  return rule == Window::kInLastLayers
             ? layer >= config.count("max_window_layers", {}, 0)
             : (layer + 1) % config.count("sliding_window_pattern", 2) != 0;
}

/// transformers' cache drops keys outside a window even in a family whose attention has none. Its
/// results then depend on how the text is fed, so there is no one meaning to follow.
void refuse_window_of_cache_alone(const Config& given, Window rule, const Architecture& a) {
  if (rule == Window::kInLastLayers || rule == Window::kInMostLayers) return;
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
  const std::int64_t count = config.count(config.spelling({"num_hidden_layers", "n_layer"}));
  require(count <= kMostLayers, "{} layers are past the limit of {}", count, kMostLayers);
  const double size = config.positive("query_pre_attn_scalar", a.head_size);
  const double scale = config.flag("scale_attn_weights", true) ? 1 / std::sqrt(size) : 1;
  for (std::int64_t layer = 0; layer < count; ++layer) {
    const double depth =
        config.flag("scale_attn_by_inverse_layer_idx") ? static_cast<double>(layer + 1) : 1;
    a.layers.push_back({slides(config, rule, layer), static_cast<float>(scale / depth)});
    if (a.layers.back().slides) a.window = config.count("sliding_window");
  }
}

/// One set of RoPE parameters, completed from the top level, where they were before transformers 5.
Rope read_one_rope(const Config& own, const char* theta, const Config& config, const Family& family,
                   const Architecture& a) {
  Json keys = own.over({{"rope_theta", config.keys()[theta]},
                        {"partial_rotary_factor", config.keys()["partial_rotary_factor"]}})
                  .keys();
  const std::string type = rope_type_in(own);
  if (family.rope_aliases.contains(type)) keys["rope_type"] = family.rope_aliases.at(type);
  if (!a.has_partial_rotary) {
    // In such a family plain RoPE ignores the factor, and transformers fails on any scaled one.
    require(type == "default" || Config(keys).positive("partial_rotary_factor", 1) == 1,
            "'partial_rotary_factor' is not supported for the model_type '{}'", family.model_type);
    keys.erase("partial_rotary_factor");
  }
  return read_rope(Config(keys), a.head_size, a.context);
}

/// Gemma 3's, for its full layers and for its sliding ones.
std::vector<Rope> read_two_ropes(const Config& config, const Family& family,
                                 const Architecture& a) {
  // The default names a `rope_type`, which wins over a `type` in `rope_scaling`.
  const Config both = config.has("rope_parameters")
                          ? config.object("rope_parameters")
                          : Config(parse_json(R"({"full_attention": {"rope_type": "default"}})"));
  const auto read = [&](const Config& own, const char* theta) {
    Json keys = own.keys();
    keys["truncate"] = both.keys().value("truncate", Json(true));  // YaRN looks for it there.
    return read_one_rope(Config(keys), theta, config, family, a);
  };
  return {
      read(config.object("rope_scaling").over(both.object("full_attention").keys()), "rope_theta"),
      read(both.object("sliding_attention"), "rope_local_base_freq")};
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
  a.context = a.ropes[0].context;
  for (const Rope& rope : a.ropes) {
    if (rope.changes_past_context) a.context = std::min(a.context, rope.context);
  }
}

Json defaults_of(const Family& family) {
  Json all = family.fixed.modules.positions.empty() ? parse_json(kRotaryDefaults) : Json::object();
  all.update(parse_json(family.defaults));
  return all;
}

}  // namespace

Architecture read_architecture(const Config& given) {
  const Family& family = family_of(given);
  refuse_what_no_family_supports(given);
  const Config config = given.restricted_to(defaults_of(family));
  require(!config.flag("use_bidirectional_attention"),
          "'use_bidirectional_attention' is set, which is not supported");

  Architecture a = family.fixed;
  read_sizes(config, a);
  read_layers(config, family.window, a);
  if (a.modules.positions.empty()) read_ropes(config, family, a);
  refuse_window_of_cache_alone(given, family.window, a);
  const char* epsilon =
      a.norm == kLayer ? config.spelling({"layer_norm_eps", "layer_norm_epsilon"}) : "rms_norm_eps";
  a.epsilon = config.keys()[epsilon] == 0 ? 0 : static_cast<float>(config.positive(epsilon));
  a.activation = read_activation(config, family);
  a.score_cap = static_cast<float>(config.positive("attn_logit_softcapping", 0));
  a.logit_cap = static_cast<float>(config.positive("final_logit_softcapping", 0));
  a.is_tied = config.flag("tie_word_embeddings");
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
