#include "targets/cpu/kernels/carried.h"

#include "kernels/instruction_sets.h"
#include "support/pages.h"

namespace tw::kernels {
namespace {

using Values = std::vector<float>;

class CarriedKernels : public test::OnEachInstructionSet {
 protected:
  static constexpr std::int64_t kRows = 9;

  Values drawn(std::int64_t width) {
    Values values(kRows * width);
    rng_.fill_normal(values, 0.4F);
    return values;
  }

  /// `run(first row, state, out)` computes some rows. They must be the same, bit for bit, in one
  /// call and in several that go on from a state which was kept in the middle of the one before.
  template <class Run>
  static void expect_rows(const Values& wanted, std::int64_t state_floats, const Run& run) {
    Values whole(wanted.size());
    run(0, {nullptr, std::vector<float*>(kRows)}, whole.data());
    EXPECT_THAT(whole, testing::Pointwise(testing::FloatNear(1e-5F), wanted));

    std::array states{AlignedFloats(state_floats), AlignedFloats(state_floats)};
    Values parts(wanted.size());
    run(0, {nullptr, std::vector<float*>{nullptr, states[0].data(), nullptr}}, parts.data());
    run(2, {states[0].data(), std::vector{states[1].data()}}, parts.data());
    run(3, {states[1].data(), std::vector<float*>(kRows - 3)}, parts.data());
    EXPECT_EQ(parts, whole);
  }
};
INSTANTIATE_TEST_SUITE_P(All, CarriedKernels, test::instruction_sets(),
                         test::name_of_instruction_set);

TEST_P(CarriedKernels, ConvolutionSumsTheLastRows) {
  constexpr std::int64_t kChannels = 37;
  constexpr std::int64_t kTaps = 4;
  const Values x = drawn(kChannels);
  const Values taps = drawn(kChannels);
  Values wanted(x.size());
  for (std::int64_t i = 0; i < std::ssize(x); ++i) {
    for (std::int64_t back = 0; back < kTaps && back * kChannels <= i; ++back)
      wanted[i] += x[i - back * kChannels] * taps[(kTaps - 1 - back) * kChannels + i % kChannels];
  }
  expect_rows(wanted, kTaps * kChannels,
              [&](std::int64_t row, const CarriedState& state, float* out) {
                convolve_causally({kChannels,
                                   kTaps,
                                   kChannels,
                                   {&x[row * kChannels], kChannels},
                                   {taps.data(), kChannels},
                                   {out + row * kChannels, kChannels}},
                                  state);
              });
}

TEST_P(CarriedKernels, LinearAttentionFollowsItsRule) {
  constexpr std::int64_t kKeys = 7;
  constexpr std::int64_t kValues = 83;  // A wide band, a narrow one, and a part of one.
  const Values query = drawn(kKeys);
  const Values key = drawn(kKeys);
  const Values value = drawn(kValues);
  const Values decay{0.5F, 1, 0.9F, 0.7F, 1e-30F, 0.8F, 0.99F, 0.6F, 0.9F};
  const Values rate = drawn(1);
  for (const bool has_rate : {false, true}) {
    Values wanted(value.size());
    for (std::int64_t column = 0; column < kValues; ++column) {
      std::array<double, kKeys> state{};
      for (std::int64_t row = 0; row < kRows; ++row) {
        double recalled = 0;
        for (int k = 0; k < kKeys; ++k) recalled += key[row * kKeys + k] * (state[k] *= decay[row]);
        const double given = value[row * kValues + column];
        for (int k = 0; k < kKeys; ++k) {
          state[k] += key[row * kKeys + k] * (has_rate ? rate[row] * (given - recalled) : given);
          wanted[row * kValues + column] += static_cast<float>(query[row * kKeys + k] * state[k]);
        }
      }
    }
    expect_rows(wanted, kKeys * kValues,
                [&](std::int64_t row, const CarriedState& state, float* out) {
                  const auto from = [&](const Values& all) {
                    return Matrix{all.data(), std::ssize(all) / kRows}.from(row, 0);
                  };
                  attend_linearly({kKeys,
                                   kValues,
                                   from(query),
                                   from(key),
                                   from(value),
                                   from(decay),
                                   has_rate ? from(rate) : Matrix{},
                                   {out + row * kValues, kValues}},
                                  state);
                });
  }
}

}  // namespace
}  // namespace tw::kernels
