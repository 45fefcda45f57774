#pragma once

#include <map>

#include "import/hub/architecture.h"

namespace tw::hub {

/// Which layers have the sliding window, unless the family reads `layer_types` and that is set.
enum class Window : std::uint8_t {
  kNone,
  kEverywhere,
  kInLastLayers,  // From `max_window_layers` on, if `use_sliding_window` is set.
  kInMostLayers,  // In all but the last of each `sliding_window_pattern`, or of each two.
  kWithoutRope,
};

struct Family {
  std::string_view model_type;
  Architecture fixed;
  Window window;
  /// The keys that it reads, with their defaults. No other key reaches the code that reads them.
  std::string_view defaults;
  std::string_view shared_defaults = {};  // More of those, which it has in common with others.
  /// Keys that only other families' files may set, with the values that this one always has.
  std::string_view constants = {};
  /// RoPE types that stand for others in this family.
  std::map<std::string, std::string> rope_aliases = {};
};

/// The decoder's own keys. A model that also takes images has them under `text_config`.
Config text_config_of(const Config& given);
/// Throws Error, with advice, if the table has none.
const Family& family_of(const Config& config);
/// The keys that the family reads, each with its value.
Config keys_for(const Family& family, const Config& given);

}  // namespace tw::hub
