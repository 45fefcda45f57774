#pragma once

#include "generate/check.h"
#include "generate/chip_steps.h"
#include "generate/tally.h"

namespace tw::generate {

/// A decoder with its scheduler, for the command line and for Generator alike. One thread at a time
/// calls it.
class LanguageModel : public driver::Resident {
 public:
  /// `extras` has the options that only the command line has.
  LanguageModel(std::string model, const GeneratorOptions& options, driver::Options extras = {});

  const ModelFacts& facts() const { return stepper_->facts(); }
  int threads() const { return threads_; }
  std::optional<std::string> gpu() {
    return chip() != nullptr ? std::nullopt : stepper_->engine().gpu();
  }
  /// Null unless the target is ipu21.
  ChipSteps* chip() const { return stepper_->chip(); }
  std::string why_copied() const { return stepper_->why_copied(); }

  /// Throws Error unless the model takes the text, with `more` tokens after it.
  void require_fit(const Tokens& tokens, const std::string& title, std::int64_t more) const;
  // As in Scheduler.
  std::shared_ptr<Request> add(Request::Spec spec) { return scheduler_->add(std::move(spec)); }
  void step(const Poll& poll);
  void cancel(Request& request) { scheduler_->cancel(request); }
  const Scheduler::Clock& clock() const { return scheduler_->clock(); }

  /// The reference is the cpu target in float32. For cuda it has the same integer weights.
  driver::CheckResult check(const std::vector<Tokens>& prompts,
                            const std::vector<Tokens>& continuations,
                            std::optional<double> min_cosine);

  // These are about the last step.
  Traffic traffic() const { return stepper_->traffic(); }
  /// Bytes a second at which the target could read the weights, with nothing else to do: the best
  /// of several samples.
  double measure_bandwidth();
  /// Takes one of those samples now, on cpu. A shared machine's bandwidth changes from second to
  /// second, so samples between the steps are the fairest to compare the steps with.
  void sample_bandwidth();
  /// The report then has this call's requests, and its median pass in place of the last one's time.
  void describe(const Generation& call);
  /// As driver::Engine::scaling, for the last step.
  const report::Scaling& scaling(bool predicts);
  void write_report(const std::filesystem::path& path);
  void write_trace(const std::filesystem::path& path);

  void replace_threads() override;

 private:
  std::unique_ptr<Speculator> make_speculator(const GeneratorOptions& options,
                                              driver::Options extras);
  Swimlane swimlane();
  IpuProgram& compiled_step();

  std::string title_;
  int threads_;
  std::unique_ptr<Stepper> stepper_;
  Stepper* draft_ = nullptr;  // The scheduler's.
  std::optional<Scheduler> scheduler_;
  /// If the last step finished.
  std::optional<double> pass_seconds_;
  std::vector<Usage> usage_;
  std::vector<double> bandwidths_;
};

}  // namespace tw::generate
