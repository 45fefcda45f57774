// A GGUF file's metadata becomes the configuration that it was converted from, so that the table of
// families serves both.

#include "import/hub/gguf_model.h"

#include <fmt/format.h>

#include <set>

#include "import/hub/transformer.h"
#include "io/gguf.h"

namespace tw::hub {
namespace {

struct GgufFamily {
  std::string_view architecture;
  std::string_view model_type;
  /// Whether the converter has moved the rows of Q and K so that RoPE turns neighbours.
  bool rotates_neighbours = false;
  /// Gemma's largest models scale their scores by the width over the heads. No key says so, and so
  /// they are known by their number of layers.
  std::int64_t layers_of_largest = 0;
};

constexpr std::array<GgufFamily, 9> kGgufFamilies{{{"llama", "llama", true},
                                                   {"qwen2", "qwen2"},
                                                   {"qwen3", "qwen3"},
                                                   {"gemma", "gemma"},
                                                   {"gemma2", "gemma2", false, 46},
                                                   {"gemma3", "gemma3_text", false, 62},
                                                   {"phi2", "phi"},
                                                   {"phi3", "phi3"},
                                                   {"gpt2", "gpt2"}}};

/// GGUF's name for each of a configuration's keys that is a count, and for each that is a number.
constexpr std::array<std::array<const char*, 2>, 7> kCountKeys{
    {{"context_length", "max_position_embeddings"},
     {"embedding_length", "hidden_size"},
     {"feed_forward_length", "intermediate_size"},
     {"feed_forward_length", "n_inner"},
     {"block_count", "num_hidden_layers"},
     {"attention.head_count", "num_attention_heads"},
     {"attention.head_count", "num_key_value_heads"}}};
constexpr std::array<std::array<const char*, 2>, 7> kNumberKeys{
    {{"attention.layer_norm_rms_epsilon", "rms_norm_eps"},
     {"attention.layer_norm_epsilon", "layer_norm_eps"},
     {"attention.layer_norm_epsilon", "layer_norm_epsilon"},
     {"rope.freq_base", "rope_theta"},
     {"rope.freq_base_swa", "rope_local_base_freq"},
     {"attn_logit_softcapping", "attn_logit_softcapping"},
     {"final_logit_softcapping", "final_logit_softcapping"}}};

/// The keys that ask for what no family supports, each with the one value that does not.
const Json kUnsupportedGgufKeys{{"expert_count", 0},
                                {"attention.causal", true},
                                {"attention.max_alibi_bias", 0},
                                {"attention.clamp_kqv", 0},
                                {"attention.rope_pattern", true},
                                {"rope.scaling.alpha", 0},
                                {"rope.scaling.yarn_ext_factor", 1},
                                {"rope.scaling.yarn_log_multiplier", 0}};

/// A chat template's end of turn may be none of the tokens that the metadata names.
const std::set<std::string_view> kEndsOfTurn{
    "<|eot_id|>",    "<|eom_id|>",    "<|im_end|>",      "<|end|>",
    "<end_of_turn>", "<|endoftext|>", "<|end_of_text|>", "<｜end▁of▁sentence｜>"};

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

/// The family's keys. A list with one value for all layers becomes that value.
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

class GgufModel {
 public:
  explicit GgufModel(const Gguf& file)
      : file_(file),
        family_(gguf_family_of(file.metadata())),
        keys_(own_keys(file.metadata(), fmt::format("{}.", family_.architecture))) {}

  Checkpoint read() && {
    Architecture architecture = read_architecture(configuration());
    name_modules(architecture);
    finish_ropes(architecture);
    Checkpoint checkpoint = build_transformer(
        std::move(architecture),
        {[&](const std::string& name) { return file_.contains(name); },
         [&](const std::string& name, const Shape& /*shape*/) { return take(name); }});
    // One that is left out would be a part of the model that does not run.
    for (const std::string& name : file_.tensor_names())
      require(taken_.contains(name), "it has the tensor '{}', which is not supported", name);
    read_special_tokens(checkpoint);
    return checkpoint;
  }

 private:
  Tensor take(const std::string& name) {
    taken_.insert(name);
    return file_.tensor(name);
  }
  std::vector<float> take_factors(const std::string& name) {
    require(element_count(file_.shape_of(name)) <= kLargestHead, "'{}' is too long", name);
    std::vector<float> factors = take(name).to<float>();
    require(std::ranges::all_of(factors, [](float x) { return x > 0; }), "'{}' must be positive",
            name);
    return factors;
  }

  Config configuration() {
    const Shape& table = file_.shape_of("token_embd.weight");
    require(table.size() == 2, "'token_embd.weight' is no matrix");
    Json config{{"model_type", family_.model_type},
                {"vocab_size", table[0]},
                {"tie_word_embeddings", true},  // Unless the file has an output layer.
                {"qk_layernorm", file_.contains("blk.0.attn_q_norm.weight")}};
    for (const auto& [own, theirs] : kCountKeys) config[theirs] = keys_.count(own);
    for (const auto& [own, theirs] : kNumberKeys) {
      if (keys_.has(own)) config[theirs] = keys_.keys()[own] == 0 ? 0 : keys_.positive(own);
    }
    const std::int64_t heads = keys_.count("attention.head_count");
    const std::int64_t share = keys_.count("embedding_length") / heads;
    const std::int64_t size = keys_.count("attention.key_length", share);
    require(keys_.count("attention.value_length", size) == size,
            "'attention.value_length' differs from 'attention.key_length', which is not supported");
    config["head_dim"] = size;
    config["num_key_value_heads"] = keys_.count("attention.head_count_kv", heads);
    config["query_pre_attn_scalar"] =
        keys_.count("block_count") == family_.layers_of_largest ? share : size;
    // A half more, since the product with the size is rounded down.
    const double turned = static_cast<double>(keys_.count("rope.dimension_count", size)) + 0.5;
    config["partial_rotary_factor"] = std::min(1.0, turned / static_cast<double>(size));
    add_windows(config);
    add_rope_scaling(config);
    return Config(std::move(config));
  }

  void add_windows(Json& config) const {
    const std::int64_t window = keys_.count("attention.sliding_window", 0, 0);
    // The first files of Gemma 2 leave out its usual window.
    if (window == 0 && family_.architecture == "gemma2") return;
    config["sliding_window"] = window > 0 ? Json(window) : Json();
    if (window == 0) return;
    if (family_.architecture == "llama") config["model_type"] = "mistral";
    constexpr const char* kPattern = "attention.sliding_window_pattern";
    if (!keys_.has(kPattern)) return;
    const Json& listed = keys_.keys()[kPattern];
    for (std::int64_t layer = 0; layer < std::min(keys_.count("block_count"), kMostLayers);
         ++layer) {
      require(!listed.is_array() || layer < std::ssize(listed), "'{}' has no entry for layer {}",
              kPattern, layer);
      const bool slides = listed.is_array() ? listed[layer] != false && listed[layer] != 0
                                            : (layer + 1) % keys_.count(kPattern) != 0;
      config["layer_types"].push_back(slides ? "sliding_attention" : "full_attention");
    }
  }

  void add_rope_scaling(Json& config) {
    const char* factor = keys_.spelling({"rope.scaling.factor", "rope.scale_linear"});
    const bool has_factor = keys_.has(factor) && keys_.keys()[factor] != 0;
    std::string type = keys_.has("rope.scaling.type") ? keys_.text("rope.scaling.type") : "linear";
    Json scaling = Json::object();
    if (file_.contains("rope_factors_short.weight")) {
      type = "longrope";
      scaling["short_factor"] = take_factors("rope_factors_short.weight");
      scaling["attention_factor"] = 1;            // The file states it, for `finish_ropes`.
      taken_.insert("rope_factors_long.weight");  // It is for texts past the context.
    } else if (type == "none" || (type == "linear" && !has_factor)) {
      return;
    }
    scaling["rope_type"] = type;
    if (has_factor) scaling["factor"] = keys_.positive(factor);
    for (const auto& [own, theirs] :
         {std::pair{"rope.scaling.yarn_attn_factor", "attention_factor"},
          {"rope.scaling.yarn_beta_fast", "beta_fast"},
          {"rope.scaling.yarn_beta_slow", "beta_slow"},
          {"rope.scaling.yarn_truncate", "truncate"}}) {
      if (keys_.has(own)) scaling[theirs] = keys_.keys()[own];
    }
    config["original_max_position_embeddings"] = scaling["original_max_position_embeddings"] =
        keys_.count("rope.scaling.original_context_length", keys_.count("context_length"));
    config["rope_scaling"] = scaling;
  }

  void finish_ropes(Architecture& a) {
    if (a.ropes.empty()) return;
    a.rotates_neighbours = family_.rotates_neighbours;
    Rope& rope = a.ropes[0];
    const std::int64_t pairs = std::ssize(rope.frequencies);
    require(keys_.count("rope.dimension_count", 2 * pairs) == 2 * pairs,
            "'rope.dimension_count' is not the size of a head, which is not supported for '{}'",
            family_.architecture);
    rope.amplitude *= static_cast<float>(keys_.positive("rope.scaling.attn_factor", 1));
    if (!file_.contains("rope_freqs.weight")) return;
    const std::vector<float> factors = take_factors("rope_freqs.weight");
    require(std::ssize(factors) == pairs, "'rope_freqs.weight' must be {} numbers", pairs);
    for (std::int64_t pair = 0; pair < pairs; ++pair) rope.frequencies[pair] /= factors[pair];
  }

  /// The modules that the family has, under GGUF's names and as the converter leaves them.
  void name_modules(Architecture& a) const {
    Modules& m = a.modules;
    m.root = "";
    m.qkv = {"attn_q", "attn_k", "attn_v"};
    m.joint_qkv = file_.contains("blk.0.attn_qkv.weight") ? "attn_qkv" : "";
    for (const auto& [module, name] : {std::pair{&m.embedding, "token_embd"},
                                       {&m.positions, "position_embd"},
                                       {&m.layers, "blk"},
                                       {&m.final_norm, "output_norm"},
                                       {&m.head, "output"},
                                       {&m.attention_norm, "attn_norm"},
                                       {&m.query_norm, "attn_q_norm"},
                                       {&m.key_norm, "attn_k_norm"},
                                       {&m.attention_out, "attn_output"},
                                       {&m.attention_out_norm, "post_attention_norm"},
                                       {&m.mlp_norm, "ffn_norm"},
                                       {&m.gate, "ffn_gate"},
                                       {&m.up, "ffn_up"},
                                       {&m.down, "ffn_down"},
                                       {&m.mlp_out_norm, "post_ffw_norm"}}) {
      if (!module->empty()) *module = name;
    }
    if (a.norm == Architecture::Norm::kRmsPlusOne) a.norm = Architecture::Norm::kRms;
    a.has_inputs_first = false;
    a.has_qkv_bias = file_.contains("blk.0.attn_q.bias") || file_.contains("blk.0.attn_qkv.bias");
    a.has_out_bias = file_.contains("blk.0.attn_output.bias");
    a.has_mlp_bias = file_.contains("blk.0.ffn_up.bias");
    a.has_logit_bias = file_.contains("output.bias");
  }

  void read_special_tokens(Checkpoint& checkpoint) const {
    const Json& metadata = file_.metadata();
    const auto token = [&](const char* name) -> std::optional<std::int64_t> {
      const Json id = metadata.value(fmt::format("tokenizer.ggml.{}_token_id", name), Json());
      if (!id.is_number_integer() || id < 0 || id >= checkpoint.vocabulary) return {};
      return id.get<std::int64_t>();
    };
    checkpoint.first_token = token("bos");
    std::set<std::int64_t> stops;
    for (const char* name : {"eos", "eot", "eom"}) {
      if (const auto id = token(name)) stops.insert(*id);
    }
    if (metadata.contains("tokenizer.ggml.tokens")) {
      const Json& spellings = list_member(metadata, "tokenizer.ggml.tokens");
      for (std::int64_t id = 0; id < std::min(std::ssize(spellings), checkpoint.vocabulary); ++id) {
        const auto* spelling = spellings[id].get_ptr<const std::string*>();
        if (spelling != nullptr && kEndsOfTurn.contains(*spelling)) stops.insert(id);
      }
    }
    checkpoint.stop_tokens.assign(stops.begin(), stops.end());
  }

  const Gguf& file_;
  const GgufFamily& family_;
  Config keys_;
  std::set<std::string> taken_;
};

}  // namespace

Checkpoint read_gguf_checkpoint(const std::filesystem::path& path) {
  const Gguf file(path);
  return in_context([&] { return fmt::format("'{}'", path.string()); },
                    [&] { return GgufModel(file).read(); });
}

}  // namespace tw::hub
