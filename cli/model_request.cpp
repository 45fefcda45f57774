#include "model_request.h"

#include <fmt/format.h>

#include <iostream>

#include "support/error.h"
#include "support/files.h"
#include "support/pages.h"
#include "targets/ipu21/compile/compile.h"
#include "targets/ipu21/package/machine_file.h"

namespace tw::cli {
namespace {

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

std::optional<DType> precision(const ModelFlags& flags) {
  if (flags.precision.empty()) return {};
  static const std::map<std::string, DType> types{{"f32", DType::kF32}, {"f16", DType::kF16},
                                                  {"fp8", DType::kF8},  {"bf16", DType::kBF16},
                                                  {"int8", DType::kI8}, {"int4", DType::kI4}};
  return types.at(flags.precision);
}

/// Any Error names the file.
template <class Parsed>
Parsed parse_file(const std::string& path, std::int64_t limit, Parsed (*parse)(std::string_view)) {
  const std::string text = read_gzip_or_plain(path, limit);
  return in_context([&] { return fmt::format("'{}'", path); }, [&] { return parse(text); });
}

}  // namespace

std::optional<ipu::Machine> read_machine(const MachineFlags& flags) {
  if (flags.file.empty() && flags.settings.empty()) return {};
  ipu::Machine result = flags.file.empty()
                            ? ipu::kIpu21
                            : parse_file(flags.file, ipu::kLargestMachineFile, ipu::parse_machine);
  for (const std::string& setting : flags.settings) result = with_setting(result, setting);
  return result;
}

void read_compiler_flags(const ModelFlags& flags, driver::Options& options) {
  options.tiles = flags.tiles;
  options.chips = flags.chips;
  options.effort = flags.effort;
  options.ipu21.exchange = flags.exchange;
  if (!flags.plan.empty()) options.ipu21.plan = read_plan(flags.plan);
  options.ipu21.saves_plan = !flags.save_plan.empty();
  options.ipu21.machine = read_machine(flags.machine);
}

void write_machine(const std::string& output) {
  if (output.empty()) {
    std::cout << to_json(ipu::kIpu21);
  } else {
    write_file(output, {to_json(ipu::kIpu21)});
  }
}

std::vector<std::string> dump_stages() {
  std::vector<std::string> stages(ipu::kStages.begin(), ipu::kStages.end());
  stages.emplace_back("tiles");
  return stages;
}

std::string effort_help() {
  return fmt::format("How long to search, from 0 to {} (default: {})", ipu::kMostEffort,
                     ipu::kDefaultEffort);
}

ModelRequest read_request(const ModelFlags& flags, const RunFlags& run) {
  driver::Options options;
  if (run.target == "ipu21") keep_freed_memory();
  options.interprets = run.target == "reference";
  if (!options.interprets) options.target = driver::target_named(run.target);
  options.threads = flags.threads.value_or(0);
  options.profile = !run.report.empty() || !run.trace.empty();
  options.precision = precision(flags);
  options.skip_padding = run.skip_padding;
  read_compiler_flags(flags, options);
  options.ipu21.cache_tokens = flags.cache_tokens;
  options.calibration = flags.calibrate;
  options.dump_stage = flags.dump;
  options.dump = flags.json ? &std::cerr : &std::cout;
  options.verifies = run.check || !flags.dump.empty();
  if (!flags.cost_model.empty()) {
    options.ipu21.cost_model = flags.cost_model == "per-fragment"
                                   ? ipu::low::CostModel::kPerFragment
                                   : ipu::low::CostModel::kPayload;
  }
  options.ipu21.recalibrates = false;
  options.from_flags = true;
  options.command = flags.typed;
  options.advises = !flags.no_advice;
  const driver::ModelFile model{flags.model};
  return {model, validated(std::move(options), model), input_files(flags), dimensions(flags)};
}

driver::CompileJob decoder_job(const ModelRequest& request) {
  require(request.files.folder.empty() && request.files.named.empty(),
          "a decoder's step is compiled without input files");
  return make_decoder_job(request.model, request.options, request.dimensions);
}

ipu::Plan read_plan(const std::string& path) {
  return parse_file(path, ipu::kLargestPlanFile, ipu::parse_plan);
}

}  // namespace tw::cli
