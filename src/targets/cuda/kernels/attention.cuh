#pragma once

#include "targets/cuda/kernels/softmax.cuh"
#include "targets/cuda/kernels/tensor_cores.cuh"

namespace tw::gpu {

/// As bits for the tensor cores, which ignore the last 13: rounded to float16's digits, with
/// float32's range.
__device__ __forceinline__ std::uint32_t to_tf32(float x) {
  return bits_as<std::uint32_t>(x) + (fabsf(x) < INFINITY ? 0x1000 : 0);
}

/// A float as the sum of two in TF32. The low one is NaN if the float is not finite.
struct Halves {
  __device__ __forceinline__ explicit Halves(float x)
      : high((bits_as<std::uint32_t>(x) + 0x1000) & ~0x1FFFU),
        low(bits_as<std::uint32_t>(x - bits_as<float>(high))) {}

  std::uint32_t high, low;
};

/// A tile of queries of one matrix in the stack, against keys and values in float32. See
/// softmax.cuh. Lane 4 g + t has queries g and g + 8.
///
/// It `kIsPlain` if it can read four floats at a time, and need not keep all digits of the values.
template <bool kIsPlain>
class DenseAttender {
 public:
  /// `origin` is that of the first query.
  __device__ __forceinline__ DenseAttender(const Attention& op, const Index& origin)
      : op_(op),
        origin_(origin),
        queries_(min(kQueryTile, op.extents.along[kRowAxis] - origin.along[kRowAxis])) {}

  /// It ends with a barrier.
  __device__ __forceinline__ void run() const {
    const Int first = op_.past + origin_.along[kRowAxis];
    const Int begin = op_.before < 0 ? 0 : max(0, first - op_.before) / kKeyChunk * kKeyChunk;
    const Int end = op_.after < 0 ? op_.keys : min(op_.keys, first + queries_ + op_.after);
#pragma unroll 1
    for (Int span = 0; span < value_size(); span += kSpan) {
      Running running{};
#pragma unroll 1
      for (Int key = begin + warp_id() * kKeyChunk; key < end; key += kWarps * kKeyChunk)
        take_chunk(running, span, key, end);
      add_up(running, span);
    }
  }

 private:
  using Instruction = cute::SM80_16x8x8_F32TF32TF32F32_TN;
  using Results = WarpResults<kQueryTile>;
  static_assert(sizeof(Results) <= kLeastScratchBytes);

  /// A lane loads values 4 g to 4 g + 3 of a *group*, and so has the sums of 8 t to 8 t + 7.
  static constexpr Int kGroupValues = 32;
  static constexpr Int kGroups = kSpan / kGroupValues;

  struct Running {
    RunningSoftmax softmax[2];
    float sums[kGroups][4][4];
  };

  __device__ Int value_size() const { return op_.extents.along[kColumnAxis]; }
  /// What is past the end is computed from the last one again, and dropped.
  __device__ Int query_row(Int half) const {
    return origin_.along[kRowAxis] + min(g() + 8 * half, queries_ - 1);
  }

  __device__ __forceinline__ float* row_of(const Operand& view, Int row) const {
    return &element(view, Index{origin_.along[0], origin_.along[1], row, 0});
  }
  __device__ __forceinline__ float4 four(const Operand& view, const float* row, Int first,
                                         Int size) const {
    return load_four(row, view.strides[kColumnAxis], first, size, kIsPlain || op_.is_vector);
  }

  /// Three products keep nearly all digits. The two small ones are summed apart, so that an
  /// infinite score can do without them.
  __device__ __forceinline__ void multiply_keys(Int first_key, Int end,
                                                float (&scores)[2][4]) const {
    const float* queries[2];
    const float* keys[2];
#pragma unroll
    for (Int half = 0; half < 2; ++half) {
      queries[half] = row_of(op_.query, query_row(half));
      keys[half] = row_of(op_.key, min(first_key + g() + 8 * half, end - 1));
    }
    float large[2][4] = {};
    float small[2][4] = {};
    const Int size = op_.size;
#pragma unroll 1
    for (Int first = 4 * t(); first < size + 4 * t(); first += 32) {
      float4 q[2][2];
      float4 k[2][2];
#pragma unroll
      for (Int i = 0; i < 4; ++i) {
        q[i / 2][i % 2] = four(op_.query, queries[i % 2], first + i / 2 * 16, size);
        k[i / 2][i % 2] = four(op_.key, keys[i % 2], first + i / 2 * 16, size);
      }
#pragma unroll
      for (Int step = 0; step < 4; ++step) {
        const auto even = [&](float4 x) { return Halves(step % 2 == 0 ? x.x : x.z); };
        const auto odd = [&](float4 x) { return Halves(step % 2 == 0 ? x.y : x.w); };
        const Halves a[4] = {even(q[step / 2][0]), even(q[step / 2][1]), odd(q[step / 2][0]),
                             odd(q[step / 2][1])};
#pragma unroll
        for (Int half = 0; half < 2; ++half)
          multiply(large[half], small[half], a, {even(k[step / 2][half]), odd(k[step / 2][half])});
      }
    }
#pragma unroll
    for (Int i = 0; i < 8; ++i)  // From by half of the keys to by half of the queries.
      scores[i / 2 % 2][i / 4 * 2 + i % 2] = joined(large[i / 4][i % 4], small[i / 4][i % 4]);
  }

  __device__ __forceinline__ static void multiply(float (&large)[4], float (&small)[4],
                                                  const Halves (&a)[4], const Halves (&b)[2]) {
    issue<Instruction>(small, {a[0].low, a[1].low, a[2].low, a[3].low}, {b[0].high, b[1].high});
    issue<Instruction>(large, {a[0].high, a[1].high, a[2].high, a[3].high}, {b[0].high, b[1].high});
    issue<Instruction>(small, {a[0].high, a[1].high, a[2].high, a[3].high}, {b[0].low, b[1].low});
  }
  __device__ __forceinline__ static float joined(float large, float small) {
    return fabsf(large) == INFINITY ? large : large + small;
  }

  /// `otherwise` if the view is null.
  __device__ __forceinline__ void load_for_scores(const Operand& view, Int first_key, Int end,
                                                  float otherwise, float (&to)[2][4]) const {
#pragma unroll
    for (Int i = 0; i < 8; ++i) to[i / 4][i % 4] = otherwise;
    if (view.data == nullptr) return;
#pragma unroll
    for (Int i = 0; i < 8; ++i) {
      const Int key = min(first_key + key_in_chunk(i % 4), end - 1);
      to[i / 4][i % 4] = row_of(view, query_row(i / 4))[key * view.strides[kColumnAxis]];
    }
  }

  __device__ __forceinline__ void mask(Int first_key, Int end, float (&scores)[2][4]) const {
    float added[2][4];
    load_for_scores(op_.mask, first_key, end, 0, added);
    float keep[2][4];
    load_for_scores(op_.keep, first_key, end, 1, keep);
#pragma unroll
    for (Int half = 0; half < 2; ++half) {
      const Int own = op_.past + query_row(half);
      const Int lowest = op_.before < 0 ? 0 : own - op_.before;
      const Int highest = op_.after < 0 ? end - 1 : min(end - 1, own + op_.after);
#pragma unroll
      for (Int i = 0; i < 4; ++i) {
        const Int key = first_key + key_in_chunk(i);
        const float score = (keep[half][i] != 0 ? scores[half][i] * op_.scale : 0) + added[half][i];
        scores[half][i] = key >= lowest && key <= highest ? score : -INFINITY;
      }
    }
  }

  __device__ __forceinline__ void add_values(float (&sums)[4], float4 weights, float even,
                                             float odd) const {
    if (kIsPlain || !op_.keeps_all_digits) {
      return issue<Instruction>(
          sums, {to_tf32(weights.x), to_tf32(weights.y), to_tf32(weights.z), to_tf32(weights.w)},
          {to_tf32(even), to_tf32(odd)});
    }
    float small[4] = {};
    multiply(sums, small,
             {Halves(weights.x), Halves(weights.y), Halves(weights.z), Halves(weights.w)},
             {Halves(even), Halves(odd)});
#pragma unroll
    for (Int i = 0; i < 4; ++i) sums[i] = joined(sums[i], small[i]);
  }

  __device__ __forceinline__ void take_chunk(Running& running, Int span, Int first_key,
                                             Int end) const {
    float p[2][4];
    multiply_keys(first_key, end, p);
    float4 values[kGroups][4];
#pragma unroll
    for (Int i = 0; i < 4; ++i) {
      const Int key = first_key + key_in_chunk(i);
      const float* row = row_of(op_.value, key);
#pragma unroll
      for (Int group = 0; group < kGroups; ++group)
        values[group][i] = four(op_.value, row, span + group * kGroupValues + 4 * g(),
                                key < end ? value_size() : 0);
    }

    mask(first_key, end, p);
    const float shrink[2] = {running.softmax[0].weigh(p[0]), running.softmax[1].weigh(p[1])};
#pragma unroll
    for (Int group = 0; group < kGroups; ++group) {
      if (group > 0 && span + group * kGroupValues >= value_size()) break;
      float(&sums)[4][4] = running.sums[group];
#pragma unroll
      for (Int i = 0; i < 16; ++i) sums[i / 4][i % 4] *= shrink[i % 4 / 2];
#pragma unroll
      for (Int i = 0; i < 4; i += 2) {
        const float4 weights{p[0][i], p[1][i], p[0][i + 1], p[1][i + 1]};
        const float4 even = values[group][i];
        const float4 odd = values[group][i + 1];
        add_values(sums[0], weights, even.x, odd.x);
        add_values(sums[1], weights, even.y, odd.y);
        add_values(sums[2], weights, even.z, odd.z);
        add_values(sums[3], weights, even.w, odd.w);
      }
    }
  }

  __device__ __forceinline__ void add_up(const Running& running, Int span) const {
    Results& results = *Task::scratch<Results>();
    results.note(g(), running.softmax[0]);
    results.note(g() + 8, running.softmax[1]);
#pragma unroll
    for (Int i = 0; i < 4 * kGroups; ++i) {
      const float(&sums)[4][4] = running.sums[i / 4];
      float* to = results.sums[warp_id()][g() + i / 2 % 2 * 8];
      *reinterpret_cast<float4*>(to + i / 4 * kGroupValues + 8 * t() + i % 2 * 4) = {
          sums[0][i % 4], sums[1][i % 4], sums[2][i % 4], sums[3][i % 4]};
    }
    Task::sync();
    const Int columns = value_size() - span;
    results.add_up(
        queries_, columns, [&](Int query, Int column, float4 sum, float /*largest*/, float total) {
          const bool is_zero = op_.guarded ? !(total > 0) : op_.zeros_if_hidden && total == 0;
          const Int stride = op_.out.strides[kColumnAxis];
          store_four(row_of(op_.out, origin_.along[kRowAxis] + query) + (span + column) * stride,
                     stride, columns - column,
                     is_zero ? float4{} : times(sum, __fdividef(1, total)));
        });
    Task::sync();
  }

  const Attention& op_;
  Index origin_;
  Int queries_;
};

template <bool kIsPlain>
__device__ __noinline__ void attend_to_tiles(const Attention& arguments) {
  const Attention& op = in_shared(arguments);
  const auto tiles = [&] {
    return Index{op.extents.along[0], op.extents.along[1],
                 units_in(op.extents.along[kRowAxis], kQueryTile), 1};
  };
#pragma unroll 1
  for (Int tile = 0; tile < count_of(tiles()); ++tile) {
    Index origin = index_in(tiles(), tile);
    origin.along[kRowAxis] *= kQueryTile;
    DenseAttender<kIsPlain>(op, origin).run();
  }
}

__device__ __forceinline__ void attention(const Attention& op) {
  op.is_vector && !op.keeps_all_digits ? attend_to_tiles<true>(op) : attend_to_tiles<false>(op);
}

}  // namespace tw::gpu
