#include "compile_job.h"

#include <fmt/format.h>

#include <iostream>

#include "driver/samples.h"
#include "support/error.h"
#include "support/files.h"

namespace tw::cli {
namespace {

void report_calibration(const ModelFlags& flags, const ipu::calibrate::Result& calibration,
                        std::size_t samples, bool seeded, Report& report) {
  const char* source = !flags.calibrate.empty() ? "samples"
                       : seeded                 ? "seeded inputs"
                                                : "own inputs";
  const std::string where =
      !flags.calibrate.empty()
          ? fmt::format("{} sample{} in '{}'", samples, samples == 1 ? "" : "s", flags.calibrate)
          : fmt::format("{}, since --calibrate was not given",
                        seeded ? "seeded random inputs" : "this run's own inputs");
  report.line("fp8",
              fmt::format("scales calibrated on {}; cosine {:.4f} and relative error {:.2g} there",
                          where, calibration.cosine, calibration.relative_error));
  Json scales = Json::object();
  for (const auto& [name, product] : calibration.products) {
    if (!product.spoiled) scales[name] = {{"left", product.left}, {"right", product.right}};
  }
  report.json["calibration"] = {{"source", source},
                                {"samples", samples},
                                {"cosine", calibration.cosine},
                                {"relative_error", calibration.relative_error},
                                {"scales", scales}};
}

}  // namespace

bool is_package(const ModelFlags& flags) { return flags.model.ends_with(".twp"); }

InputFiles input_files(const ModelFlags& flags) {
  InputFiles files{flags.inputs_folder, {}};
  for (const std::string& text : flags.inputs) {
    const std::string name = text.substr(0, text.find('='));
    require(files.named.emplace(name, text.substr(name.size() + 1)).second,
            "input '{}' is given twice", name);
  }
  return files;
}

graph::Dimensions dimensions(const ModelFlags& flags) {
  graph::Dimensions dimensions;
  for (const std::string& text : flags.dimensions) {
    const std::string name = text.substr(0, text.rfind('='));
    require(dimensions.emplace(name, std::stoll(text.substr(name.size() + 1))).second,
            "dimension '{}' is given twice", name);
  }
  return dimensions;
}

LoadedModel load_model(const ModelFlags& flags) {
  return tw::load_model(flags.model, dimensions(flags), input_files(flags));
}

std::optional<DType> precision(const ModelFlags& flags) {
  if (flags.precision.empty()) return {};
  return flags.precision == "fp8"   ? DType::kF8
         : flags.precision == "f16" ? DType::kF16
                                    : DType::kF32;
}

bool steers_compiler(const ModelFlags& flags) {
  return flags.effort ||
         !(flags.calibrate + flags.plan + flags.save_plan + flags.cost_model).empty();
}

ipu::Plan read_plan(const std::string& path) {
  const std::string text = read_gzip_or_plain(path, ipu::kLargestPlanFile);
  return in_context([&] { return fmt::format("'{}'", path); },
                    [&] { return ipu::parse_plan(text); });
}

CompileJob::CompileJob(const ModelFlags& flags, Progress& progress)
    : flags_(flags),
      options_{.target = {flags.tiles.value_or(ipu::kChipTiles)},
               .exchange = flags.exchange,
               .effort = flags.effort.value_or(ipu::kDefaultEffort),
               .cost_model = flags.cost_model == "per-fragment" ? ipu::low::CostModel::kPerFragment
                                                                : ipu::low::CostModel::kPayload,
               .plan = flags.plan.empty() ? ipu::Plan() : read_plan(flags.plan),
               .dump_stage = flags.dump,
               .dump = flags.json ? &std::cerr : &std::cout,
               .progress = [&progress](std::string_view activity) { progress.update(activity); }} {
  require(!is_package(flags), "'{}' is compiled already", flags.model);
  require(flags.calibrate.empty() || precision(flags) == DType::kF8,
          "--calibrate chooses FP8 scales, so it needs --precision fp8");
  model_ = load_model(flags);
  const graph::Graph& graph = model_.graph;
  options_.precision = precision(flags).value_or(ipu::own_precision(graph));
  if (!flags.calibrate.empty()) {
    options_.samples = read_samples(graph, flags.calibrate);
  } else if (options_.precision == DType::kF8) {
    options_.samples = {
        in_input_order(graph, model_.inputs.empty() ? seeded_inputs(graph) : model_.inputs)};
  }
}

void CompileJob::finish(const ipu::Compilation& compilation, Report& report) const {
  report.json["compile_seconds"] = watch_.seconds();
  for (const auto& [op, aspect] : compilation.unused_choices)
    std::cerr << fmt::format(
        "note: the plan's '{}' for operator '{}' does not apply, given the other choices\n", aspect,
        op);
  if (!flags_.save_plan.empty()) write_file(flags_.save_plan, {ipu::to_json(compilation.plan)});
  report.line("search", fmt::format("effort {}: {} plans estimated, {} scheduled", options_.effort,
                                    compilation.plans_estimated, compilation.plans_scheduled));
  report.json.update({{"effort", options_.effort},
                      {"plans_estimated", compilation.plans_estimated},
                      {"plans_scheduled", compilation.plans_scheduled}});
  if (options_.precision == DType::kF8)
    report_calibration(flags_, compilation.calibration, options_.samples.size(),
                       model_.inputs.empty(), report);
}

}  // namespace tw::cli
