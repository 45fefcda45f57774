#pragma once

#include "targets/cuda/kernels/common.cuh"
#include "targets/cuda/kernels/tensor_cores.cuh"

/// What both kinds of attention share: a tile of queries against a range of keys.
///
/// Warps take turns with *chunks* of keys, each with a running softmax of its own. A key is used
/// once, so it goes straight from memory to registers. Operands are TF32, which cannot overflow,
/// and scores and sums are float32.
///
/// A `Source` has
///   kGroups              of 32 values, whose sums a warp keeps in registers at a time
///   kHasFloatKeys        false if TF32 holds them exactly
///   size(), value_size()
///   keeps_all_digits()   whether the weights and the values do, as the scores always do
///   query(q, first)      four floats of a query, with zeros past its end
///   chunk(first_key)     something with key(i, first) and value(i, first), which give four values
///   widen(those)         as a float4. It is a step of its own so that many loads wait together
///   score(dot, q, key)   what goes into the softmax
///   store(q, i, sum, largest_score, total)   element i of a result is sum / total
namespace tw::gpu {

inline constexpr Int kKeyChunk = 16;

/// exp(score - largest), and zero if every score is -inf.
__device__ __forceinline__ float weight_of(float score, float largest) {
  return expf(score - (largest == -INFINITY ? 0 : largest));
}

template <class Source>
class Attender {
 public:
  __device__ Attender(const Task& task, const Source& source, Int queries)
      : source_(source), queries_(queries), merging_(*task.scratch<Merging>()) {}

  /// It ends with a block barrier.
  __device__ __forceinline__ void run(Int begin, Int end, KeyPart part = {}) {
    static_assert(kRunOfKeys % kKeyChunk == 0);
    const Int own_begin = part.keys_before(begin) / kKeyChunk * kKeyChunk;
    const Int own_end = part.keys_before(end);
#pragma unroll 1
    for (Int slice = 0; slice < source_.value_size(); slice += kGroups * kGroupValues) {
      Running running{{-INFINITY, -INFINITY}, {}, {}};
#pragma unroll 1
      for (Int key = own_begin + warp_id() * kKeyChunk; key < own_end; key += kWarps * kKeyChunk)
        take_chunk(running, slice, part.position_of(key), end);
      merge(running, slice);
    }
  }

 private:
  using Instruction = cute::SM80_16x8x8_F32TF32TF32F32_TN;

  /// Lane 4 g + t loads values 4 g to 4 g + 3 of a *group*, and so has the sums of 8 t to 8 t + 7.
  static constexpr Int kGroupValues = 32;
  static constexpr Int kGroups = Source::kGroups;  // In a *slice*, whose sums fit in registers.
  static constexpr Int kMergedGroups = 2;

  /// For queries g and g + 8.
  struct Running {
    float largest[2];
    float total[2];
    float sums[kGroups][4][4];
  };
  struct Merging {
    float sums[kWarps][kQueryTile][kMergedGroups * kGroupValues + 4];
    float largest[kWarps][kQueryTile];
    float total[kWarps][kQueryTile];
  };
  static_assert(sizeof(Merging) <= kForFewRows.scratch_bytes);

  __device__ static Int g() { return lane_id() / 4; }
  __device__ static Int t() { return lane_id() % 4; }
  /// What is past the end is computed from the last one again, and dropped.
  __device__ Int query_at(Int half) const { return min(g() + 8 * half, queries_ - 1); }

  /// What TF32 rounds off an operand can be kept, for one more instruction.
  __device__ __forceinline__ static void multiply(float (&sums)[4], float4 a, float2 b,
                                                  bool keeps_a, bool keeps_b) {
    const auto once = [&](auto of_a, auto of_b) {
      issue<Instruction>(sums, {of_a(a.x), of_a(a.y), of_a(a.z), of_a(a.w)},
                         {of_b(b.x), of_b(b.y)});
    };
    const auto rounded = [](float x) { return to_tf32(x); };
    // An infinity counts only once, or it could meet a zero or its opposite.
    const auto finite = [](float x) { return fabsf(x) < 0x1p127F ? to_tf32(x) : 0; };
    const auto rest = [&](float x) { return finite(x - bits_as<float>(to_tf32(x))); };
    if (keeps_a) once(rest, finite);
    if (keeps_b) once(finite, rest);
    once(rounded, rounded);
  }

  /// `scores[h]` is for keys 8 h on.
  template <class Chunk>
  __device__ __forceinline__ void multiply_keys(const Chunk& chunk, Int last,
                                                float (&scores)[2][4]) const {
#pragma unroll 1
    for (Int first = 4 * t(); first < source_.size() + 4 * t(); first += 32) {
      float4 queries[2][2];
      decltype(chunk.key(0, 0)) keys[2][2];
#pragma unroll
      for (Int i = 0; i < 4; ++i) {
        queries[i / 2][i % 2] = source_.query(query_at(i % 2), first + i / 2 * 16);
        keys[i / 2][i % 2] = chunk.key(min(g() + i % 2 * 8, last), first + i / 2 * 16);
      }
#pragma unroll
      for (Int i = 0; i < 8; ++i) {  // Both halves of the chunk take the same queries in turn.
        const auto pair_of = [&](float4 x) {
          return i / 2 % 2 == 0 ? float2{x.x, x.y} : float2{x.z, x.w};
        };
        const float2 a = pair_of(queries[i / 4][0]);
        const float2 b = pair_of(queries[i / 4][1]);
        multiply(scores[i % 2], {a.x, b.x, a.y, b.y}, pair_of(source_.widen(keys[i / 4][i % 2])),
                 true, Source::kHasFloatKeys);
      }
    }
  }

  /// Turns scores into weights, and rescales what came before.
  __device__ __forceinline__ static void weigh(Running& running, float (&scores)[2][4]) {
#pragma unroll
    for (Int half = 0; half < 2; ++half) {
      float largest = running.largest[half];
#pragma unroll
      for (Int i = 0; i < 4; ++i) largest = fmaxf(largest, scores[i / 2][2 * half + i % 2]);
      largest = across_lanes<4>(largest, [](float a, float b) { return fmaxf(a, b); });
      const float shrink = weight_of(running.largest[half], largest);
      running.largest[half] = largest;
      running.total[half] *= shrink;
#pragma unroll
      for (Int i = 0; i < 4; ++i) {
        float& score = scores[i / 2][2 * half + i % 2];
        running.total[half] += score = weight_of(score, largest);
      }
#pragma unroll
      for (Int i = 0; i < kGroups * 8; ++i)
        running.sums[i / 8][i / 2 % 4][2 * half + i % 2] *= shrink;
    }
  }

  __device__ __forceinline__ void take_chunk(Running& running, Int slice, Int first,
                                             Int end) const {
    const auto chunk = source_.chunk(first);
    const Int last = end - 1 - first;
    const auto has_group = [&](Int group) {
      return slice + group * kGroupValues < source_.value_size();
    };
    // This lane's weights are those of keys 2 t and 2 t + 1 in each half of the chunk.
    decltype(chunk.value(0, 0)) values[kGroups][4] = {};
#pragma unroll
    for (Int group = 0; group < kGroups; ++group) {
      if (!has_group(group)) break;
#pragma unroll
      for (Int i = 0; i < 4; ++i) {
        const Int key = i / 2 * 8 + 2 * t() + i % 2;
        if (key <= last)
          values[group][i] = chunk.value(key, slice + group * kGroupValues + 4 * g());
      }
    }

    float scores[2][4] = {};
    multiply_keys(chunk, last, scores);
#pragma unroll
    for (Int i = 0; i < 8; ++i) {
      const Int key = first + i / 4 * 8 + 2 * t() + i % 2;
      float& score = scores[i / 4][i % 4];
      score = key < end ? source_.score(score, query_at(i / 2 % 2), key) : -INFINITY;
    }
    weigh(running, scores);

#pragma unroll
    for (Int i = 0; i < 2 * kGroups; ++i) {
      if (!has_group(i / 2)) break;
      const float(&p)[4] = scores[i % 2];
      const float4 weights{p[0], p[2], p[1], p[3]};
      const float4 even = source_.widen(values[i / 2][i % 2 * 2]);
      const float4 odd = source_.widen(values[i / 2][i % 2 * 2 + 1]);
      float(&sums)[4][4] = running.sums[i / 2];
      const bool is_exact = source_.keeps_all_digits();
      multiply(sums[0], weights, {even.x, odd.x}, is_exact, is_exact);
      multiply(sums[1], weights, {even.y, odd.y}, is_exact, is_exact);
      multiply(sums[2], weights, {even.z, odd.z}, is_exact, is_exact);
      multiply(sums[3], weights, {even.w, odd.w}, is_exact, is_exact);
    }
  }

  __device__ __forceinline__ void merge(const Running& running, Int slice) const {
    constexpr Int kWidth = kMergedGroups * kGroupValues;
#pragma unroll
    for (Int half = 0; half < 2; ++half) {
      const float total = sum_of_lanes<4>(running.total[half]);
      if (t() != 0) continue;
      merging_.largest[warp_id()][g() + 8 * half] = running.largest[half];
      merging_.total[warp_id()][g() + 8 * half] = total;
    }
#pragma unroll
    for (Int part = 0; part < kGroups / kMergedGroups; ++part) {
      const Int first = slice + part * kWidth;
      if (first >= source_.value_size()) break;
#pragma unroll
      for (Int i = 0; i < 4 * kMergedGroups; ++i) {
        const float(&sums)[4][4] = running.sums[part * kMergedGroups + i / 4];
        float* to = merging_.sums[warp_id()][g() + i / 2 % 2 * 8];
        *reinterpret_cast<float4*>(to + i / 4 * kGroupValues + 8 * t() + i % 2 * 4) = {
            sums[0][i % 4], sums[1][i % 4], sums[2][i % 4], sums[3][i % 4]};
      }
      __syncthreads();
#pragma unroll 1
      for (Int i = thread_id(); i < queries_ * kWidth; i += kThreads) {
        if (first + i % kWidth < source_.value_size()) add_up_warps(i / kWidth, first, i % kWidth);
      }
      __syncthreads();
    }
  }

  __device__ __forceinline__ void add_up_warps(Int query, Int first, Int i) const {
    float largest = -INFINITY;
#pragma unroll
    for (Int warp = 0; warp < kWarps; ++warp)
      largest = fmaxf(largest, merging_.largest[warp][query]);
    float sum = 0;
    float total = 0;
#pragma unroll
    for (Int warp = 0; warp < kWarps; ++warp) {
      const float weight = weight_of(merging_.largest[warp][query], largest);
      sum += weight * merging_.sums[warp][query][i];
      total += weight * merging_.total[warp][query];
    }
    source_.store(query, first + i, sum, largest, total);
  }

  const Source& source_;
  Int queries_;
  Merging& merging_;
};

}  // namespace tw::gpu
