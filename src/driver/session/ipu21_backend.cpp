#include <optional>

#include "driver/ipu_program.h"
#include "driver/model.h"
#include "driver/report.h"
#include "driver/session/backend.h"
#include "driver/session/package_cache.h"
#include "driver/spoilage.h"
#include "support/error.h"

namespace tw::session {
namespace {

/// A model or a package on the simulator. A chip's memory is large, so only one is kept loaded.
class Ipu21Backend : public Backend {
 public:
  Ipu21Backend(const std::string& model, const SessionOptions& options) : title_(model) {
    if (names_package(model)) {
      load_package(model, options);
    } else {
      inputs_ = packages_.emplace(model, options).source().inputs();
    }
  }

  std::vector<graph::InputSpec> inputs() const override { return inputs_; }

  std::vector<graph::OutputSpec> outputs() const override {
    if (packages_) return packages_->source().outputs();
    std::vector<graph::OutputSpec> specs;
    for (const ipu::Package::Output& output : program_->package().outputs) {
      std::vector<graph::InputSpec::Dimension> dimensions;
      for (const std::int64_t extent : output.type.shape) dimensions.push_back({extent, {}});
      specs.push_back({output.name, output.type.dtype, std::move(dimensions)});
    }
    return specs;
  }

  bool has_threads() const override { return packages_ && packages_->has_thread(); }

  NamedTensors run(const NamedTensors& inputs, const Poll& poll) override {
    const graph::InputTypes types = graph::resolve(inputs_, {}, inputs);
    if (packages_ && (!program_ || types != loaded_types_))
      load(packages_->get(types, inputs, poll), types);
    ipu::sim::Simulator::Hooks hooks;
    if (poll) hooks.progress = [&](double) { poll(); };
    IpuProgram::Result result;
    try {
      result = program_->run(inputs, hooks, packages_.has_value());
    } catch (const OutOfCalibration&) {
      if (!packages_) throw;
      load(packages_->calibrate_again(types, inputs, poll), types);
      result = program_->run(inputs, hooks);
    }
    cycles_ = result.timing.total;
    for (auto& [name, output] : result.outputs) {
      // It is a constant of the host program, an input or another output.
      if (output.is_shared()) output = Tensor(output.type(), std::string(output.bytes()));
    }
    return std::move(result.outputs);
  }

  std::int64_t cycles() override { return cycles_; }
  std::string audit() override {
    return audit_json(*program_).dump(-1, ' ', false, Json::error_handler_t::replace);
  }
  void write_report(const std::filesystem::path& path) override {
    tw::write_report(*program_, title_, path);
  }
  void write_trace(const std::filesystem::path& path) override {
    tw::write_trace(*program_, title_, path);
  }

 private:
  void load(const std::string& bytes, const graph::InputTypes& types) {
    program_.reset();
    program_.emplace(ipu::decode(bytes));  // The simulator sees only what a .twp file would hold.
    loaded_types_ = types;
  }

  void load_package(const std::string& path, const SessionOptions& options) {
    require(!options.effort && options.calibration.empty(),
            "effort and calibration apply when compiling, and '{}' is compiled already", path);
    const ipu::Package& package = program_.emplace(read_package(path)).package();
    require(options.tiles.value_or(package.target.tiles) == package.target.tiles &&
                options.precision.value_or(package.precision) == package.precision,
            "'{}' was compiled for {} tiles in {}; compile the model again to change that", path,
            package.target.tiles, name_of(package.precision));
    inputs_ = fixed_inputs(program_->host_program());
  }

  std::string title_;
  std::vector<graph::InputSpec> inputs_;
  std::optional<PackageCache> packages_;  // Empty if the model is a package.
  std::optional<IpuProgram> program_;
  graph::InputTypes loaded_types_;
  std::int64_t cycles_ = 0;
};

}  // namespace

std::unique_ptr<Backend> load_for_ipu21(const std::string& model, const SessionOptions& options) {
  return std::make_unique<Ipu21Backend>(model, options);
}

}  // namespace tw::session
