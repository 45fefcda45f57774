// A head's part of a page is panels that the product's inner loop reads in place:
//   keys [tokens / kPanelWidth][key size][kPanelWidth], values [size /
//   kPanelWidth][tokens][kPanelWidth]
// and then, if it is narrow, the scales of the keys and of the values. The queries of all heads
// that share it are the rows of one product, so each page is read once.

#include "targets/cpu/kernels/paged.h"

#include <algorithm>
#include <cmath>

#include "support/arithmetic.h"
#include "support/pages.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/cpu/kernels/paged.cpp"
#include <hwy/foreach_target.h>

#include "formats/mixing-inl.h"
#include "targets/cpu/kernels/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {
namespace {

constexpr std::int64_t kPanelWidth = 2 * kLanes;
/// More would push their scores out of the L2 cache.
constexpr std::int64_t kQueriesAtOnce = 24;
constexpr std::array<float, kPanelWidth> kZeros{};

template <class T>
struct CachePanel {
  static constexpr int kVectors = 2;
  static constexpr std::int64_t kStep = kPanelWidth;
  static constexpr std::int64_t strip_pitch = kLanes;
  const T* data;
  /// Meanwhile it fetches the panel that is read next, which may be in another page.
  const std::byte* ahead;

  HWY_INLINE void prefetch(const T* /*row*/) {
    constexpr std::int64_t kBytes = 2 * kStep * sizeof(T);
    for (std::int64_t byte = 0; byte < kBytes; byte += kLineBytes) __builtin_prefetch(ahead + byte);
    ahead += kBytes;
  }
};

template <class T>
struct PageParts {
  PageParts(const PagedHead& head, std::byte* page)
      : keys(reinterpret_cast<T*>(page + head.offset)),
        values(keys + head.key_size * kPageTokens),
        key_scales(reinterpret_cast<float*>(values +
                                            round_up(head.value_size, kPanelWidth) * kPageTokens)),
        value_scales(key_scales + kPageTokens) {}

  T* keys;
  T* values;
  float* key_scales;
  float* value_scales;
};

/// NaN if any value is.
HWY_INLINE float largest_magnitude(const float* from, std::int64_t count) {
  std::int32_t largest = 0;
  for (std::int64_t i = 0; i < count; ++i)
    largest = std::max(largest, std::bit_cast<std::int32_t>(std::fabs(from[i])));
  return std::bit_cast<float>(largest);
}

/// Returns the scale. One that is not finite spoils what reads it, as the vector itself would.
template <class T>
HWY_INLINE float round_to_integers(const float* from, std::int64_t count, T* to) {
  constexpr float kTop = std::numeric_limits<T>::max();
  const float limit = largest_magnitude(from, count);
  if (!(limit > 1e-30F && limit < kInfinity)) {
    std::fill_n(to, count, 0);
    return limit;
  }
  const float to_steps = kTop / limit;
  for (std::int64_t i = 0; i < count; ++i)
    to[i] = static_cast<T>(from[i] * to_steps + std::copysign(0.5F, from[i]));
  return limit / kTop;
}

template <class T>
void put_token(const PagedHead& head, const PageParts<T>& page, std::int64_t token, const T* key,
               const T* value) {
  T* lane = page.keys + round_down(token, kPanelWidth) * head.key_size + token % kPanelWidth;
  for (std::int64_t i = 0; i < head.key_size; ++i) lane[i * kPanelWidth] = key[i];
  for (std::int64_t first = 0; first < head.value_size; first += kPanelWidth) {
    T* row = page.values + first * kPageTokens + token * kPanelWidth;
    const std::int64_t count = std::min(kPanelWidth, head.value_size - first);
    std::fill(std::copy_n(value + first, count, row), row + kPanelWidth, T{});
  }
}

/// Keys have outliers, which would leave the other values few of 8 bits. So keys and queries are
/// both mixed, in the longest runs that fit. That multiplies their products by what this returns.
float mix_head(float* x, std::int64_t size) {
  constexpr int kShortRun = 16;
  const bool has_long_runs = size % kMixedRun == 0;
  if (size % kShortRun != 0) return 1;
  for (float* run = x; run < x + size; run += has_long_runs ? kMixedRun : kShortRun) {
    const auto vector_at = [=](int i) HWY_ATTR { return load(run + i); };
    has_long_runs ? mix_run(vector_at, run) : mix_run<kShortRun>(vector_at, run);
  }
  return has_long_runs ? kMixedRun : kShortRun;
}

template <class T>
void put_rounded(const PagedHead& head, std::byte* page, std::int64_t token, const float* key,
                 const float* value) {
  float gain = 1;
  if constexpr (sizeof(T) == 1) {
    thread_local std::vector<float> mixed;
    mixed.assign(key, key + head.key_size);
    gain = mix_head(mixed.data(), head.key_size);
    key = mixed.data();
  }
  thread_local std::vector<T> rounded;
  rounded.resize(head.key_size + head.value_size);
  const PageParts<T> parts(head, page);
  parts.key_scales[token] = round_to_integers(key, head.key_size, rounded.data()) / gain;
  parts.value_scales[token] = round_to_integers(value, head.value_size, &rounded[head.key_size]);
  put_token(head, parts, token, rounded.data(), &rounded[head.key_size]);
}

HWY_NOINLINE void merge(const float* parts, std::int64_t pitch, std::int64_t size, float sink,
                        float* out) {
  float largest = -kInfinity;
  for (std::int64_t part = 0; part < kKeyParts; ++part)
    largest = std::max(largest, parts[part * pitch + size + 1]);
  std::array<float, kKeyParts> factors{};
  std::array<const float*, kKeyParts> sums{};
  std::size_t count = 0;
  float total = sink == kNoSink ? 0 : std::exp(sink - largest);
  for (const float* part = parts; part < parts + kKeyParts * pitch; part += pitch) {
    if (part[size] == 0) continue;  // It has no keys, and may have no sums.
    const float below = part[size + 1] - largest;
    factors[count] = below == 0 ? 1 : below < -80 ? 0 : std::exp(below);
    total += factors[count] * part[size];
    sums[count++] = part;
  }
  for (std::int64_t i = 0; i < size; i += kLanes) {
    const FirstLanes lanes(size - i);
    V sum = splat(0);
    for (std::size_t part = 0; part < count; ++part)
      sum = hn::MulAdd(lanes.load(sums[part] + i), splat(factors[part]), sum);
    lanes.store(hn::Mul(sum, splat(1 / total)), out + i);
  }
}

/// At most kQueriesAtOnce queries. Their scores are [query][key], from key `begin_` on.
template <class T>
class Attending {
 public:
  Attending(const PagedHead& head, std::span<std::byte* const> pages,
            std::span<const PagedQuery> queries)
      : head_(head),
        pages_(pages),
        queries_(queries),
        tiles_(std::ssize(queries)),
        first_key_(std::ranges::min(queries, {}, &PagedQuery::first_key).first_key),
        begin_(round_down(first_key_, kPanelWidth)),
        end_(std::ranges::max(queries, {}, &PagedQuery::position).position + 1),
        pitch_(round_up(end_ - begin_, 32) + 16),  // An odd number of cache lines.
        width_(round_up(std::max(head.key_size, head.value_size), kPanelWidth) + 16) {
    thread_local AlignedFloats scratch;
    // It grows by doubling, or else each few tokens would allocate it again.
    scores_ = scratch.at_least(static_cast<std::int64_t>(
        std::bit_ceil(queries.size() * (pitch_ + (1 + kKeyParts) * width_))));
    rows_ = scores_ + queries.size() * pitch_;
  }

  void run(float scale, float soft_cap, std::optional<std::int64_t> only_part) {
    // A scale below 1 goes first, since it may be what keeps the scores in range.
    const float first_scale = std::fabs(scale) < 1 ? scale : 1;
    for (std::size_t i = 0; i < queries_.size(); ++i) {
      scale_row(queries_[i].query, head_.key_size, first_scale, rows_ + i * width_);
      if (sizeof(T) == 1) mix_head(rows_ + i * width_, head_.key_size);
    }
    const std::int64_t size = head_.value_size;
    const std::int64_t apart = std::ssize(queries_) * width_;
    float* const results = rows_ + apart;
    for (part_ = only_part.value_or(0); part_ <= only_part.value_or(kKeyParts - 1); ++part_)
      attend_to_part(first_scale == 1 ? scale : 1, soft_cap, results + part_ * apart);
    for (std::size_t i = 0; i < queries_.size(); ++i) {
      if (only_part) {
        std::copy_n(results + *only_part * apart + i * width_, size + 2, queries_[i].out);
      } else {
        merge(results + i * width_, apart, size, queries_[i].sink, queries_[i].out);
      }
    }
  }

 private:
  static constexpr bool kIsNarrow = !std::is_same_v<T, float>;
  using Pass = PanelPass<CachePanel<T>, std::int64_t, Fixed<1>>;

  static void scale_row(const float* HWY_RESTRICT from, std::int64_t count, float factor,
                        float* HWY_RESTRICT to) {
    for (std::int64_t i = 0; i < count; ++i) to[i] = from[i] * factor;
  }

  PageParts<T> page_of(std::int64_t key) const { return {head_, pages_[key / kPageTokens]}; }
  const T* keys_at(std::int64_t key) const {
    return page_of(key).keys + key % kPageTokens * head_.key_size;
  }
  const T* values_at(std::int64_t key, std::int64_t column) const {
    return page_of(key).values + column * kPageTokens + key % kPageTokens * kPanelWidth;
  }
  static CachePanel<T> panel(const T* data, const T* next) {
    return {data, reinterpret_cast<const std::byte*>(next)};
  }

  /// The first key of a part from this one on.
  static std::int64_t in_part(std::int64_t part, std::int64_t key) {
    const std::int64_t run = key / kRunOfKeys;
    const std::int64_t skipped = (part - run) & (kKeyParts - 1);
    return skipped == 0 ? key : (run + skipped) * kRunOfKeys;
  }
  std::int64_t own(std::int64_t key) const { return in_part(part_, key); }

  void attend_to_part(float scale, float soft_cap, float* results) {
    const std::int64_t size = head_.value_size;
    const bool has_keys = own(first_key_) < end_;
    std::array<float, kQueriesAtOnce> sums{};
    std::array<float, kQueriesAtOnce> largest{};
    if (has_keys) {
      multiply_keys();
      for (std::size_t i = 0; i < queries_.size(); ++i) {
        float* scores = scores_ + i * pitch_ - begin_;
        largest[i] = finish_scores(queries_[i], scale, soft_cap, scores);
        sums[i] = exponentiate(scores, largest[i] == -kInfinity ? 0 : largest[i]);
      }
      multiply_values(results);
    }
    for (std::size_t i = 0; i < queries_.size(); ++i) {
      results[i * width_ + size] = sums[i];
      results[i * width_ + size + 1] = has_keys ? largest[i] : -kInfinity;
    }
  }

  void multiply_keys() {
    for (std::int64_t key = own(begin_), after = 0; key < end_; key = after) {
      after = own(key + kPanelWidth);
      const T* next = after < end_ ? keys_at(after) : values_at(own(first_key_), 0);
      if (kIsNarrow && key % kPageTokens == 0) {
        for (std::int64_t i = 0; i < 2 * kPageTokens; i += 16)
          __builtin_prefetch(page_of(key).key_scales + i);
      }
      tiles_.multiply(Pass{rows_,
                           width_,
                           {},
                           panel(keys_at(key), next),
                           head_.key_size,
                           kZeros.data(),
                           0,
                           scores_ + (key - begin_),
                           pitch_});
    }
  }

  /// Scales, caps and hides scores, and returns the largest.
  float finish_scores(const PagedQuery& query, float scale, float soft_cap, float* scores) const {
    V largest = splat(-kInfinity);
    for (std::int64_t key = own(begin_); key < end_; key = own(key + kLanes)) {
      V score = hn::Mul(load(scores + key), splat(scale));
      if constexpr (kIsNarrow)
        score = hn::Mul(score, load(page_of(key).key_scales + key % kPageTokens));
      if (soft_cap > 0) {
        const V capped = hn::Tanh(kD, clamp(hn::Div(score, splat(soft_cap)), 10));
        score = hn::IfThenElse(hn::IsNaN(score), score, hn::Mul(capped, splat(soft_cap)));
      }
      if (key < query.first_key || key + kLanes > query.position + 1) {
        const Words keys = hn::Iota(kWords, static_cast<std::int32_t>(key));
        const auto is_hidden =
            hn::Or(hn::Lt(keys, words(static_cast<std::int32_t>(query.first_key))),
                   hn::Gt(keys, words(static_cast<std::int32_t>(query.position))));
        score = hn::IfThenElse(hn::RebindMask(kD, is_hidden), splat(-kInfinity), score);
      }
      store(score, scores + key);
      largest = hn::Max(largest, score);
    }
    return hn::GetLane(hn::MaxOfLanes(kD, largest));
  }

  /// Leaves the weights of the values as they are stored, and returns what to divide by.
  float exponentiate(float* scores, float largest) const {
    V sum = splat(0);
    for (std::int64_t key = own(begin_); key < end_; key = own(key + kLanes)) {
      V weight = exp_of_negative(hn::Sub(load(scores + key), splat(largest)));
      sum = hn::Add(sum, weight);
      if constexpr (kIsNarrow) {
        // Not of a tiny weight, whose product would be subnormal and so slow.
        weight = hn::IfThenZeroElse(hn::Lt(weight, splat(1e-20F)), weight);
        weight = hn::Mul(weight, load(page_of(key).value_scales + key % kPageTokens));
      }
      store(weight, scores + key);
    }
    return hn::GetLane(hn::SumOfLanes(kD, sum));
  }

  void multiply_values(float* results) {
    std::fill_n(results, queries_.size() * width_, 0.0F);
    const std::int64_t next_part = in_part(part_ + 1, begin_);
    const T* const afterwards = keys_at(next_part < end_ ? next_part : begin_);
    for (std::int64_t key = own(first_key_), stop = 0; key < end_; key = own(stop)) {
      stop = std::min(end_, round_down(key, kPageTokens) + kPageTokens);
      for (std::int64_t column = 0; column < head_.value_size; column += kPanelWidth) {
        const T* next = column + kPanelWidth < head_.value_size
                            ? values_at(key, column + kPanelWidth)
                        : own(stop) < end_ ? values_at(own(stop), 0)
                                           : afterwards;
        tiles_.multiply(Pass{scores_ + (key - begin_),
                             pitch_,
                             {},
                             panel(values_at(key, column), next),
                             stop - key,
                             results + column,
                             width_,
                             results + column,
                             width_});
      }
    }
  }

  const PagedHead& head_;
  std::span<std::byte* const> pages_;
  std::span<const PagedQuery> queries_;
  RowTiles<2> tiles_;
  std::int64_t first_key_;
  std::int64_t begin_;
  std::int64_t end_;
  std::int64_t pitch_;
  std::int64_t width_;
  std::int64_t part_ = 0;
  float* scores_;
  float* rows_;  // The queries, and after them the results of each part.
};

}  // namespace

std::int64_t bytes_of_head(const PagedHead& head) {
  const std::int64_t values = head.key_size + round_up(head.value_size, kPanelWidth);
  return kPageTokens * (values * head.bits / 8 + (head.bits < 32 ? 8 : 0));
}

void append_token(const PagedHead& head, std::byte* page, std::int64_t position, const float* key,
                  const float* value) {
  const std::int64_t token = position % kPageTokens;
  // Earlier queries multiply this value by zero, so it has to be finite. The key stands in for
  // it, and spoils only the queries that see it.
  thread_local std::vector<float> spoilt;
  if (!(largest_magnitude(value, head.value_size) < kInfinity)) {
    spoilt.assign(head.key_size + head.value_size, 0);
    spoilt[0] = std::nanf("");
    key = spoilt.data();
    value = key + head.key_size;
  }
  if (head.bits == 32) put_token(head, PageParts<float>(head, page), token, key, value);
  if (head.bits == 16) put_rounded<std::int16_t>(head, page, token, key, value);
  if (head.bits == 8) put_rounded<std::int8_t>(head, page, token, key, value);
}

void attend_paged(const PagedHead& head, std::span<std::byte* const> pages,
                  std::span<const PagedQuery> queries, float scale, float soft_cap,
                  std::optional<std::int64_t> part) {
  while (!queries.empty()) {
    const auto some = queries.first(std::min<std::size_t>(queries.size(), kQueriesAtOnce));
    if (head.bits == 32) Attending<float>(head, pages, some).run(scale, soft_cap, part);
    if (head.bits == 16) Attending<std::int16_t>(head, pages, some).run(scale, soft_cap, part);
    if (head.bits == 8) Attending<std::int8_t>(head, pages, some).run(scale, soft_cap, part);
    queries = queries.subspan(some.size());
  }
}

void merge_each(const float* parts, std::int64_t pitch, std::int64_t size, float sink, float* out) {
  merge(parts, pitch, size, sink, out);
}

void rotate_each(const RowRotation& r) {
  const std::int64_t step = r.interleaved ? 2 : 1;
  const std::int64_t apart = r.interleaved ? 1 : r.pairs;
  for (std::int64_t row = 0; row < r.rows; ++row) {
    const float* x = r.x.from(row, 0).data;
    const float* cosines = r.cosines.from(row, 0).data;
    const float* sines = r.sines.from(row, 0).data;
    float* out = r.out.from(row, 0).data;
    std::int64_t i = 0;
    for (; !r.interleaved && i + kLanes <= r.pairs; i += kLanes) {
      const V a = load(x + i);
      const V b = load(x + apart + i);
      store(hn::NegMulAdd(b, load(sines + i), hn::Mul(a, load(cosines + i))), out + i);
      store(hn::MulAdd(a, load(sines + i), hn::Mul(b, load(cosines + i))), out + apart + i);
    }
    for (; r.interleaved && i + kLanes <= r.pairs; i += kLanes) {
      V a;
      V b;
      hn::LoadInterleaved2(kD, x + 2 * i, a, b);
      hn::StoreInterleaved2(hn::NegMulAdd(b, load(sines + i), hn::Mul(a, load(cosines + i))),
                            hn::MulAdd(a, load(sines + i), hn::Mul(b, load(cosines + i))), kD,
                            out + 2 * i);
    }
    for (; i < r.pairs; ++i) {
      const float a = x[i * step];
      const float b = x[i * step + apart];
      out[i * step] = a * cosines[i] - b * sines[i];
      out[i * step + apart] = b * cosines[i] + a * sines[i];
    }
    std::copy(x + 2 * r.pairs, x + r.columns, out + 2 * r.pairs);
  }
}

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tw::kernels {

HWY_EXPORT(bytes_of_head);
HWY_EXPORT(append_token);
HWY_EXPORT(attend_paged);
HWY_EXPORT(merge_each);
HWY_EXPORT(rotate_each);

std::int64_t PagedHead::bytes() const { return HWY_DYNAMIC_DISPATCH(bytes_of_head)(*this); }

void append_to_page(const PagedHead& head, std::byte* page, std::int64_t position, const float* key,
                    const float* value) {
  HWY_DYNAMIC_DISPATCH(append_token)(head, page, position, key, value);
}

void attend_to_pages(const PagedHead& head, std::span<std::byte* const> pages,
                     std::span<const PagedQuery> queries, float scale, float soft_cap,
                     std::optional<std::int64_t> part) {
  HWY_DYNAMIC_DISPATCH(attend_paged)(head, pages, queries, scale, soft_cap, part);
}

void merge_parts(const float* parts, std::int64_t pitch, std::int64_t size, float sink,
                 float* out) {
  HWY_DYNAMIC_DISPATCH(merge_each)(parts, pitch, size, sink, out);
}

void rotate_rows(const RowRotation& rotation) { HWY_DYNAMIC_DISPATCH(rotate_each)(rotation); }

}  // namespace tw::kernels
#endif
