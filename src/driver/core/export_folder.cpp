#include "driver/core/export_folder.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "support/error.h"

namespace tw::driver {
namespace {

constexpr std::array kExportPlaces{"", "onnx"};
/// The best first. The last has no past, but its partner that has one cannot take a prompt.
constexpr std::array kExportNames{"model.onnx", "decoder_model_merged.onnx", "decoder_model.onnx"};

}  // namespace

std::optional<std::string> choose_export(const std::vector<std::string>& files) {
  std::set<std::string> exports;
  for (const std::string& file : files) {
    const std::string place = std::filesystem::path(file).parent_path();
    if (place.empty() &&
        (file.ends_with(".safetensors") || file.ends_with(".safetensors.index.json")))
      return {};
    if (file.ends_with(".onnx") && std::ranges::count(kExportPlaces, place) > 0)
      exports.insert(file);
  }
  for (const char* name : kExportNames) {
    for (const char* place : kExportPlaces) {
      std::string file = std::filesystem::path(place) / name;
      if (exports.contains(file)) return file;
    }
  }
  require(
      exports.size() <= 1,
      "the model has several ONNX files, and none is called {}\n  help: give the path of one of {}",
      fmt::join(kExportNames, " or "), fmt::join(exports, ", "));
  return exports.empty() ? std::nullopt : std::optional(*exports.begin());
}

std::optional<std::filesystem::path> export_in(const std::filesystem::path& model) {
  std::error_code ignored;
  if (!is_directory(model, ignored)) return {};
  std::vector<std::string> files;
  for (const char* place : kExportPlaces) {
    for (const auto& entry : std::filesystem::directory_iterator(model / place, ignored))
      files.push_back(place / entry.path().filename());
  }
  const std::optional<std::string> chosen = choose_export(files);
  return chosen ? std::optional(model / *chosen) : std::nullopt;
}

}  // namespace tw::driver
