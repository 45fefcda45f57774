#include <chrono>

#include "driver/cpu_program.h"
#include "driver/report.h"
#include "driver/session/backend.h"
#include "support/error.h"

namespace tw::session {
namespace {

CpuProgram::Options program_options(const SessionOptions& options) {
  CpuProgram::Options result{.threads = options.threads, .swimlane = options.profile};
  if (options.cached_shapes > 0) result.cached_shapes = options.cached_shapes;
  return result;
}

class CpuBackend : public Backend {
 public:
  CpuBackend(std::string title, ModelSource source, const SessionOptions& options)
      : title_(std::move(title)),
        outputs_(source.outputs()),
        profile_(options.profile),
        program_(std::move(source), program_options(options)) {}

  std::vector<graph::InputSpec> inputs() const override { return program_.inputs(); }
  std::vector<graph::OutputSpec> outputs() const override { return outputs_; }
  bool has_threads() const override { return program_.threads() > 1; }

  NamedTensors run(const NamedTensors& inputs, const Poll& poll) override {
    if (!profile_) return program_.run(inputs, {poll, {}});
    program_.prepare(graph::resolve(program_.inputs(), {}, inputs));  // Not part of the run's time.
    const auto start = std::chrono::steady_clock::now();
    NamedTensors outputs = program_.run(inputs, {poll, {}});
    run_time_ = std::chrono::steady_clock::now() - start;
    return outputs;
  }

  std::int64_t cycles() override { fail("only the ipu21 target has modelled cycles"); }
  std::string audit() override { fail("only the ipu21 target has an audit"); }
  void write_report(const std::filesystem::path& path) override {
    tw::write_report(swimlane(), title_, run_time_.count(), path);
  }
  void write_trace(const std::filesystem::path& path) override {
    tw::write_trace(swimlane(), path);
  }

 private:
  const Swimlane& swimlane() const {
    require(profile_, "a report or a trace on cpu needs a session that was made with 'profile'");
    return program_.swimlane();
  }

  std::string title_;
  std::vector<graph::OutputSpec> outputs_;
  bool profile_;
  CpuProgram program_;
  std::chrono::duration<double> run_time_{};
};

}  // namespace

std::unique_ptr<Backend> load_for_cpu(const std::string& model, const SessionOptions& options) {
  require(!names_package(model), "'{}' is compiled for ipu21; the cpu target needs the model",
          model);
  require(options.precision.value_or(DType::kF32) == DType::kF32,
          "the cpu target computes in float32; another precision needs ipu21");
  require(!options.tiles && !options.effort && options.calibration.empty(),
          "tiles, effort and calibration apply to ipu21, not to the cpu target");
  return std::make_unique<CpuBackend>(model, ModelSource(model, onnx::ExternalData::kLeaveInFile),
                                      options);
}

}  // namespace tw::session
