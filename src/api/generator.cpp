#include <tilewright/generator.h>

#include "api/public_calls.h"
#include "api/turnstile.h"
#include "generate/language_model.h"
#include "support/file_ledger.h"
#include "support/parallel.h"

namespace tw {

struct Generator::State {
  using Model = generate::LanguageModel;

  State(std::unique_ptr<FileLedger> ledger, std::unique_ptr<Model> model)
      : files(std::move(ledger)), facts(model->facts()), turnstile(std::move(model)) {}

  /// Calls `work(model, poll)` in its turn.
  template <class Work>
  auto call(const std::function<bool()>& should_stop, const Work& work) {
    return api::with_public_errors([&] {
      const driver::Poll poll = api::poll_for(should_stop);
      const api::Turnstile::Turn turn(turnstile, poll);
      const ThreadLimit alone(1);  // Its own threads do all the work.
      const FileLedger::Open open(files.get());
      return work(turn.get<Model>(), poll);
    });
  }

  const std::unique_ptr<FileLedger> files;
  const generate::ModelFacts facts;
  api::Turnstile turnstile;
};

Generator::Generator(const std::filesystem::path& model, const GeneratorOptions& options) {
  api::Turnstile::watch_for_forks();
  auto files = std::make_unique<FileLedger>();
  const FileLedger::Open open(files.get());
  auto loaded = api::with_public_errors(
      [&] { return std::make_unique<State::Model>(model.string(), options); });
  state_ = std::make_unique<State>(std::move(files), std::move(loaded));
}

Generator::Generator(Generator&&) noexcept = default;
Generator& Generator::operator=(Generator&&) noexcept = default;
Generator::~Generator() = default;

std::int64_t Generator::vocabulary() const { return state_->facts.vocabulary; }
std::optional<std::int64_t> Generator::context() const { return state_->facts.context; }
const Tokens& Generator::stop_tokens() const { return state_->facts.stop_tokens; }

Generation Generator::generate(const std::vector<Tokens>& prompts, const GenerateOptions& options,
                               const std::function<bool()>& should_stop) {
  GenerateOptions guarded = options;
  if (options.on_token) {
    guarded.on_token = [&](std::size_t prompt, std::int64_t token) {
      api::as_callers_work([&] { options.on_token(prompt, token); });
    };
  }
  return state_->call(should_stop, [&](State::Model& model, const driver::Poll& poll) {
    return model.generate(prompts, guarded, poll);
  });
}

OutputArray Generator::logits(const Tokens& tokens, const std::function<bool()>& should_stop) {
  return state_->call(should_stop, [&](State::Model& model, const driver::Poll& poll) {
    return api::to_array("logits", model.logits(tokens, poll));
  });
}

void Generator::write_report(const std::filesystem::path& path) const {
  state_->call(
      {}, [&](State::Model& model, const driver::Poll& /*poll*/) { model.write_report(path); });
}

void Generator::write_trace(const std::filesystem::path& path) const {
  state_->call({},
               [&](State::Model& model, const driver::Poll& /*poll*/) { model.write_trace(path); });
}

}  // namespace tw
