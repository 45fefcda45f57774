#include "tiled/forecast.h"

#include <gtest/gtest.h>

namespace tw::tiled {
namespace {

TEST(Forecast, OfAForkAndAJoin) {
  // One task, then four, then a step that only joins them, then one more task.
  const Schedule order{
      {{0, {}}, {1, {0}}, {2, {0}}, {3, {0}}, {4, {0}}, {{}, {1, 2, 3, 4}}, {5, {5}}}};
  const std::vector<double> seconds{1, 10, 10, 10, 10, 2};
  EXPECT_EQ(longest_chain(order, {seconds, 0}), 13);
  EXPECT_EQ(time_on(1, order, {seconds, 0}), 43);
  EXPECT_EQ(time_on(3, order, {seconds, 0}), 23);
  EXPECT_EQ(time_on(64, order, {seconds, 0}), 13);
  EXPECT_GE(longest_chain(order, {seconds, 0.5}), 14);
  EXPECT_EQ(time_on(64, order, {seconds, 0.5}), longest_chain(order, {seconds, 0.5}));
}

}  // namespace
}  // namespace tw::tiled
