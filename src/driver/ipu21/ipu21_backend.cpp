#include "driver/ipu21/ipu21_backend.h"

#include <algorithm>

#include "driver/core/pasteable.h"
#include "driver/ipu21/compile_job.h"
#include "driver/ipu21/spoilage.h"
#include "driver/ipu21/trials.h"
#include "report/ipu_page.h"
#include "support/error.h"
#include "support/files.h"
#include "support/parallel.h"
#include "targets/ipu21/audit/figures.h"

namespace tw::driver {

Ipu21Backend::Ipu21Backend(const ModelFile& model, Options options)
    : title_(model.name), options_(std::move(options)) {
  if (model.is_package()) {
    load_package(model);
  } else {
    inputs_ = source_.emplace(model).inputs();
  }
}

void Ipu21Backend::load_package(const ModelFile& model) {
  const ipu::Package& package =
      program_.emplace(model.bytes ? ipu::decode(*model.bytes) : read_package(model.name))
          .package();
  const int tiles = package.target().tiles;
  const auto chips = static_cast<int>(package.chips.size());
  require(options_.tiles.value_or(tiles) == tiles && options_.chips.value_or(chips) == chips &&
              options_.precision.value_or(package.precision) == package.precision,
          "'{}' was compiled for {}{} tiles in {}; compile the model again to change that",
          model.name, chips == 1 ? "" : fmt::format("{} chips of ", chips), tiles,
          name_of(package.precision));
  require(!package.decoding,
          "'{}' is a decoder's step, which does not run by itself\n  help: audit it, or use "
          "`tilewright generate --target ipu21` with its model",
          model.name);
  inputs_ = fixed_inputs(program_->host_program());
}

std::vector<graph::OutputSpec> Ipu21Backend::outputs() const {
  if (source_) return source_->outputs();
  std::vector<graph::OutputSpec> specs;
  for (const ipu::Package::Output& output : program_->package().outputs) {
    std::vector<graph::InputSpec::Dimension> dimensions;
    for (const std::int64_t extent : output.type.shape) dimensions.push_back({extent, {}});
    specs.push_back({output.name, output.type.dtype, std::move(dimensions)});
  }
  return specs;
}

NamedTensors Ipu21Backend::read_inputs(const InputFiles& files) const {
  return source_ ? Backend::read_inputs(files) : tw::read_inputs(program_->host_program(), files);
}

NamedTensors Ipu21Backend::seeded_inputs(const graph::InputTypes& types) const {
  return source_ ? source_->seeded(types) : tw::seeded_inputs(program_->host_program());
}

void Ipu21Backend::prepare(const graph::InputTypes& types, const NamedTensors& inputs,
                           const Hooks& hooks) {
  if (!source_ || (program_ && types == loaded_types_)) return;
  if (options_.from_flags) given_ = inputs;
  const auto found = std::ranges::find(stored_, types, &Stored::types);
  const std::string bytes =
      found != stored_.end() ? std::move(found->bytes) : compile(types, inputs, false, hooks);
  if (found != stored_.end()) stored_.erase(found);
  if (program_ && options_.cached_shapes > 1)
    stored_.push_front({loaded_types_, ipu::encode(program_->package())});
  if (std::ssize(stored_) >= options_.cached_shapes) stored_.pop_back();
  load(bytes, types);
}

std::string Ipu21Backend::compile(const graph::InputTypes& types, const NamedTensors& inputs,
                                  bool adds_sample, const Hooks& hooks) {
  const auto make_job = [this, types, inputs, adds_sample] {
    return make_compile_job(*source_, options_, types, inputs, adds_sample);
  };
  compiled_ = compiler_.run(compiling(make_job, options_, hooks.progress), hooks.poll);
  return ipu::encode(std::exchange(compiled_->compilation.package, {}));
}

void Ipu21Backend::load(const std::string& bytes, const graph::InputTypes& types) {
  program_.reset();
  program_.emplace(ipu::decode(bytes));  // The simulator sees only what a .twp file would hold.
  loaded_types_ = types;
}

NamedTensors Ipu21Backend::run(const NamedTensors& inputs, const Hooks& hooks) {
  const graph::InputTypes types = graph::resolve(inputs_, {}, inputs);
  prepare(types, inputs, hooks);
  const ipu::sim::Line::Hooks for_simulator{
      hooks.probe, [&](double done) {
        if (hooks.poll) hooks.poll();
        if (hooks.progress) hooks.progress(fmt::format("simulating: {:.0f}%", 100 * done));
      }};
  const bool can_calibrate = source_ && options_.ipu21.recalibrates;
  IpuProgram::Result result;
  try {
    result = program_->run(inputs, for_simulator, can_calibrate);
  } catch (const OutOfCalibration&) {
    if (!can_calibrate) throw;
    // Earlier requests are no samples: a warm-up on small values would keep products out of FP8.
    load(compile(types, inputs, true, hooks), types);
    result = program_->run(inputs, for_simulator);
  }
  timing_ = std::move(result.timing);
  for (auto& [name, output] : result.outputs) {
    // It is a constant of the host program, an input or another output.
    if (output.is_shared()) output = Tensor(output.type(), std::string(output.bytes()));
  }
  return std::move(result.outputs);
}

DType Ipu21Backend::precision_for(const graph::Graph& /*model*/) const {
  return program_->package().precision;
}

std::string Ipu21Backend::audit() {
  return ipu::audit::audit_json(ipu::audit::audit(program().package(), program().profile().timing))
      .dump(-1, ' ', false, Json::error_handler_t::replace);
}

void Ipu21Backend::write_report(const std::filesystem::path& path,
                                std::optional<double> /*seconds*/) {
  report::IpuContext context = report_context(program(), title_);
  const ipu::audit::PipelineProfile& profile = program().profile();
  if (!source_ && options_.command) context.audit = {"audit", options_.command->model};
  if (const auto run = source_ ? same_run(options_, inputs_, loaded_types_) : std::nullopt) {
    context.explain =
        run->without({"--target", "--runs", "--check", "--min-cosine", "--reference"});
    context.explain->verb = "explain";
    const ThreadLimit limit(options_.threads);
    context.trials = try_changes(
        {*source_, options_, loaded_types_, given_, *run, program().package(), profile.timing});
  }
  write_file(path, {report::ipu_page(program().package(), profile, context)});
}

void Ipu21Backend::write_trace(const std::filesystem::path& path) {
  tw::write_trace(program(), title_, path);
}

}  // namespace tw::driver
