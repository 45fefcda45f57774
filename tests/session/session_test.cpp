// What only C++ can ask of a session. tests/python compares its results with ONNX Runtime's.

#include <gmock/gmock.h>
#include <omp.h>
#include <tilewright/session.h>

#include <array>
#include <cmath>
#include <future>
#include <numeric>

namespace tw {
namespace {

using testing::HasSubstr;

std::string message_of(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    return error.what();
  }
  return "nothing was thrown";
}

constexpr int kTokens = 12;
constexpr int kWidth = 24;
constexpr std::array<std::int64_t, kTokens> kIds{0, 1, 2, 3, 4, 0, 1, 2, 3, 4, 0, 1};

/// See tests/python/test_stored_packages.py.
Session stored_package(const SessionOptions& options = {}) {
  return Session(TILEWRIGHT_TEST_FILES "/version1.twp", options);
}

std::vector<InputView> stored_inputs() { return {{"ids", kIds, {kTokens}}}; }

/// That model, by hand: an embedding, then three times x + softmax(x W).
std::vector<float> stored_result() {
  std::vector<float> result;
  for (const std::int64_t id : kIds) {
    std::array<double, kWidth> x{};
    for (int i = 0; i < kWidth; ++i) x[i] = std::sin(id * kWidth + i);
    for (int layer = 1; layer <= 3; ++layer) {
      std::array<double, kWidth> powers{};
      for (int j = 0; j < kWidth; ++j) {
        for (int i = 0; i < kWidth; ++i) powers[j] += x[i] * std::sin(i * kWidth + j + layer);
        powers[j] = std::exp(powers[j]);
      }
      const double sum = std::accumulate(powers.begin(), powers.end(), 0.0);
      for (int j = 0; j < kWidth; ++j) x[j] += powers[j] / sum;
    }
    result.insert(result.end(), x.begin(), x.end());
  }
  return result;
}

void expect_stored_result(const std::vector<OutputArray>& outputs) {
  ASSERT_EQ(outputs.size(), 1);
  EXPECT_THAT(outputs[0].shape, testing::ElementsAre(kTokens, kWidth));
  const std::span values = outputs[0].values<float>();
  EXPECT_THAT(std::vector(values.begin(), values.end()),
              testing::Pointwise(testing::FloatNear(1e-4), stored_result()));
}

TEST(Session, OutputsOutliveItAndKnowTheirType) {
  const std::vector<OutputArray> outputs = stored_package().run(stored_inputs());
  expect_stored_result(outputs);
  EXPECT_THAT(message_of([&] { outputs[0].values<std::int32_t>(); }), HasSubstr("another type"));
}

TEST(Session, RefusesViewsThatContradictThemselves) {
  Session session = stored_package();
  const auto refusal = [&](const std::vector<InputView>& inputs) {
    return message_of([&] { session.run(inputs); });
  };
  EXPECT_THAT(refusal({{"ids", std::span(kIds).first(11), {kTokens}}}),
              HasSubstr("input 'ids': int64[12] needs 96 bytes of data, but has 88"));
  EXPECT_THAT(refusal({{"ids", kIds, {-kTokens}}}), HasSubstr("negative"));
  EXPECT_THAT(refusal({{"ids", DType::kF8, std::as_bytes(std::span(kIds)), {96}}}),
              HasSubstr("element type"));
  EXPECT_THAT(refusal({stored_inputs()[0], stored_inputs()[0]}), HasSubstr("given twice"));
  expect_stored_result(session.run(stored_inputs()));
}

// A run that stops inside a Repeat leaves rows patched for another layer.
TEST(Session, IsSoundAfterAStopAtAnyStep) {
  Session session = stored_package({.threads = 1});
  int steps = 0;
  session.run(stored_inputs(), [&] { return ++steps < 0; });
  const std::int64_t cycles = session.cycles();
  ASSERT_GT(steps, 10);
  for (int stop = 1; stop <= steps; ++stop) {
    int asked = 0;
    EXPECT_THROW(session.run(stored_inputs(), [&] { return ++asked == stop; }), Cancelled);
    EXPECT_EQ(asked, stop);
    EXPECT_THAT(message_of([&] { session.cycles(); }), HasSubstr("no run to describe"));
    expect_stored_result(session.run(stored_inputs()));
    EXPECT_EQ(session.cycles(), cycles);
  }
}

TEST(Session, PassesOnWhatTheCallbackThrows) {
  Session session = stored_package();
  EXPECT_THROW(session.run(stored_inputs(), []() -> bool { throw std::range_error("mine"); }),
               std::range_error);
  EXPECT_THAT(message_of([&] { session.run(stored_inputs(), [&] { return session.cycles(); }); }),
              HasSubstr("within its own run"));
}

TEST(Session, ACallThatWaitsForItsTurnCanStop) {
  Session session = stored_package();
  std::future<void> second;
  const auto hold_the_turn = [&] {
    if (second.valid()) return false;
    second = std::async([&] { session.run(stored_inputs(), [] { return true; }); });
    second.wait();
    return false;
  };
  expect_stored_result(session.run(stored_inputs(), hold_the_turn));
  EXPECT_THROW(second.get(), Cancelled);
  EXPECT_GT(session.cycles(), 0);
}

TEST(Session, LeavesTheCallersThreadCountAlone) {
  const int before = omp_get_max_threads();
  Session session = stored_package({.threads = before + 3});
  int during = 0;
  session.run(stored_inputs(), [&] {
    during = omp_get_max_threads();
    return false;
  });
  EXPECT_EQ(during, before + 3);
  EXPECT_EQ(omp_get_max_threads(), before);
}

}  // namespace
}  // namespace tw
