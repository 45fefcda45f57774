#include "targets/cpu/kernels/cells.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/cpu/kernels/cells.cpp"
#include <hwy/foreach_target.h>

#include "kernels/functions-inl.h"
#include "kernels/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {
namespace {

/// One vector of hidden values.
struct CellLanes {
  const CellStep& step;
  std::int64_t first;
  FirstLanes lanes;

  HWY_INLINE V of(const float* values, int gate) const {
    return lanes.load(values + gate * step.hidden + first);
  }
  HWY_INLINE void put(V x, int part) const {
    lanes.store(x, step.state + part * step.hidden + first);
  }
  HWY_INLINE V activated(int which, V x) const {
    const Extent floats{DType::kF32, 0, 0};
    if (step.activations[which] == Function::kSigmoid) return sigmoid(x);
    if (step.activations[which] == Function::kTanh)
      return compute(Function::kTanh, x, x, x, floats, false);
    return maximum(splat(0), x);
  }
  HWY_INLINE V gate(int index, int activation = 0) const {
    return activated(activation, hn::Add(of(step.x, index), of(step.sums, index)));
  }
};

template <class Work>
HWY_INLINE void for_each_vector(const CellStep& step, const Work& work) {
  for (std::int64_t first = 0; first < step.hidden; first += kLanes)
    work(CellLanes{step, first, FirstLanes(step.hidden - first)});
}

}  // namespace

void simple_step(const CellStep& step) {
  for_each_vector(step, [](const CellLanes& at) HWY_ATTR { at.put(at.gate(0), 0); });
}

void lstm_step(const CellStep& step) {
  for_each_vector(step, [&](const CellLanes& at) HWY_ATTR {
    const V cell =
        hn::MulAdd(at.gate(2), at.of(step.old_state, 1), hn::Mul(at.gate(0), at.gate(3, 1)));
    at.put(hn::Mul(at.gate(1), at.activated(2, cell)), 0);
    at.put(cell, 1);
  });
}

void gru_step(const CellStep& step, bool resets_sums) {
  for_each_vector(step, [&](const CellLanes& at) HWY_ATTR {
    const V update = at.gate(0);
    const V kept = resets_sums ? hn::Mul(at.gate(1), at.of(step.sums, 2)) : at.of(step.sums, 2);
    const V fresh = at.activated(1, hn::Add(at.of(step.x, 2), kept));
    at.put(hn::MulAdd(hn::Sub(splat(1), update), fresh, hn::Mul(update, at.of(step.old_state, 0))),
           0);
  });
}

void gru_reset(const CellStep& step) {
  for_each_vector(step, [&](const CellLanes& at)
                            HWY_ATTR { at.put(hn::Mul(at.gate(1), at.of(step.old_state, 0)), 0); });
}

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tw::kernels {

HWY_EXPORT(simple_step);
HWY_EXPORT(lstm_step);
HWY_EXPORT(gru_step);
HWY_EXPORT(gru_reset);

void finish_simple_step(const CellStep& step) { HWY_DYNAMIC_DISPATCH(simple_step)(step); }
void finish_lstm_step(const CellStep& step) { HWY_DYNAMIC_DISPATCH(lstm_step)(step); }
void finish_gru_step(const CellStep& step, bool resets_sums) {
  HWY_DYNAMIC_DISPATCH(gru_step)(step, resets_sums);
}
void reset_gru_state(const CellStep& step) { HWY_DYNAMIC_DISPATCH(gru_reset)(step); }

}  // namespace tw::kernels
#endif
