#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

/// Folders that hold a decoder as an ONNX file, as Optimum and onnxruntime-genai write them.
namespace tw::driver {

/// The decoder among a folder's files, which are named from that folder. Nothing if it has
/// safetensors, or no ONNX file. Throws Error if it has several, and none with a usual name.
std::optional<std::string> choose_export(const std::vector<std::string>& files);

/// That file, if `model` is such a folder.
std::optional<std::filesystem::path> export_in(const std::filesystem::path& model);

}  // namespace tw::driver
