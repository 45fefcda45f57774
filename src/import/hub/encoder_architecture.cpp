// The table of encoder families. Defaults and meanings are those of transformers 5.

#include "import/hub/encoder_architecture.h"

#include <fmt/format.h>

#include <algorithm>

#include "support/error.h"

namespace tw::hub {
namespace {

struct EncoderFamily {
  std::string_view model_type;
  EncoderArchitecture fixed;
  /// The keys that it reads beside BERT's, and those whose defaults differ.
  std::string_view defaults;
};

constexpr std::string_view kBertDefaults = R"({"vocab_size": 30522, "hidden_size": 768,
    "num_hidden_layers": 12, "num_attention_heads": 12, "intermediate_size": 3072,
    "hidden_act": "gelu", "max_position_embeddings": 512, "type_vocab_size": 2,
    "layer_norm_eps": 1e-12})";

/// The keys that ask for what no family supports, each with the one value that does not.
const Json kPlainEncoder{
    {"is_decoder", false}, {"position_embedding_type", "absolute"}, {"quantization_config", false}};

constexpr EncoderModules kRoberta{
    .root = "roberta.", .head_dense = "classifier.dense", .head_out = "classifier.out_proj"};

const std::vector<EncoderFamily> kEncoderFamilies{
    {"bert", {}, "{}"},
    {"roberta", {kRoberta}, R"({"vocab_size": 50265, "pad_token_id": 1})"},
    {"xlm-roberta", {kRoberta}, R"({"pad_token_id": 1})"},
    {"camembert", {kRoberta}, R"({"pad_token_id": 1})"},
    // BERT's names are aliases, which win over DistilBERT's own.
    {"distilbert",
     {{.root = "distilbert.",
       .token_types = {},
       .layers = "transformer.layer",
       .qkv = {"attention.q_lin", "attention.k_lin", "attention.v_lin"},
       .attention_out = "attention.out_lin",
       .attention_norm = "sa_layer_norm",
       .up = "ffn.lin1",
       .down = "ffn.lin2",
       .mlp_norm = "output_layer_norm",
       .head_dense = "pre_classifier"},
      Function::kMax},
     R"({"dim": 768, "n_layers": 6, "n_heads": 12, "hidden_dim": 3072, "activation": "gelu",
         "hidden_size": null, "num_hidden_layers": null, "num_attention_heads": null})"},
    {"mpnet",
     {.modules = {.root = "mpnet.",
                  .token_types = {},
                  .distance_bias = "encoder.relative_attention_bias",
                  .qkv = {"attention.attn.q", "attention.attn.k", "attention.attn.v"},
                  .attention_out = "attention.attn.o",
                  .attention_norm = "attention.LayerNorm",
                  .head_dense = "classifier.dense",
                  .head_out = "classifier.out_proj"},
      .padding_token = 1},
     R"({"vocab_size": 30527})"},
    {"modernbert",
     {{.root = "model.",
       .words = "embeddings.tok_embeddings",
       .positions = {},
       .token_types = {},
       .embedding_norm = "embeddings.norm",
       .layers = "layers",
       .final_norm = "final_norm",
       .qkv = {"attn.Wqkv"},
       .attention_out = "attn.Wo",
       .attention_norm = "attn_norm",
       .up = "mlp.Wi",
       .down = "mlp.Wo",
       .mlp_norm = "mlp_norm",
       .head_dense = "head.dense",
       .head_norm = "head.norm"}},
     R"({"vocab_size": 50368, "intermediate_size": 1152, "num_hidden_layers": 22,
         "hidden_activation": "gelu", "max_position_embeddings": 8192, "norm_eps": 1e-5,
         "norm_bias": false, "attention_bias": false, "mlp_bias": false, "classifier_bias": false,
         "classifier_pooling": "cls", "classifier_activation": "gelu", "layer_types": null,
         "global_attn_every_n_layers": 3, "local_attention": 128, "rope_parameters": null,
         "rope_scaling": null, "global_rope_theta": 160000, "local_rope_theta": 10000})"},
};

const EncoderFamily& encoder_family_of(const Config& config) {
  const std::string type = config.text("model_type");
  const auto found = std::ranges::find(kEncoderFamilies, type, &EncoderFamily::model_type);
  if (found != kEncoderFamilies.end()) return *found;
  std::vector<std::string_view> known(kEncoderFamilies.size());
  std::ranges::transform(kEncoderFamilies, known.begin(), &EncoderFamily::model_type);
  fail("the model_type '{}' is not one of {}", type, fmt::join(known, ", "));
}

std::int64_t read_labels(const Config& config) {
  if (!config.has("id2label")) return config.count("num_labels", 2);
  return std::ssize(config.object("id2label").keys());
}

/// What only ModernBERT has.
void read_windows_and_ropes(const Config& config, EncoderArchitecture& a) {
  a.reach = config.count("local_attention") / 2;
  for (std::int64_t layer = 0; layer < std::ssize(a.slides); ++layer) {
    a.slides[layer] = config.has("layer_types")
                          ? is_listed_as_sliding(config, layer, true)
                          : layer % config.count("global_attn_every_n_layers") != 0;
  }
  const char* local = config.spelling({"local_rope_theta", "global_rope_theta"});
  for (const auto& [kind, theta] :
       {std::pair{"full_attention", "global_rope_theta"}, {"sliding_attention", local}}) {
    const Config own = config.object("rope_scaling")
                           .over(config.object("rope_parameters").object(kind).keys())
                           .over({{"rope_theta", config.keys()[theta]}});
    a.ropes.push_back(read_rope(own, a.width / a.heads, a.positions));
    a.positions = std::min(a.positions, a.ropes.back().longest_unstretched);
  }
}

}  // namespace

bool is_encoder_family(std::string_view model_type) {
  return std::ranges::count(kEncoderFamilies, model_type, &EncoderFamily::model_type) > 0;
}

EncoderArchitecture read_encoder_architecture(const Config& given) {
  const EncoderFamily& family = encoder_family_of(given);
  EncoderArchitecture a = family.fixed;
  const bool rotates = a.modules.positions.empty();
  for (const auto& [key, plain] : kPlainEncoder.items()) {
    const Json value = given.has(key.c_str()) ? given.keys()[key] : plain;
    require(value == plain || (rotates && key == "position_embedding_type"),
            "'{}' is set{}, which is not supported", key,
            value.is_primitive() ? " to " + value.dump() : "");
  }
  Json defaults = parse_json(kBertDefaults);
  defaults.update(parse_json(family.defaults));
  const Config config = given.restricted_to(defaults);

  a.vocabulary = config.count("vocab_size");
  a.token_types = a.modules.token_types.empty() ? 0 : config.count("type_vocab_size");
  a.positions = config.count("max_position_embeddings");
  a.width = config.count(config.spelling({"hidden_size", "dim"}));
  a.hidden = config.count(config.spelling({"hidden_dim", "intermediate_size"}));
  a.heads = config.count(config.spelling({"num_attention_heads", "n_heads"}));
  require(a.width % a.heads == 0 && a.width / a.heads <= kLargestHead,
          "a width of {} does not make {} heads of up to {}", a.width, a.heads, kLargestHead);
  const std::int64_t layers =
      config.layer_count(config.spelling({"num_hidden_layers", "n_layers"}));
  a.slides.resize(layers);
  if (rotates) read_windows_and_ropes(config, a);
  if (config.has("pad_token_id")) a.padding_token = config.count("pad_token_id", {}, 0);
  require(a.context() > 0, "'max_position_embeddings' leaves no position for a token");

  a.epsilon = static_cast<float>(config.positive(config.spelling({"norm_eps", "layer_norm_eps"})));
  a.activation =
      config.activation(config.spelling({"activation", "hidden_activation", "hidden_act"}));
  a.has_norm_bias = config.flag("norm_bias", true);
  a.has_attention_bias = config.flag("attention_bias", true);
  a.has_mlp_bias = config.flag("mlp_bias", true);
  a.has_head_bias = config.flag("classifier_bias", true);
  a.labels = read_labels(given);
  if (config.has("classifier_activation"))
    a.head_activation = config.activation("classifier_activation");
  a.classifies_mean =
      config.has("classifier_pooling") && config.text("classifier_pooling") == "mean";
  return a;
}

}  // namespace tw::hub
