// The table of families. Defaults and meanings are those of transformers 5.

#include "import/hub/architecture.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "support/error.h"

namespace tw::hub {
namespace {

constexpr std::int64_t kMostLayers = 1024;
constexpr std::int64_t kLargestHead = 4096;

using enum Architecture::Norm;

enum class Window : std::uint8_t {
  kNone,
  kEverywhere,
  kInLastLayers,  // From `max_window_layers` on, if `use_sliding_window` is set.
  kInMostLayers,  // In all but the last of each `sliding_window_pattern`.
};

struct Family {
  std::string_view model_type;
  Architecture fixed;
  Window window;
  /// The keys that it reads, with their defaults. It refuses any other of kTellingKeys.
  std::string_view defaults;
};

constexpr std::string_view kCommonDefaults = R"({"hidden_act": "silu", "rms_norm_eps": 1e-6,
    "rope_theta": 10000, "tie_word_embeddings": false, "max_position_embeddings": 2048})";

/// Keys that change the arithmetic if they are set.
constexpr std::array kTellingKeys{"add_cross_attention",
                                  "attention_bias",
                                  "attn_logit_softcapping",
                                  "clip_qkv",
                                  "final_logit_softcapping",
                                  "mlp_bias",
                                  "qk_layernorm",
                                  "quantization_config",
                                  "rope_interleaved",
                                  "sliding_window",
                                  "use_bidirectional_attention"};

constexpr Modules with_head_norms(Modules modules) {
  modules.query_norm = "self_attn.q_norm";
  modules.key_norm = "self_attn.k_norm";
  return modules;
}
constexpr Modules kGemma2{.attention_out_norm = "post_attention_layernorm",
                          .mlp_norm = "pre_feedforward_layernorm",
                          .mlp_out_norm = "post_feedforward_layernorm"};

const std::vector<Family> kFamilies{
    {"llama", {}, Window::kNone, R"({"attention_bias": false, "mlp_bias": false})"},
    {"mistral",
     {},
     Window::kEverywhere,
     R"({"sliding_window": 4096, "num_key_value_heads": 8, "max_position_embeddings": 131072})"},
    {"qwen2",
     {.modules = {}, .has_qkv_bias = true},
     Window::kInLastLayers,
     R"({"sliding_window": 4096, "max_position_embeddings": 32768})"},
    {"qwen3",
     {with_head_norms({})},
     Window::kInLastLayers,
     R"({"sliding_window": 4096, "max_position_embeddings": 32768, "head_dim": 128,
         "attention_bias": false})"},
    {"gemma",
     {.modules = {}, .norm = kRmsPlusOne, .scales_embedding = true},
     Window::kNone,
     R"({"hidden_act": "gelu", "head_dim": 256, "tie_word_embeddings": true,
         "max_position_embeddings": 8192, "attention_bias": false})"},
    {"gemma2",
     {.modules = kGemma2, .norm = kRmsPlusOne, .scales_embedding = true},
     Window::kInMostLayers,
     R"({"hidden_activation": "gelu_pytorch_tanh", "head_dim": 256, "tie_word_embeddings": true,
         "max_position_embeddings": 8192, "attention_bias": false, "query_pre_attn_scalar": 256,
         "sliding_window": 4096, "sliding_window_pattern": 2, "num_key_value_heads": 4,
         "attn_logit_softcapping": 50, "final_logit_softcapping": 30})"},
    {"gemma3_text",
     {.modules = with_head_norms(kGemma2), .norm = kRmsPlusOne, .scales_embedding = true},
     Window::kInMostLayers,
     R"({"hidden_activation": "gelu_pytorch_tanh", "head_dim": 256, "tie_word_embeddings": true,
         "max_position_embeddings": 131072, "attention_bias": false, "query_pre_attn_scalar": 256,
         "sliding_window": 4096, "sliding_window_pattern": 6, "num_key_value_heads": 4,
         "rope_theta": 1e6, "rope_local_base_freq": 10000, "final_logit_softcapping": null})"},
    {"phi",
     {.modules = {.final_norm = "final_layernorm",
                  .attention_out = "self_attn.dense",
                  .mlp_norm = {},
                  .gate = {},
                  .up = "mlp.fc1",
                  .down = "mlp.fc2"},
      .norm = kLayer,
      .has_qkv_bias = true,
      .has_out_bias = true,
      .has_mlp_bias = true,
      .has_logit_bias = true},
     Window::kNone,
     R"({"hidden_act": "gelu_new", "layer_norm_eps": 1e-5, "partial_rotary_factor": 0.5,
         "qk_layernorm": false})"},
    {"phi3",
     {{.joint_qkv = "self_attn.qkv_proj",
       .gate = {},
       .up = "mlp.gate_up_proj",
       .has_gate_in_up = true}},
     Window::kEverywhere,
     R"({"rms_norm_eps": 1e-5, "max_position_embeddings": 4096, "partial_rotary_factor": 1,
         "original_max_position_embeddings": 4096, "sliding_window": null})"},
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
         "n_embd": 768, "n_layer": 12, "n_head": 12, "vocab_size": 50257,
         "tie_word_embeddings": true})"},
};

const Family& family_of(const Config& config) {
  const std::string type = config.text("model_type");
  const auto found = std::ranges::find(kFamilies, type, &Family::model_type);
  if (found != kFamilies.end()) return *found;
  std::vector<std::string_view> known(kFamilies.size());
  std::ranges::transform(kFamilies, known.begin(), &Family::model_type);
  fail("the model_type '{}' is not one of {}\n  help: export it to ONNX with its past and present",
       type, fmt::join(known, ", "));
}

void refuse_what_is_not_read(const Config& config, const Json& read) {
  for (const char* key : kTellingKeys) {
    require(read.contains(key) || !config.has(key) || config.keys()[key] == false,
            "'{}' is set, which is not supported for the model_type '{}'", key,
            config.text("model_type"));
  }
  for (const Json& name :
       config.has("architectures") ? list_member(config.keys(), "architectures") : Json()) {
    require(!name.is_string() || name.get<std::string>().find("For") == std::string::npos ||
                name.get<std::string>().ends_with("ForCausalLM"),
            "'architectures' has {}, which does not predict tokens", name.dump());
  }
}

/// The first of these spellings that it has, or else the last.
const char* spelling(const Config& config, std::initializer_list<const char*> keys) {
  const auto* found = std::ranges::find_if(keys, [&](const char* key) { return config.has(key); });
  return found != keys.end() ? *found : keys.end()[-1];
}

Function read_activation(const Config& config) {
  using enum Function;
  static const std::map<std::string, Function> functions{{"silu", kSilu},
                                                         {"swish", kSilu},
                                                         {"gelu", kGeluErf},
                                                         {"gelu_new", kGeluTanh},
                                                         {"gelu_fast", kGeluTanh},
                                                         {"gelu_pytorch_tanh", kGeluTanh},
                                                         {"quick_gelu", kGeluQuick},
                                                         {"relu", kMax}};
  const char* key = spelling(config, {"activation_function", "hidden_activation", "hidden_act"});
  const std::string name = config.text(key);
  require(functions.contains(name), "the {} '{}' is not supported", key, name);
  // The first Gemma's files say "gelu" for the tanh form.
  return name == "gelu" && config.text("model_type") == "gemma" ? kGeluTanh : functions.at(name);
}

void read_sizes(const Config& config, Architecture& a) {
  a.vocabulary = config.count("vocab_size");
  a.context = config.count(spelling(config, {"n_positions", "max_position_embeddings"}));
  a.width = config.count(spelling(config, {"n_embd", "hidden_size"}));
  a.hidden = a.modules.positions.empty() ? config.count("intermediate_size")
                                         : config.count("n_inner", 4 * a.width);
  a.heads = config.count(spelling(config, {"n_head", "num_attention_heads"}));
  a.shared_heads = config.count("num_key_value_heads", a.heads);
  a.head_size = config.count("head_dim", a.width / a.heads);
  require(a.heads % a.shared_heads == 0, "{} attention heads cannot share {} num_key_value_heads",
          a.heads, a.shared_heads);
  require(a.head_size >= 1 && a.head_size <= kLargestHead, "a head_dim of {} is not from 1 to {}",
          a.head_size, kLargestHead);
}

bool slides(const Config& config, Window rule, std::int64_t layer) {
  const bool has_window = rule != Window::kNone && config.has("sliding_window") &&
                          (rule != Window::kInLastLayers || config.flag("use_sliding_window"));
  if (config.has("layer_types") && rule != Window::kEverywhere) {
    const Json& types = list_member(config.keys(), "layer_types");
    require(layer < std::ssize(types), "'layer_types' has no entry for layer {}", layer);
    require(types[layer] == "full_attention" || (types[layer] == "sliding_attention" && has_window),
            "'layer_types' has {}, which is not supported here", types[layer].dump());
    return types[layer] == "sliding_attention";
  }
  if (!has_window || rule == Window::kEverywhere) return has_window;
  return rule == Window::kInLastLayers ? layer >= config.count("max_window_layers", 28, 0)
                                       : (layer + 1) % config.count("sliding_window_pattern") != 0;
}

void read_layers(const Config& config, Window rule, Architecture& a) {
  const std::int64_t count = config.count(spelling(config, {"n_layer", "num_hidden_layers"}));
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

/// Before transformers 5 the parameters were spread over `rope_scaling` and the top level.
void read_ropes(const Config& config, const Json& family, Architecture& a) {
  const bool has_two = family.contains("rope_local_base_freq");
  const auto add = [&](const Config& given, const char* theta) {
    Json keys = given
                    .over({{"rope_theta", config.keys()[theta]},
                           {"partial_rotary_factor", config.positive("partial_rotary_factor", 1)}})
                    .keys();
    if (config.has("original_max_position_embeddings"))
      keys["original_max_position_embeddings"] = config.count("original_max_position_embeddings");
    require(family.contains("partial_rotary_factor") || keys["partial_rotary_factor"] == 1,
            "'partial_rotary_factor' is not supported for the model_type '{}'",
            config.text("model_type"));
    a.ropes.push_back(read_rope(Config(keys), a.head_size, a.context));
  };
  const Config parameters = config.object("rope_parameters");
  const Config scaling = config.object("rope_scaling");
  if (has_two) {
    add(scaling.over(parameters.object("full_attention").keys()), "rope_theta");
    add(parameters.object("sliding_attention"), "rope_local_base_freq");
  } else {
    require(!parameters.has("full_attention"),
            "'rope_parameters' differ by layer, which is not supported here");
    add(scaling.keys().empty() ? parameters : scaling, "rope_theta");
  }
  a.context = a.ropes[0].context;
}

}  // namespace

Architecture read_architecture(const Config& given) {
  const Family& family = family_of(given);
  const Json defaults = parse_json(family.defaults);
  refuse_what_is_not_read(given, defaults);
  const Config config = given.over(defaults).over(parse_json(kCommonDefaults));

  Architecture a = family.fixed;
  read_sizes(config, a);
  read_layers(config, family.window, a);
  if (a.modules.positions.empty()) read_ropes(config, defaults, a);
  a.epsilon = static_cast<float>(
      config.positive(a.norm == kLayer ? spelling(config, {"layer_norm_eps", "layer_norm_epsilon"})
                                       : "rms_norm_eps"));
  a.activation = read_activation(config);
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
