#include <fmt/format.h>

#include <algorithm>

#include "driver/core/pasteable.h"
#include "driver/driver.h"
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
                                    {"machine or --set", o.ipu21.machine.has_value()},
                                    {"plan", o.ipu21.plan.has_value()},
                                    {"save-plan", o.ipu21.saves_plan},
                                    {"cost-model", o.ipu21.cost_model.has_value()},
                                    {"relocation", o.ipu21.exchange.rules.relocation.has_value()},
                                    {"patcher", o.ipu21.exchange.rules.patcher.has_value()},
                                    {"pointers", o.ipu21.exchange.rules.pointers.has_value()},
                                    {"order", o.ipu21.exchange.rules.order.has_value()}}) {
    if (given) names.push_back(spelled(o, name));
  }
  return names;
}

void require_host_precision(const Options& options) {
  using enum DType;
  const auto is_one_of = [&](std::initializer_list<DType> types) {
    return !options.precision || std::ranges::count(types, *options.precision) > 0;
  };
  if (options.target == Target::kCuda) {
    require(is_one_of({kF16, kBF16, kI8, kI4}),
            "the cuda target takes the precisions f16, bf16, int8 and int4; for float32 use cpu");
  } else if (options.decodes) {
    require(
        is_one_of({kF32, kBF16, kI8, kI4}),
        "on cpu a decoder takes the precisions f32, bf16, int8 and int4; f16 needs cuda or ipu21");
  } else {
    require(options.precision != kI4,
            "on cpu the precision int4 is for decoders; use `tilewright generate`");
    require(is_one_of({kF32, kBF16, kI8}),
            "the cpu target computes in float32, bf16 or int8; another precision needs ipu21");
  }
}

void require_host_options(const Options& options, const ModelFile& model) {
  const std::string target = options.interprets
                                 ? "the reference interpreter"
                                 : fmt::format("the {} target", name_of(options.target));
  require(!model.is_package(), "'{}' is compiled for ipu21; {} needs the model", model.name,
          target);
  std::vector<std::string> names = compiler_options(options);
  if (options.ipu21.cache_tokens != 0) names.emplace_back("--cache-tokens");
  if (options.chips) names.insert(names.begin(), spelled(options, "chips"));
  if (options.tiles) names.insert(names.begin(), spelled(options, "tiles"));
  require(names.empty(), "these options apply to ipu21 only, and not to {}: {}", target,
          fmt::join(names, ", "));
  if (options.interprets) {
    require(!options.precision && options.dump_stage.empty(),
            "the reference interpreter takes a model as it is: no --precision or --dump");
    require(!options.profile,
            "the reference interpreter has no timeline; --report and --trace need --target ipu21, "
            "cpu or cuda");
    return;
  }
  require_host_precision(options);
  require(
      options.dump_stage.empty() || options.dump_stage == "graph" || options.dump_stage == "tiles",
      "{} has no stage '{}'; it has graph and tiles", target, options.dump_stage);
  require(options.target == Target::kCpu || (options.cpu.gating && !options.cpu.fill),
          "--no-gating and --fill apply to the cpu target only");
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
  const int chips = options.chips.value_or(1);
  require(chips >= 1 && chips <= ipu::kMostChips, "{} is {}, but must be from 1 to {}",
          spelled(options, "chips"), chips, ipu::kMostChips);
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
  const std::string bits = options.from_flags ? "--cache-bits" : "cache_bits";
  require(std::ranges::count(std::array{0, 8, 16, 32}, options.cache_bits) > 0,
          "{} is {}, but must be 8, 16 or 32", bits, options.cache_bits);
  require(options.cache_bits == 0 || options.target == Target::kCpu,
          "{} applies to the cpu target only", bits);
  const bool on_host = options.interprets || options.target != Target::kIpu21;
  require(!options.skip_padding || (options.target == Target::kCpu && !options.interprets),
          "{} applies to the cpu target only",
          options.from_flags ? "--skip-padding" : "skip_padding");
  if (on_host) {
    require_host_options(options, model);
  } else if (model.is_package()) {
    require_package_options(options, model);
  } else {
    require_compiler_options(options);
  }

  if (options.target == Target::kCuda && !options.precision) options.precision = DType::kF16;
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
