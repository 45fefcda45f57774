// What follows the sums of a product, while they are still in the cache.

#include <algorithm>

#include "support/arithmetic.h"
#include "targets/cpu/kernels/product_parts.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/cpu/kernels/epilogue.cpp"
#include <hwy/foreach_target.h>

#include "targets/cpu/kernels/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {
namespace {

/// x Phi(x) is max(x, 0) - |x| Phi(-|x|), and the logarithm of that tail is nearly a parabola.
/// The series is a minimax fit, and leaves an error of 1.2e-7 in the result.
HWY_INLINE V gelu_erf(V x) {
  const V distance = hn::Min(hn::Abs(x), splat(6));
  V series = splat(1.91759274e-5F);
#pragma GCC unroll 8
  for (const float c : {-0.000499413692F, 0.00548719911F, -0.0368415485F, -0.318133641F,
                        -0.79790716F, -0.693146731F})
    series = hn::MulAdd(series, distance, splat(c));
  const V tail = hn::IfThenElseZero(hn::Lt(distance, splat(6)), exp_in_range(series));
  // A product and not a choice, so that -inf gives NaN as the formula does.
  return hn::NegMulAdd(distance, tail,
                       hn::Mul(x, hn::IfThenZeroElse(hn::Lt(x, splat(0)), splat(1))));
}

HWY_INLINE V times_sigmoid(V x, V gate) {
  const V tail = exp_of_negative(hn::Neg(hn::Abs(gate)));
  return hn::Div(hn::IfThenElse(hn::Lt(gate, splat(0)), hn::Mul(x, tail), x),
                 hn::Add(tail, splat(1)));
}

template <Activation kActivation>
HWY_INLINE V activated(V x, V parameter) {
  using enum Activation;
  if constexpr (kActivation == kRelu) return hn::IfThenZeroElse(hn::Lt(x, splat(0)), x);
  if constexpr (kActivation == kClip)
    return hn::IfThenElse(hn::Gt(x, parameter), parameter, activated<kRelu>(x, parameter));
  if constexpr (kActivation == kLeakyRelu)
    return hn::IfThenElse(hn::Lt(x, splat(0)), hn::Mul(x, parameter), x);
  if constexpr (kActivation == kHardSwish) return hard_swish(x);
  if constexpr (kActivation == kGeluErf) return gelu_erf(x);
  if constexpr (kActivation == kGeluQuick) return times_sigmoid(x, hn::Mul(x, splat(1.702F)));
  if constexpr (kActivation == kSilu) return times_sigmoid(x, x);
  if constexpr (kActivation == kGeluTanh) {  // (1 + tanh u) / 2 is sigmoid(2 u).
    const V factor = hn::MulAdd(hn::Mul(x, x), splat(0.0713548163F), splat(1.5957691216F));
    return times_sigmoid(x, hn::Mul(x, factor));
  }
  return x;
}

/// One row of the gain, the two addends, the gate and the residual. Any may be null.
using Operands = std::array<const float*, 5>;

template <Activation kActivation>
HWY_INLINE void finish_vectors(std::int64_t count, float* HWY_RESTRICT sums, const Operands& rows,
                               V parameter) {
  const auto start = [&](std::int64_t i) HWY_ATTR {
    V x = load(sums + i);
    if (rows[0] != nullptr) x = hn::Mul(x, load(rows[0] + i));
    if (rows[1] != nullptr) x = hn::Add(x, load(rows[1] + i));
    if (rows[2] != nullptr) x = hn::Add(x, load(rows[2] + i));
    return x;
  };
  const auto finish = [&](std::int64_t i, V x) HWY_ATTR {
    if (rows[3] != nullptr) x = hn::Mul(x, load(rows[3] + i));
    store(rows[4] != nullptr ? hn::Add(x, load(rows[4] + i)) : x, sums + i);
  };
  std::int64_t i = 0;
  // Several chains at once, since each is longer than the processor looks ahead.
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    const V a = activated<kActivation>(start(i), parameter);
    const V b = activated<kActivation>(start(i + kLanes), parameter);
    const V c = activated<kActivation>(start(i + 2 * kLanes), parameter);
    const V d = activated<kActivation>(start(i + 3 * kLanes), parameter);
    finish(i, a);
    finish(i + kLanes, b);
    finish(i + 2 * kLanes, c);
    finish(i + 3 * kLanes, d);
  }
  for (; i < count; i += kLanes) finish(i, activated<kActivation>(start(i), parameter));
}

template <Activation kActivation>
void finish_with(const Linear& p) {
  const std::array operands{p.gain, p.addends[0], p.addends[1], p.gate, p.residual};
  if (kActivation == Activation::kNone && std::ranges::none_of(operands, &Matrix::data)) return;
  const std::int64_t whole = round_down(p.columns, kLanes);
  const std::int64_t rest = p.columns - whole;
  for (std::int64_t row = 0; row < p.rows; ++row) {
    float* const sums = p.out.from(row, 0).data;
    Operands rows;
    for (std::size_t i = 0; i < rows.size(); ++i)
      rows[i] = operands[i].data != nullptr ? operands[i].from(row, 0).data : nullptr;
    // What is left over goes through a vector of its own, which overlaps the others if it can.
    std::array<std::array<float, kLanes>, rows.size() + 1> last;
    float* const ends = last.back().data();
    if (rest > 0) {
      Operands last_rows{};
      const auto end_of = [&](const float* from, std::size_t i) HWY_ATTR {
        if (whole > 0) return from + (p.columns - kLanes);
        last[i].fill(0);
        std::copy_n(from, rest, last[i].end() - rest);
        return std::as_const(last[i]).data();
      };
      for (std::size_t i = 0; i < rows.size(); ++i)
        last_rows[i] = rows[i] != nullptr ? end_of(rows[i], i) : nullptr;
      store(load(end_of(sums, rows.size())), ends);
      finish_vectors<kActivation>(kLanes, ends, last_rows, splat(p.parameter));
    }
    finish_vectors<kActivation>(whole, sums, rows, splat(p.parameter));
    if (rest > 0 && whole > 0) store(load(ends), sums + (p.columns - kLanes));
    if (whole == 0) std::copy_n(ends + (kLanes - rest), rest, sums);
  }
}

}  // namespace

void finish_rows(const Linear& p) {
  using enum Activation;
  constexpr std::array kFinishers{
      finish_with<kNone>,      finish_with<kRelu>,      finish_with<kGeluErf>,
      finish_with<kGeluTanh>,  finish_with<kGeluQuick>, finish_with<kSilu>,
      finish_with<kHardSwish>, finish_with<kClip>,      finish_with<kLeakyRelu>};
  kFinishers[static_cast<int>(p.activation)](p);
}

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tw::kernels {

HWY_EXPORT(finish_rows);

void apply_epilogue(const Linear& product) { HWY_DYNAMIC_DISPATCH(finish_rows)(product); }

}  // namespace tw::kernels
#endif
