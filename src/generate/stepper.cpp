#include "generate/stepper.h"

#include "generate/paged_steps.h"
#include "import/hub/checkpoint.h"
#include "support/error.h"

namespace tw::generate {
namespace {

class CheckpointStepper : public Stepper {
 public:
  CheckpointStepper(hub::Checkpoint checkpoint, const driver::Options& options,
                    std::optional<WeightPrecision> precision)
      : engine_(std::move(checkpoint.matrices), options, weight_policy(precision, facts)) {
    facts = {checkpoint.vocabulary, checkpoint.context, checkpoint.stop_tokens};
    steps_.emplace(std::move(checkpoint.decoder), engine_, precision);
  }

  Tensor step(std::span<const Feed> feeds, const Poll& poll) override {
    return steps_->step(feeds, poll);
  }
  void keep(int sequence, std::int64_t tokens) override { steps_->keep(sequence, tokens); }
  driver::CpuEngine& engine() override { return engine_; }
  Traffic traffic() const override { return steps_->traffic(); }

 private:
  driver::CpuEngine engine_;
  std::optional<PagedSteps> steps_;
};

}  // namespace

/// It reads `facts` only when it is called.
cpu::Weights::Policy weight_policy(std::optional<WeightPrecision> precision,
                                   const ModelFacts& facts) {
  if (!precision) return {};
  return [precision, &facts](const Shape& matrix) -> std::optional<kernels::Format> {
    using enum kernels::Format;
    if (matrix[0] < cpu::kFewestRoundedRows) return {};
    switch (*precision) {
      case WeightPrecision::kF32: return kF32;
      case WeightPrecision::kBF16: return kernels::can_multiply_pairs() ? kBF16Pairs : kBF16;
      case WeightPrecision::kInt8: return kInt8;
      // Nothing comes after the output layer to average its errors out.
      default: return matrix[1] == facts.vocabulary ? kInt8 : kInt4;
    }
  };
}

std::unique_ptr<Stepper> load_stepper(const std::string& model, const driver::Options& options,
                                      std::optional<WeightPrecision> precision) {
  const auto from = [&](hub::Checkpoint checkpoint) {
    return std::make_unique<CheckpointStepper>(std::move(checkpoint), options, precision);
  };
  if (driver::ModelFile{model}.is_builtin())
    return from(hub::builtin_checkpoint(model.substr(model.find(':') + 1)));
  std::error_code ignored;
  const std::filesystem::path path = model;
  if (is_directory(path, ignored)) return from(hub::read_checkpoint(path));
  require(path.extension() != ".safetensors" && path.extension() != ".json",
          "'{}' is only a part of a model; give its folder", model);
  require(path.has_extension() || exists(path, ignored),
          "there is no file or folder '{}'\n  help: only Python and tilewright-chat download a "
          "model by its Hub name",
          model);
  return load_export(model, options, precision);
}

}  // namespace tw::generate
