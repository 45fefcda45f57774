#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "support/function.h"
#include "support/json.h"

namespace tw::hub {

inline constexpr std::int64_t kMostLayers = 1024;
inline constexpr std::int64_t kLargestHead = 4096;

/// A Hugging Face configuration, or an object in one. Errors name the key. A null is no value.
class Config {
 public:
  explicit Config(Json keys);
  /// The file may have a byte order mark.
  static Config read(const std::filesystem::path& path);

  const Json& keys() const { return keys_; }
  bool has(const char* key) const { return keys_.contains(key) && !keys_[key].is_null(); }
  /// With those of `defaults` that it lacks. A null stays one.
  Config over(const Json& defaults) const;
  /// The same, but without the keys that `defaults` lacks.
  Config restricted_to(const Json& defaults) const;

  std::int64_t count(const char* key, std::optional<std::int64_t> otherwise = {},
                     std::int64_t least = 1) const;
  /// At most kMostLayers.
  std::int64_t layer_count(const char* key) const;
  /// A layer's entry in a list.
  const Json& for_layer(const char* key, std::int64_t layer) const;
  double positive(const char* key, std::optional<double> otherwise = {}) const;
  bool flag(const char* key, bool otherwise = false) const;
  std::string text(const char* key) const;
  Config object(const char* key) const;
  /// kMax stands for ReLU.
  Function activation(const char* key) const;
  /// The first of these keys that is set, or else the first that it has as a null, or else the
  /// last.
  const char* spelling(std::initializer_list<const char*> keys) const;

 private:
  Json keys_;
};

/// Whether `layer_types` gives the layer a sliding window.
bool is_listed_as_sliding(const Config& config, std::int64_t layer, bool may_slide);

/// The tokens that end a text, by the folder's `generation_config.json`, or else by its other
/// files.
std::vector<std::int64_t> stop_tokens_in(const std::filesystem::path& folder);
/// The token with which a text may begin, if any of those files has one.
std::optional<std::int64_t> first_token_in(const std::filesystem::path& folder);
/// The most tokens in a sequence, if any of those files says.
std::optional<std::int64_t> context_in(const std::filesystem::path& folder);

}  // namespace tw::hub
