#pragma once

#include <filesystem>
#include <memory>

#include "graph/decoder.h"
#include "import/hub/encoder.h"

/// Models as Hugging Face keeps them: a configuration, and weights by name.
namespace tw::hub {

struct Checkpoint {
  std::unique_ptr<graph::Decoder> decoder;
  NamedTensors matrices;  // The weights that its steps take as inputs.
  std::int64_t vocabulary;
  std::int64_t context;
  std::vector<std::int64_t> stop_tokens = {};
  std::optional<std::int64_t> first_token = {};  // With which a text may begin.
  /// Longer texts have a stretch, as in graph::Decoder.
  std::int64_t longest_unstretched = kMaxElements;
  /// Whether a text is computed again when it grows into another stretch.
  bool restarts_when_stretched = false;
  bool has_experts = false;

  /// Whether its file has integer weights.
  bool is_quantized() const;
};

// These read `config.json` and safetensors.
Checkpoint read_checkpoint(const std::filesystem::path& folder);
Encoder read_encoder(const std::filesystem::path& folder, Encoding encoding,
                     NamedTensors& matrices);

// These throw what the above would for `config.json` alone, so that no weights need be fetched.
void check_decoder_config(const std::filesystem::path& folder);
void check_encoder_config(const std::filesystem::path& folder);

bool is_builtin_decoder(std::string_view name);
/// One with seeded bfloat16 weights. Throws Error, listing the names, if there is none of this one.
Checkpoint builtin_checkpoint(std::string_view name);

}  // namespace tw::hub
