// `run` and `compile`.

#include <fmt/format.h>

#include <algorithm>
#include <iostream>

#include "api/check.h"
#include "api/model.h"
#include "commands.h"
#include "ipu/compile/compile.h"
#include "summary.h"
#include "support/error.h"
#include "support/files.h"

namespace tw::cli {
namespace {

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
  graph::Dimensions all;
  for (const std::string& text : flags.dimensions) {
    const std::string name = text.substr(0, text.rfind('='));
    require(all.emplace(name, std::stoll(text.substr(name.size() + 1))).second,
            "dimension '{}' is given twice", name);
  }
  return all;
}

std::optional<DType> precision(const ModelFlags& flags) {
  require(flags.precision != "fp8",
          "--precision fp8 is not available in this version; use f16 or f32");
  if (flags.precision.empty()) return {};
  return flags.precision == "f16" ? DType::kF16 : DType::kF32;
}

struct Compiled {
  LoadedModel model;
  std::string bytes;
};

Compiled load_and_compile(const ModelFlags& flags, Progress& progress, Report& report) {
  const Stopwatch watch;
  const auto chosen = precision(flags);
  LoadedModel model = load_model(flags.model, dimensions(flags), input_files(flags));
  std::string bytes = ipu::encode(
      ipu::compile(model.graph, {.target = {flags.tiles.value_or(ipu::kChipTiles)},
                                 .precision = chosen.value_or(ipu::own_precision(model.graph)),
                                 .exchange = flags.exchange,
                                 .dump_stage = flags.dump,
                                 .dump = flags.json ? &std::cerr : &std::cout,
                                 .progress = [&](std::string_view stage) {
                                   progress.update(fmt::format("compiling: {}", stage));
                                 }}));
  report.json["compile_seconds"] = watch.seconds();
  return {std::move(model), std::move(bytes)};
}

ipu::Package load_package(const ModelFlags& flags) {
  ipu::Package package = read_package(flags.model);
  require(flags.tiles.value_or(package.target.tiles) == package.target.tiles &&
              precision(flags).value_or(package.precision) == package.precision,
          "'{}' was compiled for {} tiles in {}; compile the model again to change that",
          flags.model, package.target.tiles, name_of(package.precision));
  require(flags.dimensions.empty() && flags.dump.empty() && !flags.exchange.relocation &&
              !flags.exchange.patcher,
          "--dim, --dump, --relocation and --patcher apply when compiling, and '{}' is compiled "
          "already",
          flags.model);
  return package;
}

/// The model that a package is checked against, at the package's shapes.
graph::Graph load_reference(const std::string& model, const NamedTensors& inputs) {
  require(!model.empty(),
          "a package does not hold its model; name that with --reference MODEL to check it");
  return load_model(model, inputs);
}

NamedTensors given_or_seeded(NamedTensors given, const graph::Graph& graph, Report& report) {
  const bool seeded = given.empty() && !graph.inputs.empty();
  report.json["seeded_inputs"] = seeded;
  if (seeded) report.line("inputs", "seeded random values, since no files were given");
  return seeded ? seeded_inputs(graph) : std::move(given);
}

/// Reports the median time, and returns the last result.
template <class Infer>
auto timed_runs(int runs, Report& report, Infer infer) {
  decltype(infer(0)) result;
  std::vector<double> seconds;
  for (int run = 0; run < runs; ++run) {
    const Stopwatch watch;
    result = infer(run);
    seconds.push_back(watch.seconds());
  }
  std::ranges::sort(seconds);
  report.json["run_seconds"] = (seconds[(runs - 1) / 2] + seconds[runs / 2]) / 2;
  return result;
}

void finish(const ModelFlags& model, const RunFlags& flags, const NamedTensors& outputs,
            Report& report) {
  if (!flags.outputs_folder.empty()) write_outputs(flags.outputs_folder, outputs);
  report.line("wall time",
              fmt::format("{:.2f} s to compile, {:.2f} s for an inference on this host",
                          report.json["compile_seconds"].get<double>(),
                          report.json["run_seconds"].get<double>()));
  report.print(model.json);
}

void run_on_reference(const ModelFlags& model, const RunFlags& flags) {
  require(!is_package(model) && !flags.check && !model.tiles && model.precision.empty() &&
              model.dump.empty(),
          "the reference interpreter takes a model as it is: no package, --check, --tiles, "
          "--precision or --dump");
  const Stopwatch watch;
  const LoadedModel loaded = load_model(model.model, dimensions(model), input_files(model));
  Report report;
  report.json = {{"target", "reference"}, {"compile_seconds", watch.seconds()}};
  report.line("target", "the reference interpreter");
  const NamedTensors inputs = given_or_seeded(loaded.inputs, loaded.graph, report);
  finish(model, flags,
         timed_runs(flags.runs, report, [&](int) { return run_reference(loaded.graph, inputs); }),
         report);
}

void report_check(const CheckResult& result, Report& report) {
  report.line("check",
              fmt::format("{}: cosine {:.7f} or more against the reference, largest error {:.2g}",
                          result.failure ? "FAILED" : "passed", result.worst.cosine,
                          result.worst.max_abs_error));
  report.json.update({{"min_cosine", result.worst.cosine},
                      {"max_abs_error", result.worst.max_abs_error},
                      {"check_passed", !result.failure}});
}

void run_on_simulator(const ModelFlags& model, const RunFlags& flags) {
  Progress progress;
  Report report;
  report.json["compile_seconds"] = 0.0;
  LoadedModel loaded;
  IpuProgram program([&] {
    if (is_package(model)) return load_package(model);
    Compiled compiled = load_and_compile(model, progress, report);
    loaded = std::move(compiled.model);
    return ipu::decode(compiled.bytes);  // The simulator sees only what a .twp file would hold.
  }());
  if (is_package(model)) loaded.inputs = read_inputs(program.host_program(), input_files(model));
  const NamedTensors inputs = given_or_seeded(loaded.inputs, program.host_program(), report);
  if (flags.check && (is_package(model) || !flags.reference.empty()))
    loaded.graph = load_reference(flags.reference, inputs);
  if (!flags.check) loaded = {};

  const IpuProgram::Result result = timed_runs(flags.runs, report, [&](int run) {
    return program.run(inputs, {{}, [&](double done) {
                                  progress.update(fmt::format("simulating: {:.0f}%",
                                                              100 * (run + done) / flags.runs));
                                }});
  });
  summarize(program, result.timing, report);
  std::optional<std::string> failure;
  if (flags.check) {
    progress.update("checking against the reference");
    const CheckResult checked =
        check(program, loaded.graph, inputs, result.outputs,
              flags.min_cosine.value_or(default_min_cosine(program.package().precision)));
    report_check(checked, report);
    failure = checked.failure;
  }
  finish(model, flags, result.outputs, report);
  require(!failure, "the check failed: {}", failure.value_or(""));
}

}  // namespace

void run(const ModelFlags& model, const RunFlags& flags) {
  require(flags.target != "cpu",
          "--target cpu is not available in this version; use ipu21 or reference");
  require(flags.runs >= 1, "--runs is {}, but must be at least 1", flags.runs);
  const double cosine = flags.min_cosine.value_or(1);
  require(cosine > -1 && cosine <= 1, "--min-cosine is {}, but must be above -1 and at most 1",
          cosine);
  flags.target == "reference" ? run_on_reference(model, flags) : run_on_simulator(model, flags);
}

void compile(const ModelFlags& model, const std::string& output) {
  require(!is_package(model), "'{}' is compiled already", model.model);
  Progress progress;
  Report report;
  const std::string bytes = load_and_compile(model, progress, report).bytes;
  progress.update("timing the package");
  IpuProgram program(ipu::decode(bytes));
  summarize(program, program.time(), report);
  write_file(output, {bytes});
  report.line("wrote", fmt::format("{}: {} bytes, compiled in {:.2f} s", output,
                                   with_commas(std::ssize(bytes)),
                                   report.json["compile_seconds"].get<double>()));
  report.print(model.json);
}

}  // namespace tw::cli
