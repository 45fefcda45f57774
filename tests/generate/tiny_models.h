#pragma once

#include "helpers.h"
#include "import/hub/transformer.h"

namespace tw::test {

inline constexpr std::int64_t kTinyVocabulary = 23;
/// Its embedding is NaN.
inline constexpr std::int64_t kSpoiltToken = kTinyVocabulary - 1;

/// With seeded weights, and the given keys added to its configuration.
inline hub::Checkpoint tiny_model(const std::string& keys, std::uint64_t seed = 1) {
  const hub::Config config(parse_json(R"({"vocab_size": 23, "hidden_size": 32,
      "intermediate_size": 70, "num_hidden_layers": 2, "num_attention_heads": 4,
      "num_key_value_heads": 2, "head_dim": 8, "tie_word_embeddings": false, )" +
                                      keys + "}"));
  Rng rng(seed);
  const auto read = [&](const std::string& name, const Shape& shape) {
    Tensor weight = random_tensor(rng, shape, 0.3F);
    if (name.ends_with("embed_tokens.weight")) weight.mutable_span<float>().back() = NAN;
    return weight;
  };
  return build_transformer(read_architecture(config),
                           {[](const std::string& name) {
                              return name.starts_with("model.") && name.ends_with(".weight") &&
                                     name.find("language_model") == std::string::npos;
                            },
                            read});
}

}  // namespace tw::test
