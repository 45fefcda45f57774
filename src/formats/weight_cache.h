#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "formats/coded.h"

namespace tw::formats {

/// What was slow to work out for one model, in a folder of the user's cache. Any file may vanish or
/// be damaged at any time, and the disk may be full: that costs only time.
class WeightCache {
 public:
  /// `digest` tells the model's contents from any others. Makes room for `bytes` by removing the
  /// models that were used longest ago. Nothing if the cache is off, too small or not writable.
  static std::optional<WeightCache> open(const std::string& digest, std::int64_t bytes);

  std::optional<std::string> read(const std::string& name) const;
  void write(const std::string& name, std::string_view bytes) const;

  /// The same matrix, with its blocks read from here. They are written first if they are missing.
  Coded kept(const std::string& name, Coded matrix) const;

 private:
  explicit WeightCache(std::filesystem::path folder) : folder_(std::move(folder)) {}

  std::filesystem::path folder_;
};

}  // namespace tw::formats
