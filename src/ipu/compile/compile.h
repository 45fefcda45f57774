#pragma once

#include <array>
#include <functional>
#include <iosfwd>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"
#include "ipu/exchange/relocation.h"
#include "ipu/package/package.h"

namespace tw::ipu {

inline constexpr std::array<std::string_view, 6> kStages{"graph", "mid",      "low",
                                                         "place", "exchange", "emit"};

struct CompileOptions {
  Target target;
  DType precision = DType::kF32;
  exchange::Options exchange = {};
  /// The stage to print to `dump`, if any.
  std::string dump_stage = {};
  std::ostream* dump = nullptr;
  /// Called as each stage starts.
  std::function<void(std::string_view stage)> progress = {};
};

/// F16 if most of the model's floating-point data is, and otherwise F32.
DType own_precision(const graph::Graph& model);

/// Throws Error if the model cannot run on the device, or does not fit.
Package compile(const graph::Graph& model, const CompileOptions& options);

}  // namespace tw::ipu
