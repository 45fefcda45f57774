#pragma once

#include <cuda/std/array>
#include <tilewright/cuda/runtime.cuh>

#include "problem.h"

/// The four stages. Scores, Softmax and Values work on a chunk: some pages of one sequence, for up
/// to eight queries that share them. Merge combines a sequence's chunks.
///
/// Warps take pages in turn, and load them straight into tensor core operands, 16 bytes a lane. A
/// product does not care about the order of its inner dimension, so no shuffle is needed. Scores
/// and weights are stored as [page][query][token], where lane `l` has elements 4l to 4l + 3.
namespace attention {

using tw::cuda::Span;

inline constexpr int kThreads = 128;
inline constexpr int kWarps = kThreads / 32;
inline constexpr int kTileQueries = 8;
inline constexpr int kPageScores = kTileQueries * kPageTokens;

/// One query's softmax over one chunk, in base 2.
struct alignas(8) Moments {
  float most;
  float sum;
};

struct Lane {
  int warp = threadIdx.x / 32;
  int index = threadIdx.x % 32;
  int row = index / 4;     // The "group" of the mma instruction's layouts.
  int column = index % 4;  // The place within it.
};

/// d += a * b, for a 16 x 16 and a 16 x 8 matrix of float16.
__device__ inline void multiply_add(float4& d, uint4 a, uint2 b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(d.x), "+f"(d.y), "+f"(d.z), "+f"(d.w)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

/// Eight values, or zeros. The cache is read once, so it bypasses L1.
__device__ inline uint4 load_if(bool wanted, const __half* values) {
  return wanted ? __ldcg(reinterpret_cast<const uint4*>(values)) : uint4{};
}

/// Pages that a warp has in flight at once.
inline constexpr int kBatch = 2;

/// Calls `use(page, load(page, address))` on this warp's pages, and on some past the last.
template <class Load, class Use>
__device__ __forceinline__ void for_each_page(Span<const __half> cache, Span<const int> pages,
                                              Load load, Use use) {
  const int count = pages.size();
  const auto look_up = [&](int page) { return page < count ? pages[page] : 0; };
  int first = Lane().warp;
  int stored_at[kBatch];
  for (int i = 0; i < kBatch; ++i) stored_at[i] = look_up(first + i * kWarps);
  for (; first < count; first += kBatch * kWarps) {
    decltype(load(0, nullptr)) loaded[kBatch];
    for (int i = 0; i < kBatch; ++i) {
      loaded[i] = load(first + i * kWarps, &cache[std::size_t{kPageElements} * stored_at[i]]);
      stored_at[i] = look_up(first + (kBatch + i) * kWarps);
    }
    for (int i = 0; i < kBatch; ++i) use(first + i * kWarps, loaded[i]);
  }
}

/// A lane's share of a page.
using PageShare = cuda::std::array<uint4, 8>;

struct Scores {
  static __device__ __forceinline__ void run(Span<const __half> queries, Span<const __half> keys,
                                             Span<const int> pages, int tokens,
                                             Span<float> scores) {
    constexpr float kScale = 1.44269504f / 11.3137085f;  // log2(e) / sqrt(kHeadSize)
    const Lane lane;
    uint4 query[4];
    for (int part = 0; part < 4; ++part) {
      const std::size_t at = lane.row * kHeadSize + part * 32 + lane.column * 8;
      query[part] = load_if(at < queries.size(), queries.data() + at);
    }
    // Two products of eight tokens each, picked so that a lane gets four neighbouring scores.
    const auto load = [&](int page, const __half* stored) {
      PageShare key;
      for (int i = 0; i < 8; ++i) {
        const int token = lane.row / 2 * 4 + i / 4 * 2 + lane.row % 2;
        key[i] = load_if(page * kPageTokens + token < tokens,
                         stored + token * kHeadSize + i % 4 * 32 + lane.column * 8);
      }
      return key;
    };
    const auto use = [&](int page, const PageShare& key) {
      float4 products[2] = {};
      for (int i = 0; i < 8; ++i) {
        const uint4 q = query[i % 4];
        multiply_add(products[i / 4], {q.x, 0, q.y, 0}, {key[i].x, key[i].y});
        multiply_add(products[i / 4], {q.z, 0, q.w, 0}, {key[i].z, key[i].w});
      }
      const auto score = [&](int token, float product) {
        return page * kPageTokens + lane.column * 4 + token < tokens ? product * kScale : -INFINITY;
      };
      if (page * kPageTokens >= tokens) return;
      reinterpret_cast<float4*>(scores.data())[page * 32 + lane.index] = {
          score(0, products[0].x), score(1, products[0].y), score(2, products[1].x),
          score(3, products[1].y)};
    };
    for_each_page(keys, pages, load, use);
  }
};

struct Softmax {
  static __device__ __forceinline__ void run(Span<const float> scores, Span<__half> weights,
                                             Span<Moments> moments) {
    __shared__ float maxima[kTileQueries][kWarps];
    __shared__ float sums[kTileQueries][kWarps];
    const auto* fours = reinterpret_cast<const float4*>(scores.data());
    const int count = scores.size() / 4;

    float most = -INFINITY;
    for (int i = threadIdx.x; i < count; i += kThreads) {
      const float4 four = fours[i];
      most = fmaxf(most, fmaxf(fmaxf(four.x, four.y), fmaxf(four.z, four.w)));
    }
    most = over_query(most, maxima, [](float a, float b) { return fmaxf(a, b); });

    float sum = 0;
    for (int i = threadIdx.x; i < count; i += kThreads) {
      const float4 four = fours[i];
      const Weights rounded{__floats2half2_rn(exp2f(four.x - most), exp2f(four.y - most)),
                            __floats2half2_rn(exp2f(four.z - most), exp2f(four.w - most))};
      reinterpret_cast<Weights*>(weights.data())[i] = rounded;
      sum += __low2float(rounded.low) + __high2float(rounded.low) + __low2float(rounded.high) +
             __high2float(rounded.high);
    }
    sum = over_query(sum, sums, [](float a, float b) { return a + b; });
    if (threadIdx.x < 32 && Lane().column == 0) moments[Lane().row] = {most, sum};
  }

 private:
  struct alignas(8) Weights {
    __half2 low;
    __half2 high;
  };

  /// Combines a value over all the threads that have this one's query.
  template <class Combine>
  static __device__ float over_query(float value, float (&by_warp)[kTileQueries][kWarps],
                                     Combine combine) {
    const Lane lane;
    value = combine(value, __shfl_xor_sync(~0U, value, 1));
    value = combine(value, __shfl_xor_sync(~0U, value, 2));
    if (lane.column == 0) by_warp[lane.row][lane.warp] = value;
    __syncthreads();
    value = by_warp[lane.row][0];
    for (int warp = 1; warp < kWarps; ++warp) value = combine(value, by_warp[lane.row][warp]);
    return value;
  }
};

struct Values {
  /// `partial` is [query][kHeadSize], not yet divided by the sum of the weights.
  static __device__ __forceinline__ void run(Span<const __half> weights, Span<const __half> values,
                                             Span<const int> pages, int tokens,
                                             Span<float> partial) {
    const Lane lane;
    // The transposed result: elements 64 * (i / 4) + 8 * row + 2 * (i % 4) and the next, of queries
    // 2 * column and the next.
    float4 sums[8] = {};
    const auto load = [&](int page, const __half* stored) {
      Operands operands{};
      for (int i = 0; i < 8; ++i) {
        const int token = lane.column * 4 + i % 4;
        operands.values[i] = load_if(page * kPageTokens + token < tokens,
                                     stored + token * kHeadSize + i / 4 * 64 + lane.row * 8);
      }
      if (page * kPageTokens < tokens) {
        operands.weights = reinterpret_cast<const uint2*>(weights.data())[page * 32 + lane.index];
      }
      return operands;
    };
    const auto use = [&](int, const Operands& operands) {
      const uint2 b = operands.weights;
      for (int half = 0; half < 8; half += 4) {
        const uint4* t = &operands.values[half];
        multiply_add(sums[half + 0], transpose(t[0].x, t[1].x, t[2].x, t[3].x), b);
        multiply_add(sums[half + 1], transpose(t[0].y, t[1].y, t[2].y, t[3].y), b);
        multiply_add(sums[half + 2], transpose(t[0].z, t[1].z, t[2].z, t[3].z), b);
        multiply_add(sums[half + 3], transpose(t[0].w, t[1].w, t[2].w, t[3].w), b);
      }
    };
    for_each_page(values, pages, load, use);
    add_up_warps(sums, partial);
  }

 private:
  struct Operands {
    PageShare values;
    uint2 weights;
  };

  /// From two elements of each of four tokens, to two tokens in each word.
  static __device__ uint4 transpose(unsigned t0, unsigned t1, unsigned t2, unsigned t3) {
    constexpr unsigned kLow = 0x5410;
    constexpr unsigned kHigh = 0x7632;
    return {__byte_perm(t0, t1, kLow), __byte_perm(t0, t1, kHigh), __byte_perm(t2, t3, kLow),
            __byte_perm(t2, t3, kHigh)};
  }

  static __device__ __forceinline__ void add_up_warps(const float4 (&sums)[8],
                                                      Span<float> partial) {
    __shared__ float4 by_warp[kWarps][8][32];
    const Lane lane;
    for (int i = 0; i < 8; ++i) by_warp[lane.warp][i][lane.index] = sums[i];
    __syncthreads();
    for (int i = 2 * lane.warp; i < 8; i += 2 * kWarps) {
      float4 even{};  // Four elements of query 2 * column.
      float4 odd{};
      for (int warp = 0; warp < kWarps; ++warp) {
        const float4 a = by_warp[warp][i][lane.index];
        const float4 b = by_warp[warp][i + 1][lane.index];
        even = {even.x + a.x, even.y + a.z, even.z + b.x, even.w + b.z};
        odd = {odd.x + a.y, odd.y + a.w, odd.z + b.y, odd.w + b.w};
      }
      const std::size_t at = 2 * lane.column * kHeadSize + i / 4 * 64 + lane.row * 8 + i % 4 * 2;
      if (at < partial.size()) reinterpret_cast<float4&>(partial[at]) = even;
      if (at + kHeadSize < partial.size()) reinterpret_cast<float4&>(partial[at + kHeadSize]) = odd;
    }
  }
};

/// The online update: the running sums are rescaled whenever a chunk raises the maximum.
struct Merge {
  static __device__ __forceinline__ void run(Span<const float> partials,
                                             Span<const Moments> moments, Span<__half> result) {
    constexpr int kChunksInFlight = 8;
    const int chunks = moments.size() / kTileQueries;
    const int elements = result.size();
    for (int at = threadIdx.x * 4; at < elements; at += kThreads * 4) {
      Moments all{-INFINITY, 0};
      float4 total{};
      for (int first = 0; first < chunks; first += kChunksInFlight) {
        Moments moment[kChunksInFlight];
        float4 part[kChunksInFlight];
        for (int i = 0; i < kChunksInFlight; ++i) {
          const int chunk = min(first + i, chunks - 1);
          moment[i] = moments[chunk * kTileQueries + at / kHeadSize];
          part[i] = reinterpret_cast<const float4&>(partials[chunk * elements + at]);
        }
        for (int i = 0; i < kChunksInFlight; ++i) {
          const float most = fmaxf(all.most, moment[i].most);
          const float keep = exp2f(all.most - most);
          const float take = first + i < chunks ? exp2f(moment[i].most - most) : 0;
          all = {most, keep * all.sum + take * moment[i].sum};
          total = {keep * total.x + take * part[i].x, keep * total.y + take * part[i].y,
                   keep * total.z + take * part[i].z, keep * total.w + take * part[i].w};
        }
      }
      const float scale = 1 / all.sum;
      auto* pairs = reinterpret_cast<__half2*>(&result[at]);
      pairs[0] = __floats2half2_rn(total.x * scale, total.y * scale);
      pairs[1] = __floats2half2_rn(total.z * scale, total.w * scale);
    }
  }
};

}  // namespace attention
