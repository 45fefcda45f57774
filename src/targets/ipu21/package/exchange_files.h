#pragma once

#include <filesystem>
#include <vector>

#include "targets/ipu21/package/problem.h"

/// The JSON problem and rows files of docs/formats.md. Either may be gzipped when read.
namespace tw::ipu {

Problem read_problem(const std::filesystem::path& path);
void write_problem(const std::filesystem::path& path, const Problem& problem);

/// The rows of each phase of `problem`, in its order.
std::vector<PhaseRows> read_rows(const std::filesystem::path& path, const Problem& problem);
void write_rows(const std::filesystem::path& path, const Problem& problem,
                const std::vector<PhaseRows>& rows);

}  // namespace tw::ipu
