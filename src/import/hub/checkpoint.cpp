#include "import/hub/checkpoint.h"

#include <xxhash.h>

#include <cmath>
#include <cstring>

#include "formats/coded.h"
#include "import/hub/stacks.h"
#include "import/hub/transformer.h"
#include "io/safetensors.h"
#include "support/error.h"
#include "support/random.h"

namespace tw::hub {
namespace {

/// The shapes of the published models.
const std::map<std::string_view, std::string_view> kBuiltinConfigs{
    {"smollm2-135m",
     R"({"model_type": "llama", "vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536,
         "num_hidden_layers": 30, "num_attention_heads": 9, "num_key_value_heads": 3,
         "max_position_embeddings": 8192, "rope_theta": 1e5, "rms_norm_eps": 1e-5})"},
    {"qwen3-0.6b",
     R"({"model_type": "qwen3", "vocab_size": 151936, "hidden_size": 1024, "intermediate_size": 3072,
         "num_hidden_layers": 28, "num_attention_heads": 16, "num_key_value_heads": 8,
         "head_dim": 128, "max_position_embeddings": 40960, "rope_theta": 1e6})"},
    {"llama-3.2-1b",
     R"({"model_type": "llama", "vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 8192,
         "num_hidden_layers": 16, "num_attention_heads": 32, "num_key_value_heads": 8,
         "max_position_embeddings": 131072, "rope_theta": 5e5, "rms_norm_eps": 1e-5,
         "rope_scaling": {"rope_type": "llama3", "factor": 32, "low_freq_factor": 1,
                          "high_freq_factor": 4, "original_max_position_embeddings": 8192}})"}};

/// Even draws of bfloat16, each of which follows from its place. So none is ever stored.
class SeededWeights : public ByteSource {
 public:
  SeededWeights(std::uint64_t seed, float deviation)
      : seed_(seed), step_(deviation * std::sqrt(3.0F) / 32768) {}

  void read(std::int64_t first, std::span<std::byte> to) const override {
    for (std::size_t byte = 0; byte < to.size(); byte += 2) {
      const auto draw = static_cast<std::int16_t>(Rng(seed_ + first + byte).next());
      const auto bits = static_cast<std::uint16_t>(
          std::bit_cast<std::uint32_t>(step_ * static_cast<float>(draw)) >> 16);
      std::memcpy(&to[byte], &bits, sizeof bits);
    }
  }
  std::optional<std::uint64_t> fingerprint() const override { return seed_; }

 private:
  std::uint64_t seed_;
  float step_;
};

Tensor seeded_weight(const std::string& name, const Shape& shape) {
  if (shape.size() == 1) return Tensor::filled({DType::kF32, shape}, 1);
  return {{DType::kBF16, shape},
          std::make_shared<SeededWeights>(XXH3_64bits(name.data(), name.size()),
                                          1 / std::sqrt(static_cast<float>(shape[1])))};
}

/// `read(config)`, whose errors name the file.
template <class Read>
std::invoke_result_t<Read, Config> configured(const std::filesystem::path& folder, Read read) {
  const std::filesystem::path path = folder / "config.json";
  const Config config = Config::read(path);
  return in_context([&] { return fmt::format("'{}'", path.string()); },
                    [&] { return read(config); });
}

/// The first BERTs' files call a norm's weight gamma, and its bias beta.
std::string name_in(const Safetensors& files, const std::string& name) {
  const std::string module = name.substr(0, name.rfind('.'));
  const std::string older = module + (name.ends_with(".bias") ? ".beta" : ".gamma");
  return !files.contains(name) && files.contains(older) ? older : name;
}

WeightReader weights_in(const std::filesystem::path& folder) {
  const auto files = std::make_shared<Safetensors>(
      folder, configured(folder, [](const Config& config) {
        return config.has("transformers_weights") ? config.text("transformers_weights") : "";
      }));
  return {[files](const std::string& name) { return files->contains(name); },
          [files](const std::string& name, const Shape& /*shape*/) {
            return files->contains(name + kMxfp4Codes) ? mxfp4_stack(*files, name)
                                                       : files->tensor(name_in(*files, name));
          },
          [files](const std::string& name, RowRange rows) { return files->tensor(name, rows); }};
}

}  // namespace

bool Checkpoint::is_quantized() const {
  return std::ranges::any_of(
      matrices, [](const auto& entry) { return formats::coded_in(entry.second) != nullptr; });
}

void check_decoder_config(const std::filesystem::path& folder) {
  configured(folder, read_architecture);
}

void check_encoder_config(const std::filesystem::path& folder) {
  configured(folder, read_encoder_architecture);
}

Checkpoint read_checkpoint(const std::filesystem::path& folder) {
  Architecture architecture = configured(folder, read_architecture);
  Checkpoint checkpoint = build_transformer(std::move(architecture), weights_in(folder));
  checkpoint.stop_tokens = stop_tokens_in(folder);
  checkpoint.first_token = first_token_in(folder);
  return checkpoint;
}

Encoder read_encoder(const std::filesystem::path& folder, Encoding encoding,
                     NamedTensors& matrices) {
  EncoderArchitecture architecture = configured(folder, read_encoder_architecture);
  return {std::move(architecture), encoding, weights_in(folder), matrices};
}

bool is_builtin_decoder(std::string_view name) { return kBuiltinConfigs.contains(name); }

Checkpoint builtin_checkpoint(std::string_view name) {
  std::string known;
  for (const auto& entry : kBuiltinConfigs)
    known += fmt::format("{}builtin:{}", known.empty() ? "" : ", ", entry.first);
  require(kBuiltinConfigs.contains(name), "there is no built-in decoder '{}'; there are {}", name,
          known);
  const Config config =
      Config(parse_json(kBuiltinConfigs.at(name))).over({{"tie_word_embeddings", true}});
  return build_transformer(
      read_architecture(config),
      {[](const std::string& weight) { return weight.starts_with("model."); }, seeded_weight});
}

}  // namespace tw::hub
