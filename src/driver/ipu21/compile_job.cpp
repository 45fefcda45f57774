#include "driver/ipu21/compile_job.h"

#include "driver/files/samples.h"
#include "driver/files/tensor_files.h"
#include "report/ipu_advice.h"
#include "targets/cpu/evaluate.h"
#include "targets/ipu21/compile/fit.h"

namespace tw::driver {

CompileJob make_compile_job(const ModelSource& source, const Options& options,
                            const graph::InputTypes& types, const NamedTensors& inputs,
                            bool adds_sample) {
  CompileJob job{source.import(types), {}};
  job.options = {.target = {options.tiles.value_or(ipu::kChipTiles),
                            options.ipu21.machine.value_or(ipu::kIpu21)},
                 .precision = options.precision.value_or(ipu::own_precision(job.model)),
                 .exchange = options.ipu21.exchange,
                 .effort = options.effort.value_or(ipu::kDefaultEffort),
                 .cost_model = options.ipu21.cost_model.value_or(ipu::low::CostModel::kPayload),
                 .plan = options.ipu21.plan.value_or(ipu::Plan()),
                 .evaluate = cpu::evaluate,
                 .dump_stage = options.dump_stage,
                 .dump = options.dump};
  if (job.options.precision != DType::kF8) return job;
  if (!options.calibration.empty())
    job.options.samples = read_samples(job.model, options.calibration);
  if (options.calibration.empty() || adds_sample)
    job.options.samples.push_back(
        in_input_order(job.model, inputs.empty() ? seeded_inputs(job.model) : inputs));
  return job;
}

void refuse_with_remedies(const ipu::mid::DoesNotFit& error, const CompileJob& job,
                          const Options& options) {
  std::string message = error.what();
  const std::vector<ipu::Fit> fits = find_fits(job.model, job.options);
  for (const auto& [tiles, precision] : fits) {
    const char* flag = report::precision_flag(precision);
    message += fmt::format("\n  help: it fits on {} tiles in {}", tiles, flag);
    if (!options.from_flags || !options.command || !options.advises) continue;
    message += ": " + options.command->without({"--plan", "--min-cosine"})
                          .with({"--tiles", std::to_string(tiles)})
                          .with({"--precision", flag})
                          .text();
  }
  if (fits.empty()) message += "\n  help: use a smaller model, batch or sequence";
  throw ipu::mid::DoesNotFit(message);
}

}  // namespace tw::driver
