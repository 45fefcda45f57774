#include "generate/scheduler.h"

#include "generate/tiny_models.h"

namespace tw::generate {
namespace {

const std::array<std::string, 3> kFamilies{R"("model_type": "llama")",
                                           R"("model_type": "mistral", "sliding_window": 40)",
                                           R"("model_type": "gemma2", "sliding_window": 70)"};
constexpr std::int64_t kCacheTokens = 5 * tiled::kPageTokens;

std::unique_ptr<Stepper> tiny_stepper(int family, std::int64_t cache_tokens, DType precision) {
  driver::Options options;
  options.target = Target::kCpu;
  options.threads = 1;
  options.cached_shapes = 32;
  options.precision = precision;
  return std::make_unique<Stepper>(test::tiny_model(kFamilies[family]), options, cache_tokens);
}

/// What a client sees of a request.
struct Outcome {
  Tokens tokens;
  std::vector<double> logprobs;
  std::optional<Finish> finish;

  void add(const Update& update) {
    tokens.insert(tokens.end(), update.tokens.begin(), update.tokens.end());
    for (const auto* some : {&update.prompt_logprobs, &update.logprobs}) {
      for (const TokenLogprobs& each : *some) logprobs.push_back(each.logprob);
    }
    finish = update.finish;
  }
};

/// With no drafts, no other request and nothing in the cache.
Outcome alone(const Request::Spec& spec, int family, DType precision) {
  const auto stepper = tiny_stepper(family, kCacheTokens, precision);
  Scheduler scheduler(*stepper, 64);
  const std::shared_ptr<Request> request = scheduler.add(spec);
  Outcome outcome;
  while (!outcome.finish) {
    scheduler.step({});
    outcome.add(request->take_update());
  }
  return outcome;
}

/// Its prompt mostly starts as `text` does.
Request::Spec random_spec(Rng& rng, const Tokens& text) {
  const auto one_in = [&](int count) { return rng.integer(1, count) == 1; };
  Request::Spec spec{text, {.max_new_tokens = rng.integer(0, 90), .seed = rng.next()}};
  spec.prompt.resize(rng.integer(0, std::min<std::int64_t>(std::ssize(text), 250)));
  for (std::int64_t more = rng.integer(spec.prompt.empty() ? 1 : 0, 40); more > 0; --more)
    spec.prompt.push_back(rng.integer(0, test::kSpoiltToken - 1));
  if (one_in(12)) spec.prompt.push_back(test::kSpoiltToken);
  if (one_in(20)) spec.prompt.push_back(test::kTinyVocabulary);  // It fails the whole step.
  GenerateOptions& options = spec.options;
  if (!one_in(6)) options.logit_bias[test::kSpoiltToken] = -INFINITY;
  if (one_in(3)) options.temperature = 0.6;
  if (one_in(4)) options.frequency_penalty = 0.1;
  if (one_in(6)) options.stop_tokens = {rng.integer(0, 9)};
  if (one_in(2)) options.logprobs = 1;
  if (one_in(8) && spec.prompt.back() < test::kSpoiltToken) options.prompt_logprobs = 0;
  if (one_in(5)) {
    options.allowed_tokens = [last = rng.integer(0, 60)](TokenSpan reply, auto mask) {
      if (std::ssize(reply) == last) throw std::out_of_range("the caller's own");
      mask[0] &= ~(1U << reply.size() % 20);
    };
  }
  return spec;
}

TEST(RequestScheduler, GivesEachRequestWhatItGetsAloneAndLeaksNoPage) {
  struct Client {
    Request::Spec spec;
    std::shared_ptr<Request> request;
    bool reads_seldom;
    Outcome outcome = {};
    bool is_cancelled = false;
  };
  const char* const asked = std::getenv("TILEWRIGHT_SEEDS");
  Usage all;
  std::map<Finish, int> finishes;
  for (int seed = 0; seed < (asked != nullptr ? std::stoi(asked) : 12); ++seed) {
    SCOPED_TRACE(seed);
    Rng rng(seed);
    const int family = seed % 3;
    const DType precision = seed % 2 == 0 ? DType::kF32 : DType::kI8;
    const auto stepper = tiny_stepper(family, kCacheTokens, precision);
    auto draft = seed % 4 < 2 ? nullptr
                              : std::make_unique<DraftModel>(tiny_stepper(family, 200, DType::kI4),
                                                             50, test::kTinyVocabulary);
    Scheduler scheduler(*stepper, rng.integer(1, 100),
                        std::make_unique<Speculator>(std::move(draft)));
    Rng interruptions(rng.next());  // How often it is asked depends on the clock.
    const Poll poll = [&] {
      if (interruptions.integer(0, 40) == 0) throw driver::Stop{};
    };

    std::vector<Client> clients;
    Tokens text;
    const auto is_open = [](const Client& each) {
      return !each.outcome.finish && !each.is_cancelled;
    };
    for (int step = 0; clients.size() < 25 || std::ranges::any_of(clients, is_open); ++step) {
      ASSERT_LT(step, 50'000);
      while (clients.size() < 25 && rng.integer(0, 3) == 0) {
        const Request::Spec spec = random_spec(rng, text);
        clients.push_back({spec, scheduler.add(spec), rng.integer(0, 3) == 0});
      }
      try {
        scheduler.step(poll);
      } catch (const driver::Stop&) {
        continue;
      }
      const PagePool::Census pages = stepper->pool().census();
      ASSERT_LE(pages.held + pages.idle + pages.free, family == 2 ? 10 : 5);
      for (Client& client : clients) {
        if (!is_open(client) || (client.reads_seldom && step % 100 != 0)) continue;
        client.outcome.add(client.request->take_update());
        const TokenSpan own = client.request->text();
        if (own.back() < test::kSpoiltToken && own.size() > text.size() / 2)
          text.assign(own.begin(), own.end());
        client.is_cancelled = is_open(client) && rng.integer(0, 400) == 0;
        if (client.is_cancelled)
          step % 2 == 0 ? scheduler.cancel(*client.request) : client.request->cancel();
      }
    }
    scheduler.step({});
    EXPECT_EQ(stepper->pool().census().held, 0);

    for (const Client& client : clients) {
      Outcome wanted = alone(client.spec, family, precision);
      if (client.is_cancelled) {
        wanted.tokens.resize(client.outcome.tokens.size());
        wanted.logprobs.resize(client.outcome.logprobs.size());
        wanted.finish.reset();
      }
      ASSERT_EQ(client.outcome.tokens, wanted.tokens);
      ASSERT_EQ(client.outcome.logprobs, wanted.logprobs);
      ASSERT_EQ(client.outcome.finish, wanted.finish);
      if (wanted.finish) ++finishes[*wanted.finish];
      all.reused_tokens += client.request->usage.reused_tokens;
      all.recomputed_tokens += client.request->usage.recomputed_tokens;
      all.accepted_tokens += client.request->usage.accepted_tokens;
    }
  }
  // So the seeds have reached each path.
  EXPECT_EQ(finishes.size(), 3);
  EXPECT_GT(std::min({all.reused_tokens, all.recomputed_tokens, all.accepted_tokens}), 0);
}

TEST(RequestScheduler, ALongPromptHoldsUpNeitherAReplyNorAShortPrompt) {
  const auto stepper = tiny_stepper(0, 0, DType::kF32);
  Scheduler scheduler(*stepper, 32);
  const GenerateOptions options{.logit_bias = {{test::kSpoiltToken, -INFINITY}}};
  const auto replying = scheduler.add({{1}, options});
  scheduler.step({});
  const auto long_prompt = scheduler.add({Tokens(1000, 2), options});
  const auto short_prompt = scheduler.add({Tokens(40, 3), options});
  for (int step = 0; step < 3; ++step) scheduler.step({});
  EXPECT_EQ(replying->unread_tokens(), 4);
  EXPECT_EQ(short_prompt->unread_tokens(), 1);
  EXPECT_EQ(long_prompt->most_computed, 3 * 31 - 40);
}

TEST(PassCosts, FollowADriftingMachineThroughOutliers) {
  const auto ratio = [](std::int64_t rows) { return std::max(1.0, static_cast<double>(rows) / 8); };
  PassCosts costs;
  Rng rng(0);
  for (int pass = 0; pass <= 1000; ++pass) {
    const std::int64_t rows = rng.integer(1, 16);
    costs.note(rows, (1 + pass / 1000.0) * ratio(rows) * (pass % 97 == 50 ? 20 : 1));
  }
  for (const int rows : {1, 5, 12, 16}) EXPECT_NEAR(costs.seconds(rows) / ratio(rows), 2, 0.2);
}

TEST(TextIndex, ContinuesTheLongestMatchAndThenTheLatest) {
  TextIndex index;
  for (const int token : {1, 2, 3, 4, 5, 9, 2, 3, 4, 6, 7, -1, 8}) index.append(token);
  const auto next_of = [&](const Tokens& text) {
    const auto [token, matched, is_contested] = index.continuation_of(text);
    return std::tuple(token, matched, is_contested);
  };
  EXPECT_EQ(next_of({1, 2, 3, 4}), std::tuple(5, 4, false));
  EXPECT_EQ(next_of({0, 3, 4}), std::tuple(6, 2, true));
  EXPECT_EQ(index.continuation_of(Tokens{6, 7}).matched, 0);
}

}  // namespace
}  // namespace tw::generate
