#pragma once

#include "arithmetic.cuh"

namespace decoder {

/// One block's attention for the queries that share a key and value head. Warps take runs of 16
/// tokens in turn. Making it starts the first loads from the cache, so do that before waiting.
template <int kWarps>
class HeadAttention {
  static constexpr int kRunTokens = 16;
  static constexpr int kTokenLoads = kHeadSize / 8;
  static constexpr int kFirstRuns = (16 + kWarps - 1) / kWarps;

 public:
  /// Of shared memory for `finish`.
  static constexpr __host__ __device__ std::size_t scratch_bytes(int group) {
    return group * kWarps * (kHeadSize + 2) * sizeof(float);
  }

  __device__ HeadAttention(__half* keys, __half* values, int position)
      : keys_(reinterpret_cast<uint4*>(keys)),
        values_(reinterpret_cast<uint4*>(values)),
        position_(position) {
    for (int i = 0; i < kFirstRuns; ++i) first_[i] = load((warp() + i * kWarps) * kRunTokens);
  }

  /// `projected` is in shared memory: the queries, and the new token's key and value. Calls
  /// `emit(index, word)` for each word of the result. It has a block barrier.
  template <class Emit>
  __device__ __forceinline__ void finish(const uint4* projected, int group, float* scratch,
                                         Emit emit) {
    const uint4* fresh = projected + group * kTokenLoads;
    uint4 query[2];
    for (int part = 0; part < 2; ++part) {
      query[part] = projected[min(row(), group - 1) * kTokenLoads + part * 4 + column()];
    }
    int first = warp() * kRunTokens;
    for (int i = 0; i < kFirstRuns; ++i, first += kWarps * kRunTokens) {
      if (first <= position_) absorb(query, first_[i], first, fresh);
    }
    for (; first <= position_; first += kWarps * kRunTokens)
      absorb(query, load(first), first, fresh);

    merge_warps(group, scratch, emit);
    if (threadIdx.x < 2 * kTokenLoads) {
      uint4* cache = threadIdx.x < kTokenLoads ? keys_ : values_;
      cache[position_ * kTokenLoads + threadIdx.x % kTokenLoads] = fresh[threadIdx.x];
    }
  }

 private:
  /// A lane's share of a run. The keys are picked so that it gets four neighbouring scores.
  struct Share {
    uint4 keys[4];
    uint4 values[4];
  };

  static __device__ int warp() { return threadIdx.x / 32; }
  static __device__ int row() { return threadIdx.x % 32 / 4; }
  static __device__ int column() { return threadIdx.x % 4; }
  static __device__ int key_token(int i) { return row() / 2 * 4 + i / 2 * 2 + row() % 2; }
  static __device__ int key_place(int i) { return i % 2 * 4 + column(); }
  static __device__ int value_token(int i) { return column() * 4 + i; }

  __device__ __forceinline__ Share load(int first) const {
    const auto cached = [&](const uint4* cache, int token, int place) {
      return token < position_ ? __ldcg(cache + token * kTokenLoads + place) : uint4{};
    };
    Share share;
    for (int i = 0; i < 4; ++i) {
      share.keys[i] = cached(keys_, first + key_token(i), key_place(i));
      share.values[i] = cached(values_, first + value_token(i), row());
    }
    return share;
  }

  /// The online softmax, in base 2, for query `row()`.
  __device__ __forceinline__ void absorb(const uint4 (&query)[2], Share share, int first,
                                         const uint4* fresh) {
    constexpr float kScale = 1.44269504f / 8;  // log2(e) / sqrt(kHeadSize)
    float4 products[2] = {};
    for (int i = 0; i < 4; ++i) {
      if (first + key_token(i) == position_) share.keys[i] = fresh[key_place(i)];
      if (first + value_token(i) == position_) share.values[i] = fresh[kTokenLoads + row()];
      const uint4 q = query[i % 2];
      multiply_add(products[i / 2], {q.x, 0, q.y, 0}, {share.keys[i].x, share.keys[i].y});
      multiply_add(products[i / 2], {q.z, 0, q.w, 0}, {share.keys[i].z, share.keys[i].w});
    }
    float scores[4] = {products[0].x, products[0].y, products[1].x, products[1].y};
    float most = most_;
    for (int i = 0; i < 4; ++i) {
      scores[i] = first + value_token(i) <= position_ ? scores[i] * kScale : -INFINITY;
      most = fmaxf(most, scores[i]);
    }
    most = fmaxf(most, __shfl_xor_sync(~0U, most, 1));
    most = fmaxf(most, __shfl_xor_sync(~0U, most, 2));
    const float keep = exp2f(most_ - most);
    most_ = most;
    const uint4 weights{to_word(exp2f(scores[0] - most), exp2f(scores[1] - most)), 0,
                        to_word(exp2f(scores[2] - most), exp2f(scores[3] - most)), 0};

    constexpr Word kOnes = 0x3C003C00;
    total_.x *= keep;
    multiply_add(total_, weights, {kOnes, kOnes});
    for (int i = 0; i < 8; ++i) {
      const auto of_token = [&](int token) { return (&share.values[token].x)[i / 2]; };
      const unsigned halves = i % 2 == 0 ? 0x5410 : 0x7632;
      sums_[i].x *= keep;
      sums_[i].y *= keep;
      multiply_add(sums_[i], weights,
                   {__byte_perm(of_token(0), of_token(1), halves),
                    __byte_perm(of_token(2), of_token(3), halves)});
    }
  }

  template <class Emit>
  __device__ __forceinline__ void merge_warps(int group, float* scratch, Emit emit) const {
    auto* moments = reinterpret_cast<float2*>(scratch + group * kWarps * kHeadSize);
    if (row() < group) {
      auto* to =
          reinterpret_cast<float4*>(scratch + (row() * kWarps + warp()) * kHeadSize) + column() * 4;
      for (int i = 0; i < 8; i += 4) {
        to[i / 4] = {sums_[i].x, sums_[i + 1].x, sums_[i + 2].x, sums_[i + 3].x};
        to[i / 4 + 2] = {sums_[i].y, sums_[i + 1].y, sums_[i + 2].y, sums_[i + 3].y};
      }
      if (column() == 0) moments[row() * kWarps + warp()] = {most_, total_.x};
    }
    __syncthreads();
    for (int query = warp(); query < group; query += kWarps) {
      const float2* own = moments + query * kWarps;
      const auto* parts = reinterpret_cast<const float2*>(scratch + query * kWarps * kHeadSize);
      float most = own[0].x;
      for (int w = 1; w < kWarps; ++w) most = fmaxf(most, own[w].x);
      float total = 0;
      float2 sum{};
      for (int w = 0; w < kWarps; ++w) {
        const float weight = exp2f(own[w].x - most);
        const float2 part = parts[w * kHeadWords + threadIdx.x % 32];
        total += weight * own[w].y;
        sum = {sum.x + weight * part.x, sum.y + weight * part.y};
      }
      emit(query * kHeadWords + threadIdx.x % 32,
           to_word(__fdividef(sum.x, total), __fdividef(sum.y, total)));
    }
  }

  uint4* keys_;
  uint4* values_;
  int position_;
  Share first_[kFirstRuns];
  float most_ = -INFINITY;
  float4 total_ = {};
  float4 sums_[8] = {};  // Elements 16 * column() + i and 8 further on, in x and y.
};

}  // namespace decoder
