#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace tw {

/// What an ONNX file says about itself. All is empty for other models.
struct ModelInfo {
  std::string producer_name;
  std::string domain;
  std::string description;
  std::optional<std::int64_t> version;
  std::string graph_name;
  std::string graph_description;
  std::map<std::string, std::string> metadata;
};

}  // namespace tw
