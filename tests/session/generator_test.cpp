#include <gtest/gtest.h>
#include <tilewright/generator.h>

namespace {

TEST(Generator, StreamsItsTokensAndOutlivesAStop) {
  tw::Generator generator("builtin:smollm2-135m", {.threads = 2});
  std::vector<tw::Tokens> streamed(2);
  const auto note = [&](std::size_t prompt, std::int64_t token) {
    streamed[prompt].push_back(token);
  };
  const tw::Generation first =
      generator.generate({{1, 2, 3}, {4}}, {.max_new_tokens = 3, .on_token = note});
  EXPECT_EQ(first.tokens, streamed);
  EXPECT_EQ(streamed[1].size(), 3);

  int polls = 0;
  EXPECT_THROW(generator.generate({{1, 2, 3}}, {}, [&] { return ++polls > 3; }), tw::Cancelled);
  const auto throws = [](std::size_t /*prompt*/, std::int64_t /*token*/) {
    throw std::out_of_range("mine");
  };
  EXPECT_THROW(generator.generate({{1, 2, 3}}, {.on_token = throws}), std::out_of_range);
  EXPECT_THROW(generator.generate({{generator.vocabulary()}}), tw::Error);
  EXPECT_EQ(generator.generate({{1, 2, 3}}, {.max_new_tokens = 3}).tokens[0], first.tokens[0]);
}

TEST(Generator, AddedRequestsAndStreamsGetTheTokensOfGenerate) {
  auto generator = std::make_unique<tw::Generator>(
      "builtin:smollm2-135m", tw::GeneratorOptions{.precision = tw::WeightPrecision::kInt4});
  const tw::GenerateOptions options{.max_new_tokens = 4, .temperature = 1};
  const tw::Tokens wanted = generator->generate({{1, 2, 3}}, options).tokens[0];

  const tw::RequestId kept = generator->add({1, 2, 3}, options);
  generator->cancel(generator->add({4}));
  tw::Tokens stepped;
  while (generator->unfinished() > 0) {
    for (const tw::Update& update : generator->step()) {
      EXPECT_EQ(update.request, kept);
      stepped.insert(stepped.end(), update.tokens.begin(), update.tokens.end());
    }
  }
  EXPECT_EQ(stepped, wanted);

  tw::Stream stream = generator->stream({1, 2, 3}, options);
  generator.reset();
  while (!stream.next().finish) continue;
  EXPECT_EQ(stream.so_far().tokens[0], wanted);
  EXPECT_EQ(stream.so_far().reused_tokens, 2);
}

}  // namespace
