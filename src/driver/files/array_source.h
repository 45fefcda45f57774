#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "graph/signature.h"
#include "io/npz.h"

namespace tw {

/// A tensor's name as one file name, without ".npy": a slash becomes an underscore.
std::string flat_name(std::string name);

/// A folder of .npy files or an .npz file, which holds arrays for a model's inputs.
class ArraySource {
 public:
  ArraySource(const std::filesystem::path& path, const std::vector<graph::InputSpec>& inputs);

  /// Whether there is an array under the input's own name or its flat name.
  bool has(const std::string& input) const;
  /// The array under the input's own name or its flat name. If it is the `only_one` to come from
  /// here, the lone array of an .npz file serves whatever its name.
  Tensor read(const std::string& input, bool only_one);

 private:
  bool holds(const std::string& name) const;

  std::filesystem::path path_;
  const std::vector<graph::InputSpec>& inputs_;
  std::optional<NpzFile> archive_;
};

}  // namespace tw
