#pragma once

#include <tilewright/runtime.h>
#include <tilewright/session.h>

#include <iosfwd>

#include "driver/core/model_source.h"
#include "formats/quantizer.h"
#include "report/command.h"
#include "targets/ipu21/compile/plan_file.h"
#include "targets/ipu21/exchange/relocation.h"
#include "targets/ipu21/low/load.h"

namespace tw::driver {

class Engine;

/// What only the cpu target reads.
struct CpuOptions {
  bool gating = true;
  /// With one, the task runtime has a dedicated dispatcher.
  std::optional<FillPolicy> fill = {};
  /// To be a reference: take the weights that this quantiser gives, but multiply them as floats.
  std::optional<formats::Quantizer> takes_weights_of = {};
  /// If it is set, each run adds to it the squares of its products' inputs.
  formats::Importance* adds_importance_to = nullptr;
  /// A cpu engine on whose threads to run. It has to outlive this one, and take turns with it.
  Engine* lends_threads = nullptr;
};

/// What only the compiler of ipu21 reads.
struct Ipu21Options {
  std::optional<ipu::Machine> machine = {};
  ipu::exchange::Options exchange = {};
  std::optional<ipu::low::CostModel> cost_model = {};
  std::optional<ipu::Plan> plan = {};
  bool saves_plan = false;
  /// For a decoder: what the cache holds of each sequence. Zero leaves that to the driver.
  std::int64_t cache_tokens = 0;
  /// Whether inputs that are far from the FP8 samples cause a new compile, and not an error.
  bool recalibrates = true;
};

/// All that steers a backend: a session's options, and those that only the command line has.
struct Options : SessionOptions {
  CpuOptions cpu = {};
  Ipu21Options ipu21 = {};

  /// The reference interpreter, whatever the target says.
  bool interprets = false;
  /// Whether it is for a language model's steps, which have precisions of their own on cpu.
  bool decodes = false;
  /// For a decoder in int8 or int4.
  std::shared_ptr<const formats::Importance> importance = {};
  std::optional<formats::WeightCache> weight_cache = {};
  /// As in GeneratorOptions.
  int cache_bits = 0;
  /// The stage to print to `dump`, if any.
  std::string dump_stage = {};
  std::ostream* dump = nullptr;
  /// Whether to verify each tile program, which takes about as long as a run of the reference.
  bool verifies = false;

  /// Whether messages name an option as its flag.
  bool from_flags = false;
  /// What the user typed, or for a session could have. Nothing if the model is in no file.
  std::optional<report::Command> command = {};
  /// Told what a compile is doing that no call has asked for by itself, as a decoder's.
  std::function<void(std::string_view activity)> progress = {};
  /// Whether a report tries changes and gives commands.
  bool advises = true;

  formats::Quantizer quantizer() const { return {precision, decodes, importance, weight_cache}; }
};

/// As the command line and Python spell it.
std::string_view name_of(Target target);
/// That of a name which is known to be a target's.
Target target_named(std::string_view name);

}  // namespace tw::driver
