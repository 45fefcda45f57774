// `run` and `compile`.

#include <fmt/format.h>

#include <algorithm>

#include "destinations.h"
#include "driver/core/check.h"
#include "driver/ipu21/ipu21_backend.h"
#include "driver/tiled/tiled_backend.h"
#include "model_request.h"
#include "summary.h"
#include "support/error.h"
#include "support/files.h"

namespace tw::cli {
namespace {

/// A backend, prepared for the shapes that the flags give.
class Prepared {
 public:
  Prepared(const ModelFlags& flags, const RunFlags& run, Report& report)
      : request(read_request(flags, run)),
        backend(load_backend(request.model, request.options)),
        given(backend->read_inputs(request.files)),
        types(input_types(request.model, backend->inputs(), request.dimensions, given)) {
    backend->prepare(types, given, hooks);
    report.json["compile_seconds"] = request.model.is_package() ? 0 : watch_.seconds();
    if (chip() != nullptr && chip()->compiled())
      finish_compiling(flags, *chip()->compiled(), given.empty(), report);
  }

  /// Null on another target.
  driver::Ipu21Backend* chip() const { return dynamic_cast<driver::Ipu21Backend*>(backend.get()); }

 private:
  Stopwatch watch_;
  Progress progress_;

 public:
  const driver::Hooks hooks{
      .progress = [this](std::string_view activity) { progress_.update(activity); }};
  const ModelRequest request;
  const std::unique_ptr<driver::Backend> backend;
  const NamedTensors given;
  const graph::InputTypes types;
};

NamedTensors given_or_seeded(const Prepared& model, Report& report) {
  const bool seeded = model.given.empty() && !model.types.empty();
  report.json["seeded_inputs"] = seeded;
  if (seeded) report.line("inputs", "seeded random values, since no files were given");
  return seeded ? model.backend->seeded_inputs(model.types) : model.given;
}

/// Reports the median time, and returns the last result.
NamedTensors timed_runs(const Prepared& model, const NamedTensors& inputs, int runs,
                        Report& report) {
  NamedTensors outputs;
  std::optional<NamedTensors> first;
  driver::Hooks hooks = model.hooks;
  if (model.request.options.target == Target::kCuda) {
    model.hooks.progress("checking the first run");
    const Stopwatch watch;
    first = model.backend->run(inputs, model.hooks);
    hooks.repeats_draws = true;
    report.json["first_run_seconds"] = watch.seconds();
    report.line(
        "first run",
        fmt::format("{:.3g} s, with each operator checked against the reference", watch.seconds()));
  }
  std::vector<double> seconds;
  for (int run = 0; run < runs; ++run) {
    outputs = {};
    const Stopwatch watch;
    outputs = model.backend->run(inputs, hooks);
    seconds.push_back(watch.seconds());
    require(!first || outputs == *first,
            "run {} on the GPU gave other bits than the first, which was checked, so there is no "
            "result\n  help: use the cpu target, and please report this",
            run + 2);
  }
  if (first) report.json["runs_agree"] = true;
  std::ranges::sort(seconds);
  report.json["run_seconds"] = (seconds[(runs - 1) / 2] + seconds[runs / 2]) / 2;
  return outputs;
}

void describe_target(const Prepared& model, Report& report) {
  const int threads = model.request.options.threads;
  if (model.chip() != nullptr) {
    summarize(model.chip()->program(), model.chip()->timing(), report);
  } else if (model.request.options.interprets) {
    report.json["target"] = "reference";
    report.line("target", "the reference interpreter");
  } else {
    auto& backend = dynamic_cast<driver::TiledBackend&>(*model.backend);
    const std::optional<std::string> gpu = backend.engine().gpu();
    report.line("target", describe_host_target(gpu, threads, report));
    if (gpu) list_host_nodes(backend.facts().host_nodes, report);
    std::vector<std::string> counts;
    report.json["products"] = Json::object();
    for (const auto& [type, count] : backend.facts().products) {
      report.json["products"][name_of(type)] = count;
      counts.push_back(fmt::format("{} in {}", count, name_of(type)));
    }
    if (!counts.empty())
      report.line("products", fmt::format("{}; all else in float32", fmt::join(counts, ", ")));
  }
}

void write_pages(const Prepared& model, const RunFlags& flags, std::optional<double> seconds,
                 Report& report) {
  if (!flags.report.empty()) {
    model.hooks.progress("trying changes, and writing the report");
    model.backend->write_report(flags.report, seconds);
    report.line("report", flags.report);
  }
  if (!flags.trace.empty()) {
    model.hooks.progress("writing the trace");
    model.backend->write_trace(flags.trace);
    report.line("trace", flags.trace);
  }
  auto* tiled = dynamic_cast<driver::TiledBackend*>(model.backend.get());
  if (tiled != nullptr && (!flags.report.empty() || !flags.trace.empty()))
    describe_scaling(tiled->engine().scaling(!flags.report.empty()), report);
}

void write_package(IpuProgram& program, const std::string& output, const Stopwatch& watch,
                   Report& report) {
  summarize(program, program.time(), report);
  const std::string bytes = ipu::encode(program.package());
  write_file(output, {bytes});
  report.json["compile_seconds"] = watch.seconds();
  report.line("wrote", fmt::format("{}: {} bytes, compiled in {:.2f} s", output,
                                   with_commas(std::ssize(bytes)),
                                   report.json["compile_seconds"].get<double>()));
}

ipu::Package compile_decoder(const ModelFlags& flags, Report& report) {
  const ModelRequest request = read_request(flags);
  Progress progress;
  driver::Compiled compiled =
      driver::compiling([&] { return decoder_job(request); }, request.options,
                        [&](std::string_view activity) { progress.update(activity); })({});
  finish_compiling(flags, compiled, false, report);
  return std::move(compiled.compilation.package);
}

void require_sound(const ModelFlags& model, const RunFlags& flags) {
  require(flags.runs >= 1, "--runs is {}, but must be at least 1", flags.runs);
  require_cosine(flags.min_cosine);
  require(!flags.check || flags.target != "reference",
          "the reference interpreter is what --check compares with");
  require(!flags.check || !flags.reference.empty() || !driver::ModelFile{model.model}.is_package(),
          "a package does not hold its model; name that with --reference MODEL to check it");
}

}  // namespace

void run(const ModelFlags& model_flags, const RunFlags& flags) {
  require_sound(model_flags, flags);
  announce_results({flags.report, flags.trace, model_flags.save_plan});
  Report report;
  const Prepared model(model_flags, flags, report);
  const NamedTensors inputs = given_or_seeded(model, report);
  const NamedTensors outputs = timed_runs(model, inputs, flags.runs, report);
  describe_target(model, report);

  driver::CheckResult checked;
  if (flags.check) {
    model.hooks.progress("checking against the reference");
    const driver::ModelFile reference{flags.reference.empty() ? model_flags.model
                                                              : flags.reference};
    checked = check(*model.backend, reference, inputs, outputs, flags.min_cosine);
    report_check(checked, report);
  }
  write_pages(model, flags, report.json["run_seconds"].get<double>(), report);
  if (!flags.outputs_folder.empty()) write_outputs(flags.outputs_folder, outputs);
  report.line("wall time",
              fmt::format("{:.2f} s to compile, {:.3g} s for an inference on this host",
                          report.json["compile_seconds"].get<double>(),
                          report.json["run_seconds"].get<double>()));
  report.print(model_flags.json);
  const bool is_narrow =
      model.chip() != nullptr && model.chip()->program().package().precision != DType::kF32;
  require(
      !checked.failure, "the check failed: {}{}", checked.failure.value_or(""),
      is_narrow ? "\n  help: this model may magnify rounding; compare with --precision f32" : "");
}

void compile(const ModelFlags& flags, const std::string& output, const std::string& page) {
  announce_results({output, page, flags.save_plan});
  require(!driver::ModelFile{flags.model}.is_package(), "'{}' is compiled already", flags.model);
  Report report;
  const Stopwatch watch;
  if (driver::ModelFile{flags.model}.is_checkpoint()) {
    IpuProgram program(compile_decoder(flags, report));
    write_package(program, output, watch, report);
    if (!page.empty()) {
      write_report(program, flags.model, page);
      report.line("report", page);
    }
  } else {
    const Prepared model(flags, {}, report);
    model.hooks.progress("timing the package");
    write_package(model.chip()->program(), output, watch, report);
    write_pages(model, {.report = page}, {}, report);
  }
  report.print(flags.json);
}

}  // namespace tw::cli
