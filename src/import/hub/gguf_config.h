#pragma once

#include "import/hub/config.h"
#include "io/gguf.h"

namespace tw::hub {

struct GgufFamily {
  std::string_view architecture;
  std::string_view model_type;
  /// Whether the converter has moved the rows of Q and K so that RoPE turns neighbours.
  bool rotates_neighbours = false;
  /// Gemma's largest models scale their scores by the width over the heads. No key says so, and so
  /// they are known by their number of layers.
  std::int64_t layers_of_largest = 0;
};

/// A GGUF file's metadata, from which it makes the configuration that the file was converted from.
/// So the table of families serves both.
class GgufConfig {
 public:
  explicit GgufConfig(const Gguf& file);

  const GgufFamily& family() const { return family_; }
  /// The family's own, without its prefix. A list with one value for all layers is that value.
  const Config& keys() const { return keys_; }
  /// Without those that only predict further tokens.
  std::int64_t layers() const;
  bool layer_has(std::int64_t layer, std::string_view tensor) const;
  /// Those of a tensor that scales RoPE's frequencies.
  std::vector<float> factors(const std::string& name) const;

  Config configuration() const;

 private:
  /// Of a key that may be a list by layer. Layers that have no use for it have a zero.
  std::int64_t count_at(const char* key, std::int64_t layer,
                        std::optional<std::int64_t> otherwise = {}) const;
  bool is_recurrent(std::int64_t layer) const;

  void add_heads(Json& config) const;
  void add_windows(Json& config) const;
  void add_rope_scaling(Json& config) const;
  void add_experts(Json& config) const;
  void add_recurrence(Json& config) const;
  void add_global_layers(Json& config) const;

  const Gguf& file_;
  const GgufFamily& family_;
  Config keys_;
};

}  // namespace tw::hub
