#include "runtime/cpu/contention.h"

#include <gtest/gtest.h>

namespace tw::runtime {
namespace {

constexpr Nanoseconds kWindow = tuning::kContentionWindow;

TEST(ContentionGauge, RestsOnlyIfItLostItsCoreAndAThreadStalled) {
  const auto rests = [](Nanoseconds processor_time, std::uint64_t sleeps, Nanoseconds asleep) {
    ContentionGauge gauge({0, 0, 0});
    gauge.note_sleep(asleep, false);
    gauge.judge({kWindow + asleep, processor_time, sleeps});
    return gauge.should_rest(kWindow + asleep);
  };
  EXPECT_TRUE(rests(kWindow / 2, 1, 0));
  EXPECT_FALSE(rests(kWindow / 2, 0, 0));
  EXPECT_FALSE(rests(kWindow, 1, 0));
  EXPECT_FALSE(rests(kWindow, 1, 10 * kWindow));
}

TEST(ContentionGauge, TakingTurnsOnOneCoreCountsButOneLongSleepDoesNot) {
  const auto rests = [](int sleeps, Nanoseconds each, Nanoseconds awake) {
    ContentionGauge gauge({0, 0, 0});
    for (int i = 0; i < sleeps; ++i) gauge.note_sleep(each, true);
    gauge.judge({sleeps * each + awake, awake, 1});
    return gauge.should_rest(sleeps * each + awake);
  };
  EXPECT_TRUE(rests(20, kWindow / 40, kWindow / 2));
  EXPECT_FALSE(rests(1, 100 * kWindow, kWindow));
}

TEST(ContentionGauge, RestsGrowUpToALimit) {
  ContentionGauge gauge({0, 0, 0});
  constexpr int kWindows = 40;
  for (int i = 1; i <= kWindows; ++i) gauge.judge({i * kWindow, 0, static_cast<std::uint64_t>(i)});
  EXPECT_TRUE(gauge.should_rest(kWindows * kWindow + tuning::kLongestRest - 1));
  EXPECT_FALSE(gauge.should_rest(kWindows * kWindow + tuning::kLongestRest));
}

}  // namespace
}  // namespace tw::runtime
