#include "generate/stepper.h"

#include "generate/paged_steps.h"
#include "import/hub/checkpoint.h"
#include "support/error.h"

namespace tw::generate {
namespace {

class CheckpointStepper : public Stepper {
 public:
  CheckpointStepper(hub::Checkpoint checkpoint, const driver::Options& options)
      : engine_(make_engine(std::move(checkpoint.matrices), options)) {
    facts = {checkpoint.vocabulary, checkpoint.context, checkpoint.stop_tokens};
    engine_->expect_vocabulary(facts.vocabulary);
    steps_ = std::make_unique<PagedSteps>(std::move(checkpoint.decoder), *engine_);
  }

  Tensor step(std::span<const Feed> feeds, const Poll& poll) override {
    return steps_->step(feeds, poll);
  }
  std::vector<Tokens> run_ahead(std::span<const Feed> feeds, std::int64_t most,
                                const Tokens& stop_tokens, const Poll& poll) override {
    return steps_->run_ahead(feeds, most, stop_tokens, poll);
  }
  std::int64_t keep(int sequence, std::int64_t tokens) override {
    steps_->keep(sequence, tokens);
    return tokens;
  }
  driver::Engine& engine() override { return *engine_; }
  Traffic traffic() const override { return steps_->traffic(); }

 private:
  std::unique_ptr<driver::Engine> engine_;
  std::unique_ptr<PagedSteps> steps_;
};

}  // namespace

std::unique_ptr<Stepper> load_stepper(const std::string& model, const driver::Options& options) {
  const auto from = [&](hub::Checkpoint checkpoint) {
    return std::make_unique<CheckpointStepper>(std::move(checkpoint), options);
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
  return load_export(model, options);
}

}  // namespace tw::generate
