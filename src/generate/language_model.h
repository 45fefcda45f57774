#pragma once

#include "generate/check.h"

namespace tw::generate {

/// The one way to generate, for the command line and for Generator alike. One thread at a time
/// calls it.
class LanguageModel : public driver::Resident {
 public:
  /// `extras` has the options that only the command line has.
  LanguageModel(std::string model, const GeneratorOptions& options, driver::Options extras = {});

  const ModelFacts& facts() const { return stepper_->facts; }
  int threads() const { return threads_; }
  std::optional<std::string> gpu() { return stepper_->engine().gpu(); }
  std::string why_copied() const { return stepper_->why_copied(); }

  Generation generate(const std::vector<Tokens>& prompts, const GenerateOptions& options,
                      const Poll& poll);
  Tensor logits(const Tokens& tokens, const Poll& poll);
  /// For cuda. The reference is the cpu target in float32, on the same integer weights.
  driver::CheckResult check(const std::vector<Tokens>& prompts,
                            const std::vector<Tokens>& continuations,
                            std::optional<double> min_cosine);

  // Only after a call that finished, and about its last step.
  Traffic traffic() const { return stepper_->traffic(); }
  /// Bytes a second at which the target could read the weights, with nothing else to do: the best
  /// of several samples.
  double measure_bandwidth();
  /// Takes one of those samples now, on cpu. A shared machine's bandwidth changes from second to
  /// second, so samples between the steps are the fairest to compare the steps with.
  void sample_bandwidth();
  void write_report(const std::filesystem::path& path);
  void write_trace(const std::filesystem::path& path);

  void replace_threads() override { stepper_->engine().replace_threads(); }

 private:
  void require_fit(const Tokens& tokens, const std::string& title, std::int64_t more) const;
  Swimlane swimlane();

  std::string title_;
  int threads_;
  Limits limits_;
  std::unique_ptr<Stepper> stepper_;
  Remembered remembered_;
  /// Of a step in the last call, if that finished and made any.
  std::optional<double> step_seconds_;
  std::vector<double> bandwidths_;
};

}  // namespace tw::generate
