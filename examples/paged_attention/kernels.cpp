#include "paged_attention/kernels.h"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "paged_attention/kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace paged_attention::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
constexpr hn::CappedTag<float, 16> kD;
static_assert(kHeadSize % 16 == 0 && kHeads % 4 == 0);

HWY_INLINE const float* token_in(Cache cache, Pages pages, std::size_t token) {
  return &cache[(pages[token / kPageTokens] * kPageTokens + token % kPageTokens) * kHeadSize];
}

// The products take four heads at a time, so that each load from the cache is used four times.

void qk(ConstMatrix queries, Cache keys, Pages pages, Matrix scores) {
  const float scale = 1 / std::sqrt(float{kHeadSize});
  for (std::size_t token = 0; token < scores.columns; ++token) {
    const float* key = token_in(keys, pages, token);
    for (std::size_t head = 0; head < kHeads; head += 4) {
      auto a = hn::Zero(kD), b = a, c = a, d = a;
      for (std::size_t i = 0; i < kHeadSize; i += hn::Lanes(kD)) {
        const auto k = hn::LoadU(kD, key + i);
        a = hn::MulAdd(k, hn::LoadU(kD, &queries(head, i)), a);
        b = hn::MulAdd(k, hn::LoadU(kD, &queries(head + 1, i)), b);
        c = hn::MulAdd(k, hn::LoadU(kD, &queries(head + 2, i)), c);
        d = hn::MulAdd(k, hn::LoadU(kD, &queries(head + 3, i)), d);
      }
      scores(head, token) = scale * hn::GetLane(hn::SumOfLanes(kD, a));
      scores(head + 1, token) = scale * hn::GetLane(hn::SumOfLanes(kD, b));
      scores(head + 2, token) = scale * hn::GetLane(hn::SumOfLanes(kD, c));
      scores(head + 3, token) = scale * hn::GetLane(hn::SumOfLanes(kD, d));
    }
  }
}

void softmax(Matrix scores, std::span<Moments> moments) {
  const std::size_t whole = scores.columns - scores.columns % hn::Lanes(kD);
  for (std::size_t head = 0; head < kHeads; ++head) {
    float* row = &scores(head, 0);
    auto tops = hn::Set(kD, row[0]);
    for (std::size_t i = 0; i < whole; i += hn::Lanes(kD))
      tops = hn::Max(tops, hn::LoadU(kD, row + i));
    float largest = hn::GetLane(hn::MaxOfLanes(kD, tops));
    for (std::size_t i = whole; i < scores.columns; ++i) largest = std::max(largest, row[i]);

    auto sums = hn::Zero(kD);
    for (std::size_t i = 0; i < whole; i += hn::Lanes(kD)) {
      const auto weights = hn::Exp(kD, hn::Sub(hn::LoadU(kD, row + i), hn::Set(kD, largest)));
      hn::StoreU(weights, kD, row + i);
      sums = hn::Add(sums, weights);
    }
    float sum = hn::GetLane(hn::SumOfLanes(kD, sums));
    for (std::size_t i = whole; i < scores.columns; ++i) sum += row[i] = std::exp(row[i] - largest);
    moments[head] = {largest, sum};
  }
}

void pv(ConstMatrix weights, Cache values, Pages pages, Matrix partial) {
  for (std::size_t head = 0; head < kHeads; head += 4) {
    for (std::size_t i = 0; i < kHeadSize; i += hn::Lanes(kD)) {
      auto a = hn::Zero(kD), b = a, c = a, d = a;
      for (std::size_t token = 0; token < weights.columns; ++token) {
        const auto v = hn::LoadU(kD, token_in(values, pages, token) + i);
        a = hn::MulAdd(v, hn::Set(kD, weights(head, token)), a);
        b = hn::MulAdd(v, hn::Set(kD, weights(head + 1, token)), b);
        c = hn::MulAdd(v, hn::Set(kD, weights(head + 2, token)), c);
        d = hn::MulAdd(v, hn::Set(kD, weights(head + 3, token)), d);
      }
      hn::StoreU(a, kD, &partial(head, i));
      hn::StoreU(b, kD, &partial(head + 1, i));
      hn::StoreU(c, kD, &partial(head + 2, i));
      hn::StoreU(d, kD, &partial(head + 3, i));
    }
  }
}

void update(ConstMatrix partial, std::span<const Moments> moments, std::span<Moments> so_far,
            Matrix output, bool first) {
  for (std::size_t head = 0; head < kHeads; ++head) {
    const Moments group = moments[head];
    const Moments before = first ? Moments{group.largest, 0} : so_far[head];
    const float largest = std::max(before.largest, group.largest);
    const float kept = before.sum * std::exp(before.largest - largest);
    const float added = std::exp(group.largest - largest);
    const float sum = kept + added * group.sum;
    for (std::size_t i = 0; i < kHeadSize; i += hn::Lanes(kD)) {
      const auto old = first ? hn::Zero(kD) : hn::LoadU(kD, &output(head, i));
      const auto fresh = hn::Mul(hn::LoadU(kD, &partial(head, i)), hn::Set(kD, added / sum));
      hn::StoreU(hn::MulAdd(old, hn::Set(kD, kept / sum), fresh), kD, &output(head, i));
    }
    so_far[head] = {largest, sum};
  }
}

}  // namespace paged_attention::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace paged_attention {

HWY_EXPORT(qk);
HWY_EXPORT(softmax);
HWY_EXPORT(pv);
HWY_EXPORT(update);

void qk(ConstMatrix queries, Cache keys, Pages pages, Matrix scores) {
  HWY_DYNAMIC_DISPATCH(qk)(queries, keys, pages, scores);
}
void softmax(Matrix scores, std::span<Moments> moments) {
  HWY_DYNAMIC_DISPATCH(softmax)(scores, moments);
}
void pv(ConstMatrix weights, Cache values, Pages pages, Matrix partial) {
  HWY_DYNAMIC_DISPATCH(pv)(weights, values, pages, partial);
}
void update(ConstMatrix partial, std::span<const Moments> moments, std::span<Moments> so_far,
            Matrix output, bool first) {
  HWY_DYNAMIC_DISPATCH(update)(partial, moments, so_far, output, first);
}

}  // namespace paged_attention
#endif
