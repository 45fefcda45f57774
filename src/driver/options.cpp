#include "driver/options.h"

#include <fmt/format.h>

#include <algorithm>

#include "driver/pasteable.h"
#include "support/error.h"
#include "support/parallel.h"
#include "targets/ipu21/compile/compile.h"

namespace tw::driver {
namespace {

constexpr int kMostThreads = 1024;
constexpr int kDefaultCachedPrograms = 32;
constexpr int kDefaultCachedPackages = 4;

std::string spelled(const Options& options, std::string_view name) {
  if (!options.from_flags) return std::string(name);
  return name == "calibration" ? "--calibrate" : fmt::format("--{}", name);
}

/// Those that were given, and that only steer the compiler of ipu21.
std::vector<std::string> compiler_options(const Options& o) {
  std::vector<std::string> names;
  for (const auto& [name, given] : {std::pair{"effort", o.effort.has_value()},
                                    {"calibration", !o.calibration.empty()},
                                    {"machine or --set", o.machine.has_value()},
                                    {"plan", o.plan.has_value()},
                                    {"save-plan", o.saves_plan},
                                    {"cost-model", o.cost_model.has_value()},
                                    {"relocation", o.exchange.relocation.has_value()},
                                    {"patcher", o.exchange.patcher.has_value()},
                                    {"pointers", o.exchange.pointers.has_value()}}) {
    if (given) names.push_back(spelled(o, name));
  }
  return names;
}

void require_host_options(const Options& options, const ModelFile& model) {
  const char* target = options.interprets ? "the reference interpreter" : "the cpu target";
  require(!model.is_package(), "'{}' is compiled for ipu21; {} needs the model", model.name,
          target);
  std::vector<std::string> names = compiler_options(options);
  if (options.tiles) names.insert(names.begin(), spelled(options, "tiles"));
  require(names.empty(), "these options apply to ipu21 only, and not to {}: {}", target,
          fmt::join(names, ", "));
  if (options.interprets) {
    require(!options.precision && options.dump_stage.empty(),
            "the reference interpreter takes a model as it is: no --precision or --dump");
    require(!options.profile,
            "the reference interpreter has no timeline; --report and --trace need --target ipu21 "
            "or cpu");
    return;
  }
  const DType precision = options.precision.value_or(DType::kF32);
  require(precision == DType::kF32 || precision == DType::kBF16 || precision == DType::kI8,
          "the cpu target computes in float32, bf16 or int8; another precision needs ipu21");
  require(
      options.dump_stage.empty() || options.dump_stage == "graph" || options.dump_stage == "tiles",
      "the cpu target has no stage '{}'; it has graph and tiles", options.dump_stage);
}

void require_package_options(const Options& options, const ModelFile& model) {
  std::vector<std::string> names = compiler_options(options);
  if (!options.dump_stage.empty()) names.push_back(spelled(options, "dump"));
  require(names.empty(), "'{}' is compiled already, and these options apply when compiling: {}",
          model.name, fmt::join(names, ", "));
}

void require_compiler_options(const Options& options) {
  const DType precision = options.precision.value_or(DType::kF32);
  require(precision == DType::kF32 || precision == DType::kF16 || precision == DType::kF8,
          "on ipu21 the precision must be float32, float16 or FP8");
  const int tiles = options.tiles.value_or(ipu::kChipTiles);
  require(tiles >= ipu::kFewestTiles && tiles <= ipu::kChipTiles,
          "{} is {}, but must be from {} to {}", spelled(options, "tiles"), tiles,
          ipu::kFewestTiles, ipu::kChipTiles);
  const int effort = options.effort.value_or(ipu::kDefaultEffort);
  require(effort >= 0 && effort <= ipu::kMostEffort, "{} is {}, but must be from 0 to {}",
          spelled(options, "effort"), effort, ipu::kMostEffort);
  require(options.dump_stage.empty() || std::ranges::count(ipu::kStages, options.dump_stage) > 0,
          "ipu21 has no stage '{}'; it has {}", options.dump_stage, fmt::join(ipu::kStages, ", "));
  if (options.calibration.empty()) return;
  require(precision == DType::kF8, "{} chooses FP8 scales, so it needs {} fp8",
          spelled(options, "calibration"), spelled(options, "precision"));
  std::error_code error;
  static_cast<void>(std::filesystem::status(options.calibration, error));
  require(!error, "'{}' is not a folder of samples to calibrate on: {}",
          options.calibration.string(), error.message());
}

}  // namespace

Options validated(Options options, const ModelFile& model) {
  require(options.threads >= 0 && options.threads <= kMostThreads,
          "{} is {}, but must be from 1 to {}, or 0 for every core", spelled(options, "threads"),
          options.threads, kMostThreads);
  require(options.cached_shapes >= 0, "cached_shapes is {}, but cannot be negative",
          options.cached_shapes);
  const bool on_host = options.interprets || options.target == Target::kCpu;
  require(!options.skip_padding || (on_host && !options.interprets),
          "{} applies to the cpu target only",
          options.from_flags ? "--skip-padding" : "skip_padding");
  if (on_host) {
    require_host_options(options, model);
  } else if (model.is_package()) {
    require_package_options(options, model);
  } else {
    require_compiler_options(options);
  }

  if (options.threads == 0) options.threads = std::min(default_thread_count(), kMostThreads);
  if (options.cached_shapes == 0)
    options.cached_shapes = on_host ? kDefaultCachedPrograms : kDefaultCachedPackages;
  // A session reads it later, perhaps from another working directory.
  if (!options.calibration.empty() && !options.from_flags)
    options.calibration = std::filesystem::absolute(options.calibration);
  if (!options.from_flags && !model.bytes) options.command = command_of_session(options, model);
  return options;
}

}  // namespace tw::driver
