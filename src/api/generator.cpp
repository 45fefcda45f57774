#include <tilewright/generator.h>

#include "api/public_calls.h"
#include "api/turnstile.h"
#include "generate/clients.h"
#include "support/error.h"
#include "support/file_ledger.h"
#include "support/parallel.h"

namespace tw {

namespace {

using generate::InTurn;
using generate::LanguageModel;
using generate::Request;

/// What the caller's `on_token` throws has to reach the caller as it is. A mask that throws
/// Cancelled stops the step, as `should_stop` does, and does not end its request.
GenerateOptions guarded(GenerateOptions options) {
  if (options.on_token) {
    options.on_token = [call = std::move(options.on_token)](std::size_t prompt,
                                                            std::int64_t token) {
      api::as_callers_work([&] { call(prompt, token); });
    };
  }
  if (options.allowed_tokens) {
    options.allowed_tokens = [call = std::move(options.allowed_tokens)](auto reply, auto mask) {
      try {
        call(reply, mask);
      } catch (const Cancelled&) {
        throw driver::Stop{std::current_exception()};
      }
    };
  }
  return options;
}

/// The text has to fit the model with `more` tokens after it.
std::shared_ptr<Request> add_one(LanguageModel& model, const Tokens& prompt,
                                 const GenerateOptions& options, std::int64_t more) {
  require(!options.on_token, "on_token is for generate; other calls give their tokens in updates");
  generate::validate(options, model.facts().vocabulary);
  model.require_fit(prompt, "the prompt", more);
  return model.add({prompt, guarded(options)});
}

}  // namespace

struct Generator::State {
  State(std::unique_ptr<FileLedger> ledger, std::unique_ptr<LanguageModel> model)
      : files(std::move(ledger)), facts(model->facts()), turnstile(std::move(model)) {}

  /// Calls `work(in_turn, poll)`, which may take many turns.
  template <class Work>
  auto call(const std::function<bool()>& should_stop, const Work& work) {
    return api::with_public_errors([&] {
      const driver::Poll poll = api::poll_for(should_stop);
      const InTurn in_turn = [&](const std::function<void(LanguageModel&)>& part) {
        const api::Turnstile::Turn turn(turnstile, poll);
        const ThreadLimit alone(1);  // Its own threads do all the work.
        const FileLedger::Open open(files.get());
        part(turn.get<LanguageModel>());
      };
      return work(in_turn, poll);
    });
  }
  /// Calls `work(model, poll)` in one turn.
  template <class Work>
  void once(const std::function<bool()>& should_stop, const Work& work) {
    call(should_stop, [&](const InTurn& in_turn, const driver::Poll& poll) {
      in_turn([&](LanguageModel& model) { work(model, poll); });
    });
  }

  const std::unique_ptr<FileLedger> files;
  const generate::ModelFacts facts;
  api::Turnstile turnstile;
  std::map<RequestId, std::shared_ptr<Request>> added;  // Used only in a turn.
};

struct Stream::State {
  std::shared_ptr<Generator::State> generator;
  generate::OpenRequests requests;  // Its one.
  generate::Tally tally{1};
};

Stream::Stream(std::unique_ptr<State> state) : state_(std::move(state)) {}
Stream::Stream(Stream&&) noexcept = default;
Stream& Stream::operator=(Stream&&) noexcept = default;
Stream::~Stream() = default;

Update Stream::next(const std::function<bool()>& should_stop) {
  return state_->generator->call(should_stop, [&](const InTurn& in_turn, const driver::Poll& poll) {
    return next_update(in_turn, *state_->requests[0], state_->tally, poll);
  });
}

Generation Stream::so_far() const {
  Generation result = state_->tally.result();
  result.prefill_seconds = result.usage[0].waiting_seconds + result.usage[0].prompt_seconds;
  return result;
}

Generator::Generator(const std::filesystem::path& model, const GeneratorOptions& options) {
  api::Turnstile::watch_for_forks();
  auto files = std::make_unique<FileLedger>();
  const FileLedger::Open open(files.get());
  auto loaded = api::with_public_errors(
      [&] { return std::make_unique<LanguageModel>(model.string(), options); });
  state_ = std::make_shared<State>(std::move(files), std::move(loaded));
}

Generator::Generator(Generator&&) noexcept = default;
Generator& Generator::operator=(Generator&&) noexcept = default;
Generator::~Generator() = default;

std::int64_t Generator::vocabulary() const { return state_->facts.vocabulary; }
std::optional<std::int64_t> Generator::context() const { return state_->facts.context; }
const Tokens& Generator::stop_tokens() const { return state_->facts.stop_tokens; }

Generation Generator::generate(const std::vector<Tokens>& prompts, const GenerateOptions& options,
                               const std::function<bool()>& should_stop) {
  return state_->call(should_stop, [&](const InTurn& in_turn, const driver::Poll& poll) {
    return generate::generate(in_turn, prompts, guarded(options), poll);
  });
}

Stream Generator::stream(const Tokens& prompt, const GenerateOptions& options,
                         const std::function<bool()>& should_stop) {
  auto stream = std::make_unique<Stream::State>();
  stream->generator = state_;
  state_->once(should_stop, [&](LanguageModel& model, const driver::Poll& /*poll*/) {
    stream->requests.push_back(add_one(model, prompt, options, 0));
  });
  return Stream(std::move(stream));
}

OutputArray Generator::logits(const Tokens& tokens, const std::function<bool()>& should_stop) {
  return state_->call(should_stop, [&](const InTurn& in_turn, const driver::Poll& poll) {
    return api::to_array("logits", generate::logits(in_turn, tokens, poll));
  });
}

RequestId Generator::add(const Tokens& prompt, const GenerateOptions& options) {
  RequestId id = 0;
  state_->once({}, [&](LanguageModel& model, const driver::Poll& /*poll*/) {
    const std::shared_ptr<Request> request =
        add_one(model, prompt, options, options.max_new_tokens);
    id = request->id();
    state_->added[id] = request;
  });
  return id;
}

std::vector<Update> Generator::step(const std::function<bool()>& should_stop) {
  std::vector<Update> updates;
  state_->once(should_stop, [&](LanguageModel& model, const driver::Poll& poll) {
    model.step(poll);
    std::erase_if(state_->added, [&](const auto& entry) {
      Request& request = *entry.second;
      request.paces.clear();
      return request.has_news() && updates.emplace_back(request.take_update()).finish;
    });
  });
  return updates;
}

void Generator::cancel(RequestId request) {
  state_->once({}, [&](LanguageModel& model, const driver::Poll& /*poll*/) {
    if (const auto found = state_->added.extract(request)) model.cancel(*found.mapped());
  });
}

std::size_t Generator::unfinished() const {
  std::size_t count = 0;
  state_->once({}, [&](LanguageModel& /*model*/, const driver::Poll& /*poll*/) {
    count = state_->added.size();
  });
  return count;
}

void Generator::write_report(const std::filesystem::path& path) const {
  state_->once(
      {}, [&](LanguageModel& model, const driver::Poll& /*poll*/) { model.write_report(path); });
}

void Generator::write_trace(const std::filesystem::path& path) const {
  state_->once(
      {}, [&](LanguageModel& model, const driver::Poll& /*poll*/) { model.write_trace(path); });
}

}  // namespace tw
