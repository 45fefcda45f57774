#include "targets/cpu/kernels/carried.h"

#include <hwy/cache_control.h>

#include "support/pages.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/cpu/kernels/carried.cpp"
#include <hwy/foreach_target.h>

#include "kernels/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {
namespace {

/// A band of a state has three registers for each of its vectors, and stays in L1 between rows.
constexpr int kBandVectors = 4;
/// A state that only decays would pass through subnormal numbers, which are slow.
constexpr float kLeastDecay = 1e-20F;

enum class StatePass : std::uint8_t {
  kPlain,
  kRecalls,  // It also multiplies the new state by the next key.
  kStreams,  // Only a later step reads the new state, so it goes to memory without being fetched.
};

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array drops the target attribute of its vectors.

/// The columns of a state do not affect one another. So a band of them, which lies together as
/// [key_size][width], goes through all rows by itself. Only one of a single vector may be narrower.
template <int kVectors>
class Band {
 public:
  Band(const LinearHead& head, std::int64_t column)
      : head_(head),
        column_(column),
        width_(std::min(kVectors * kLanes, head.value_size - column)),
        lanes_(width_) {}

  HWY_INLINE void run(const CarriedState& state) {
    thread_local AlignedFloats scratch;
    const std::int64_t start = column_ * head_.key_size;
    float* const own = scratch.at_least(head_.key_size * width_);
    if (state.before == nullptr) std::fill_n(own, head_.key_size * width_, 0.0F);
    const float* from = state.before != nullptr ? state.before + start : own;
    const std::int64_t rows = std::ssize(state.after);
    V recalled[kVectors];  // The next key times the state.
    for (V& sum : recalled) sum = splat(0);
    if (head_.rate.data != nullptr) recall(from, recalled);
    for (std::int64_t row = 0; row < rows; ++row) {
      float* const to = state.after[row] != nullptr ? state.after[row] + start : own;
      const bool is_last = row + 1 == rows;
      const bool is_aligned = reinterpret_cast<std::uintptr_t>(to) % (kLanes * sizeof(float)) == 0;
      if (!is_last && head_.rate.data != nullptr) {
        update<StatePass::kRecalls>(row, from, to, recalled);
      } else if (is_last && kVectors > 1 && to != own && is_aligned) {
        update<StatePass::kStreams>(row, from, to, recalled);
      } else {
        update<StatePass::kPlain>(row, from, to, recalled);
      }
      from = to;
    }
  }

 private:
  HWY_INLINE V get(const float* at, int i) const {
    return kVectors == 1 ? lanes_.load(at) : load(at + i * kLanes);
  }
  HWY_INLINE void put(V x, float* at, int i) const {
    kVectors == 1 ? lanes_.store(x, at) : store(x, at + i * kLanes);
  }

  HWY_INLINE void recall(const float* from, V* recalled) const {
    const float* key = head_.key.data;
    for (std::int64_t k = 0; k < head_.key_size; ++k, from += width_) {
#pragma GCC unroll 4
      for (int i = 0; i < kVectors; ++i)
        recalled[i] = hn::MulAdd(splat(key[k]), get(from, i), recalled[i]);
    }
  }

  /// One pass decays the state, adds to it, and multiplies it by the query.
  template <StatePass kPass>
  HWY_INLINE void update(std::int64_t row, const float* from, float* to, V* recalled) const {
    constexpr bool kRecalls = kPass == StatePass::kRecalls;
    const float given = *head_.decay.from(row, 0).data;
    const V decay = splat(given < kLeastDecay ? 0 : given);
    V added[kVectors];
    V results[kVectors];
#pragma GCC unroll 4
    for (int i = 0; i < kVectors; ++i) {
      added[i] = get(head_.value.from(row, column_).data, i);
      if (head_.rate.data != nullptr) {
        added[i] = hn::Mul(hn::NegMulAdd(decay, recalled[i], added[i]),
                           splat(*head_.rate.from(row, 0).data));
      }
      results[i] = recalled[i] = splat(0);
    }
    const float* query = head_.query.from(row, 0).data;
    const float* key = head_.key.from(row, 0).data;
    const float* next_key = head_.key.from(kRecalls ? row + 1 : row, 0).data;
    const std::int64_t depth = head_.key_size;
    const std::int64_t width = kVectors == 1 ? width_ : kVectors * kLanes;
    for (std::int64_t k = 0; k < depth; ++k, from += width, to += width) {
      const V of_key = splat(key[k]);
      const V of_query = splat(query[k]);
      const V of_next_key = splat(next_key[k]);
#pragma GCC unroll 4
      for (int i = 0; i < kVectors; ++i) {
        const V kept = hn::MulAdd(of_key, added[i], hn::Mul(decay, get(from, i)));
        if (kPass == StatePass::kStreams) {
          __builtin_prefetch(from + depth * width + i * kLanes, 0, 2);  // The next band.
          hn::Stream(kept, kD, to + i * kLanes);
        } else {
          put(kept, to, i);
        }
        results[i] = hn::MulAdd(of_query, kept, results[i]);
        if (kRecalls) recalled[i] = hn::MulAdd(of_next_key, kept, recalled[i]);
      }
    }
#pragma GCC unroll 4
    for (int i = 0; i < kVectors; ++i) put(results[i], head_.out.from(row, column_).data, i);
  }

  const LinearHead& head_;
  std::int64_t column_;
  std::int64_t width_;
  FirstLanes lanes_;
};

// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace

void attend_in_bands(const LinearHead& head, const CarriedState& state) {
  std::int64_t column = 0;
  for (; column + kBandVectors * kLanes <= head.value_size; column += kBandVectors * kLanes)
    Band<kBandVectors>(head, column).run(state);
  for (; column < head.value_size; column += kLanes) Band<1>(head, column).run(state);
  hwy::FlushStream();  // So that the task's end publishes those stores too.
}

void convolve_rows(const ShortConvolution& conv, const CarriedState& state) {
  const std::int64_t kept = conv.count - 1;
  thread_local std::vector<float> zeros;
  zeros.resize(std::max<std::size_t>(zeros.size(), conv.channels));
  // The state's rows, and then the new ones.
  thread_local std::vector<const float*> rows;
  rows.clear();
  for (std::int64_t i = 0; i < kept; ++i)
    rows.push_back(state.before != nullptr ? state.before + i * conv.pitch : zeros.data());
  for (std::int64_t row = 0; row < std::ssize(state.after); ++row) {
    rows.push_back(conv.x.from(row, 0).data);
    const float* const* window = &rows[row];
    for (std::int64_t channel = 0; channel < conv.channels; channel += kLanes) {
      const FirstLanes lanes(conv.channels - channel);
      V sum = splat(0);
      for (std::int64_t tap = 0; tap < conv.count; ++tap) {
        sum = hn::MulAdd(lanes.load(window[tap] + channel),
                         lanes.load(conv.taps.from(tap, channel).data), sum);
      }
      lanes.store(sum, conv.out.from(row, channel).data);
    }
    for (std::int64_t i = 0; i < kept && state.after[row] != nullptr; ++i)
      std::copy_n(window[i + 1], conv.channels, state.after[row] + i * conv.pitch);
  }
}

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tw::kernels {

HWY_EXPORT(attend_in_bands);
HWY_EXPORT(convolve_rows);

void attend_linearly(const LinearHead& head, const CarriedState& state) {
  HWY_DYNAMIC_DISPATCH(attend_in_bands)(head, state);
}

void convolve_causally(const ShortConvolution& conv, const CarriedState& state) {
  HWY_DYNAMIC_DISPATCH(convolve_rows)(conv, state);
}

}  // namespace tw::kernels
#endif
