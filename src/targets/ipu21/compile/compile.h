#pragma once

#include <array>
#include <functional>
#include <iosfwd>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"
#include "reference/interpreter.h"
#include "targets/ipu21/calibrate/calibrate.h"
#include "targets/ipu21/compile/plan_file.h"
#include "targets/ipu21/exchange/relocation.h"
#include "targets/ipu21/low/load.h"
#include "targets/ipu21/package/package.h"

namespace tw::ipu {

inline constexpr std::array<std::string_view, 6> kStages{"graph", "mid",      "low",
                                                         "place", "exchange", "emit"};
inline constexpr int kDefaultEffort = 4;
inline constexpr int kMostEffort = 1000;

struct CompileOptions {
  Target target;
  int chips = 1;
  DType precision = DType::kF32;
  exchange::Options exchange = {};
  /// The work of the search grows in proportion. At 0 the planner's first choices stand.
  int effort = kDefaultEffort;
  low::CostModel cost_model = low::CostModel::kPayload;
  Plan plan = {};
  /// Inputs of the model, to choose FP8 scales from. FP8 needs at least one.
  std::vector<calibrate::Sample> samples = {};
  /// For a decoder, whose step is the model. Its FP8 is for weights alone, and needs no samples.
  std::optional<mid::Decoding> decoding = {};
  /// What calibration computes operators with.
  graph::Folder evaluate = reference::evaluate;
  /// The stage to print to `dump`, if any.
  std::string dump_stage = {};
  std::ostream* dump = nullptr;
  /// Told what is going on, often.
  std::function<void(std::string_view activity)> progress = [](std::string_view) {};
};

struct Compilation {
  Package package;
  /// Every choice that was made. Compiling with it gives the same package, and searches nothing.
  Plan plan;
  /// Choices of the given plan that did not arise, such as a reduction for an unsplit product.
  std::vector<mid::Question> unused_choices;
  calibrate::Result calibration;
  int plans_estimated = 0;
  int plans_scheduled = 0;
};

/// F16 if most of the model's floating-point data is, and otherwise F32.
DType own_precision(const graph::Graph& model);

/// Throws Error if the model cannot run on the device, or does not fit.
Compilation compile(const graph::Graph& model, const CompileOptions& options);

struct Forecast {
  Cycles cycles;  // From end to end.
  double cosine;  // On the samples, for FP8.
};
/// What `compile` would give, without making the package.
Forecast forecast(const graph::Graph& model, const CompileOptions& options);

}  // namespace tw::ipu
