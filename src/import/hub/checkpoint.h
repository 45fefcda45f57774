#pragma once

#include <filesystem>
#include <memory>

#include "graph/decoder.h"

/// Decoders as Hugging Face keeps them: a configuration, and weights by name.
namespace tw::hub {

struct Checkpoint {
  std::unique_ptr<graph::Decoder> decoder;
  NamedTensors matrices;  // The weights that its steps take as inputs.
  std::int64_t vocabulary;
  std::int64_t context;
  std::vector<std::int64_t> stop_tokens = {};
};

/// From `config.json` and safetensors.
Checkpoint read_checkpoint(const std::filesystem::path& folder);

/// One with seeded bfloat16 weights. Throws Error, listing the names, if there is none of this one.
Checkpoint builtin_checkpoint(std::string_view name);

}  // namespace tw::hub
