#pragma once

#include <filesystem>

/// Each reads a file as the product does, and then uses what it read, unless that would be slow.
/// An Error is a proper refusal. Any other exception is a finding.
namespace tw::fuzz {

void try_model(const std::filesystem::path& path);
/// A .npy or an .npz file.
void try_arrays(const std::filesystem::path& path);
void try_gguf(const std::filesystem::path& path);
void try_package(const std::filesystem::path& path);
void try_problem(const std::filesystem::path& path);
/// One document with the keys of both a problem and its rows.
void try_rows(const std::filesystem::path& path);
void try_plan(const std::filesystem::path& path);
void try_swimlane(const std::filesystem::path& path);

}  // namespace tw::fuzz
