#include "run_steps.h"

#include <fmt/format.h>

#include "driver/tensor_files.h"

namespace tw::cli {

NamedTensors given_or_seeded(NamedTensors given, const graph::Graph& graph, Report& report) {
  const bool seeded = given.empty() && !graph.inputs.empty();
  report.json["seeded_inputs"] = seeded;
  if (seeded) report.line("inputs", "seeded random values, since no files were given");
  return seeded ? seeded_inputs(graph) : std::move(given);
}

void report_check(const CheckResult& result, Report& report) {
  report.line("check", fmt::format("{}: cosine {:.7f} or more against the reference, relative "
                                   "error {:.2g} or less, largest error {:.2g}",
                                   result.failure ? "FAILED" : "passed", result.min_cosine,
                                   result.relative_error, result.max_abs_error));
  report.json.update({{"min_cosine", result.min_cosine},
                      {"relative_error", result.relative_error},
                      {"max_abs_error", result.max_abs_error},
                      {"check_passed", !result.failure}});
}

void finish(const ModelFlags& model, const RunFlags& flags, const NamedTensors& outputs,
            Report& report) {
  if (!flags.outputs_folder.empty()) write_outputs(flags.outputs_folder, outputs);
  report.line("wall time",
              fmt::format("{:.2f} s to compile, {:.3g} s for an inference on this host",
                          report.json["compile_seconds"].get<double>(),
                          report.json["run_seconds"].get<double>()));
  report.print(model.json);
}

}  // namespace tw::cli
