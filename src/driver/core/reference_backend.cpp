#include "driver/core/backend.h"
#include "driver/core/reference_run.h"
#include "support/error.h"

namespace tw::driver {
namespace {

class ReferenceBackend : public Backend {
 public:
  explicit ReferenceBackend(const ModelFile& model)
      : source_(model), outer_(source_.outer_executor()) {}

  const std::vector<graph::InputSpec>& inputs() const override { return source_.inputs(); }
  std::vector<graph::OutputSpec> outputs() const override { return source_.outputs(); }
  NamedTensors seeded_inputs(const graph::InputTypes& types) const override {
    return source_.seeded(types);
  }

  void prepare(const graph::InputTypes& types, const NamedTensors& /*inputs*/,
               const Hooks& /*hooks*/) override {
    if (types == types_ || outer_) return;
    try {
      graph_ = source_.import_decided(types);
      types_ = types;
    } catch (const outer::Undecided& reason) {
      outer_ = source_.outer_executor(reason);
    }
  }
  NamedTensors run(const NamedTensors& inputs, const Hooks& hooks) override {
    prepare(graph::resolve(source_.inputs(), {}, inputs), inputs, hooks);
    if (!outer_) return run_reference(graph_, inputs);
    const auto run_piece = [](const onnx::Model& piece, const NamedTensors& given) {
      return run_reference(
          ModelSource(piece).import_decided(types_of(given), outer::decisions_among(given, piece)),
          given);
    };
    return outer_->run(inputs, {run_piece, hooks.poll}, {0, ++runs_});
  }

  void write_report(const std::filesystem::path& path, std::optional<double> /*seconds*/) override {
    write_trace(path);
  }
  void write_trace(const std::filesystem::path& /*path*/) override {
    fail("the reference interpreter has no timeline");
  }

 private:
  ModelSource source_;
  std::optional<outer::Executor> outer_;
  std::uint64_t runs_ = 0;
  std::optional<graph::InputTypes> types_;
  graph::Graph graph_;
};

}  // namespace

std::unique_ptr<Backend> load_for_reference(const ModelFile& model) {
  return std::make_unique<ReferenceBackend>(model);
}

}  // namespace tw::driver
