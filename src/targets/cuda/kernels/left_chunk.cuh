#pragma once

#include "targets/cuda/kernels/left_operand.cuh"
#include "targets/cuda/kernels/weight_blocks.cuh"

namespace tw::gpu {

struct ProductNotes {
  RowStatistics statistics;
  // By row, and then by the warps that share it.
  std::uint32_t largest[kMostRows];  // The bits of the largest magnitude in the chunk.
  float squares[kWarps];             // Summed over all chunks so far.
};
static_assert(sizeof(ProductNotes) <= kProductNoteBytes);

/// Some blocks of a packed product's left operand, on their way into shared memory in 16 bits. If a
/// row is too large or too small for float16 there, they are loaded again with that row scaled by a
/// power of two.
///
/// A warp takes a *segment* of a row at a time. Up to four rows have several warps each: their
/// *ways*.
///
/// It copies what the usual paths need into registers, so one that is made before the gate starts
/// its loads as soon as that opens.
class LeftChunk {
 public:
  __device__ __forceinline__ LeftChunk(const PackedProduct& op, Int matrix, Int first_block)
      : op_(&op),
        matrix_(matrix),
        first_(first_block * kBlockRows),
        blocks_(min(op.chunk_blocks, op.matrices[matrix].blocks - first_block)),
        end_(min(op.inner, first_ + blocks_ * kBlockRows)),
        rows_(op.rows),
        way_bits_(way_bits(op)),
        pitch_(op.chunk_pitch),
        reading_(op.matrices[matrix].reading),
        packing_(op.matrices[matrix].packing),
        factor_(op.matrices[matrix].decoding.factor),
        data_(static_cast<const float*>(op.left.view.data)),
        row_stride_(op.left.view.strides[kRowAxis]),
        gain_(op.left.gain) {}

  __device__ static ProductNotes& notes() { return *Task::scratch<ProductNotes>(); }
  __device__ static std::byte* body() { return Task::scratch<std::byte>() + kProductNoteBytes; }
  __device__ static Int way_bits(const PackedProduct& op) { return max(3 - op.row_bits, 0); }
  /// For a product of few rows.
  __device__ static Int row_of_warp(const PackedProduct& op) { return warp_id() >> way_bits(op); }

  __device__ Int blocks() const { return blocks_; }
  __device__ Int pitch() const { return pitch_; }
  __device__ Packing packing() const { return packing_; }
  __device__ const Decoding& decoding() const { return op_->matrices[matrix_].decoding; }

  // One of these two loads it, and `finish` follows.

  /// `live_parts` is that of this warp's row, if it merges parts.
  __device__ __forceinline__ void load_few_rows(Int live_parts) const {
    if (reading_ == Reading::kWithGain) return load_with_gain();
    if (reading_ == Reading::kMerged) return load_merged(live_parts);
    load_many_rows<1, 8>();
  }

  /// With so many loads of each thread on their way at once.
  template <Int kRows, Int kSegments>
  __device__ __forceinline__ void load_many_rows() const {
    if (reading_ != Reading::kDense) return load_rarer(*op_, matrix_, first_ / kBlockRows);
    store_rows<kRows, kSegments, false>([&](Int row, Int k) { return four_of(row_start(row), k); },
                                        AsLoaded());
  }

  /// It has a barrier. Returns whether any row is scaled.
  __device__ __forceinline__ bool finish() const {
    Task::sync();
    bool is_scaled = false;
    const Int notes_used = rows_ << way_bits_;
#pragma unroll
    for (Int i = lane_id(); i < kMostRows; i += kLanes)
      is_scaled |= i < notes_used && !fits(notes().largest[i]);
    if (!__any_sync(kAllLanes, is_scaled)) return false;
    load_scaled(*op_, matrix_, first_ / kBlockRows);
    return true;
  }

  /// What a row's sums over this chunk have to be multiplied by.
  __device__ __forceinline__ float factor_of(Int row, bool is_scaled) const {
    return is_scaled ? factor_ * power_of_two(-power_for(*op_, row)) : factor_;
  }

 private:
  using Reading = PackedProduct::Reading;
  static constexpr Int kSegment = 4 * kLanes;

  struct AsLoaded {
    __device__ float4 operator()(float4 x, Int /*row*/) const { return x; }
  };

  /// From 2^-12 to 2^15, or zero, or not finite.
  __device__ static bool fits(std::uint32_t largest) {
    const Int power = power_in(largest);
    return largest == 0 || power > kExponentBias || (power >= -12 && power < 15);
  }
  /// By which a row is scaled.
  static __device__ __noinline__ Int power_for(const PackedProduct& op, Int row) {
    std::uint32_t largest = 0;
#pragma unroll 1
    for (Int i = row << way_bits(op); i < (row + 1) << way_bits(op); ++i)
      largest = max(largest, notes().largest[i]);
    return fits(largest) ? 0 : min(10 - power_in(largest), kLargestPower);
  }

  __device__ const float* row_start(Int row) const { return data_ + row * row_stride_; }
  __device__ __forceinline__ float4 four_of(const float* row, Int k) const {
    return load_four(row, 1, k, end_, true);
  }

  /// Of a row that may be null. One condition makes a predicated load, where two make branches.
  __device__ __forceinline__ float4 four_or_ones(const float* row, Int k) const {
    float4 x{1, 1, 1, 1};
    if (k < (row != nullptr ? end_ : 0)) x = *in_global(reinterpret_cast<const float4*>(row + k));
    return x;
  }

  /// An RMS norm takes no pass of its own: the product divides its results by the root mean square.
  __device__ __forceinline__ void load_with_gain() const {
    struct Loaded {
      float4 x, gain;
    };
    float squares = 0;
    store_rows<1, 4, true>(
        [&](Int row, Int k) {
          return Loaded{four_of(row_start(row), k), four_or_ones(gain_, k)};
        },
        [&](const Loaded& in, Int /*row*/) {
          squares += in.x.x * in.x.x + in.x.y * in.x.y + in.x.z * in.x.z + in.x.w * in.x.w;
          return times(in.x, in.gain);
        });
    if (gain_ == nullptr || matrix_ != 0) return;
    squares = sum_of_lanes(squares);
    float& note = notes().squares[warp_id()];
    if (lane_id() == 0) note = first_ == 0 ? squares : note + squares;
  }

  __device__ __forceinline__ void load_merged(Int live_parts) const {
    struct Loaded {
      MergedFour four;
      bool is_past_end;
    };
    store_rows<1, 2, true>(
        [&](Int row, Int k) {
          return Loaded{{op_->left.view, op_->left.parts, row, k < end_ ? live_parts : 0, k},
                        k >= end_};
        },
        [](const Loaded& in, Int /*row*/) { return in.is_past_end ? float4{} : in.four.value(); });
  }

  __device__ __forceinline__ float4 any_four(Int row, Int k) const {
    return left_values(op_->left, notes().statistics, row, k, end_);
  }

  static __device__ __noinline__ void load_rarer(const PackedProduct& op, Int matrix,
                                                 Int first_block) {
    const LeftChunk chunk(in_shared(op), matrix, first_block);
    const Left& left = chunk.op_->left;
    if (chunk.reading_ == Reading::kAny)
      return chunk.store_rows<1, 1, true>([&](Int row, Int k) { return chunk.any_four(row, k); },
                                          AsLoaded());
    struct Loaded {
      float4 x, gain, bias;
    };
    const bool has_norm = left.gain != nullptr;
    chunk.store_rows<1, 3, true>(
        [&](Int row, Int k) {
          const float4 x = chunk.four_of(chunk.row_start(row), k);
          return has_norm ? Loaded{x, chunk.four_of(left.gain, k), chunk.four_of(left.bias, k)}
                          : Loaded{x, {}, {}};
        },
        [&](const Loaded& in, Int row) {
          return has_norm ? notes().statistics.rows[row].apply(in.x, in.gain, in.bias) : in.x;
        });
  }

  static __device__ __noinline__ void load_scaled(const PackedProduct& op, Int matrix,
                                                  Int first_block) {
    const LeftChunk chunk(op, matrix, first_block);
    chunk.store_rows<1, 1, true, false>(
        [&](Int row, Int k) { return chunk.any_four(row, k); },
        [&](float4 x, Int row) { return times(x, power_of_two(power_for(op, row))); });
    Task::sync();
  }

  /// `load(row, k)` starts all loads of a batch before `finish(loaded, row)` waits for any.
  /// Together they give four values, with zeros past the end.
  template <Int kRows, Int kSegments, bool kMayMix, bool kMeasures = true, class Load, class Finish>
  __device__ __forceinline__ void store_rows(Load load, Finish finish) const {
    const Int bits = way_bits_;
    const Int way = warp_id() & ((1 << bits) - 1);
    const Int row_step = kWarps >> bits;
    const Int step = kSegment << bits;
    const Int rows = rows_;
    const Int width = blocks_ * kBlockRows;
    const bool is_bf16 = packing_ == Packing::kBF16;
    const bool mixes = kMayMix && decoding().is_mixed;
    const float* balance = mixes ? decoding().balance : nullptr;
#pragma unroll 1
    for (Int first_row = warp_id() >> bits; first_row < rows; first_row += kRows * row_step) {
      float largest[kRows] = {};
#pragma unroll 1
      for (Int start = way * kSegment; start < width; start += kSegments * step) {
        decltype(load(0, 0)) loaded[kSegments][kRows];
        float4 balances[kSegments];
#pragma unroll
        for (Int s = 0; s < kSegments; ++s) {
          const Int k = first_ + start + s * step + 4 * lane_id();
          balances[s] = four_or_ones(balance, k);
#pragma unroll
          for (Int r = 0; r < kRows; ++r)
            loaded[s][r] = load(min(first_row + r * row_step, rows - 1), k);
        }
#pragma unroll
        for (Int s = 0; s < kSegments; ++s) {
          if (s > 0 && start + s * step >= width) break;
          const Int place = start + s * step + 4 * lane_id();
          std::byte* to = body() + place / kBlockRows * pitch_ + 2 * (place % kBlockRows);
#pragma unroll
          for (Int r = 0; r < kRows; ++r) {
            const Int row = first_row + r * row_step;
            float4 x = finish(loaded[s][r], min(row, rows - 1));
            if (mixes) x = mixed(x, balances[s]);
            largest[r] = fmaxf(largest[r],
                               fmaxf(fmaxf(fabsf(x.x), fabsf(x.y)), fmaxf(fabsf(x.z), fabsf(x.w))));
            if (place < width && (r == 0 || row < rows))
              *reinterpret_cast<uint2*>(to + row * 2 * kBlockRows) = {to_pair({x.x, x.y}, is_bf16),
                                                                      to_pair({x.z, x.w}, is_bf16)};
          }
        }
      }
#pragma unroll
      for (Int r = 0; r < kRows && kMeasures; ++r) {
        const Int row = first_row + r * row_step;
        const std::uint32_t most = __reduce_max_sync(kAllLanes, bits_as<std::uint32_t>(largest[r]));
        if (lane_id() == 0 && row < rows) notes().largest[(row << bits) + way] = is_bf16 ? 0 : most;
      }
    }
  }

  const PackedProduct* op_;
  Int matrix_;
  Int first_, blocks_, end_;
  Int rows_, way_bits_, pitch_;
  Reading reading_;
  Packing packing_;
  float factor_;
  const float* data_;
  Int row_stride_;
  const float* gain_;
};

/// What a product reads beside its operands was last read a whole run ago, and has left L2.
__device__ inline void prefetch_constants(const PackedProduct& op) {
  for (const float* row : {op.left.gain, op.left.bias, op.matrices[0].decoding.balance,
                           op.matrices[1].decoding.balance}) {
    if (row != nullptr) prefetch_floats(row, op.inner);
  }
  if (op.epilogue.count == 0) return;
  for (const Expression::Argument& argument : op.epilogue.steps[0].arguments) {
    if (argument.view.data != nullptr && argument.view.strides[kRowAxis] == 0)
      prefetch_floats(static_cast<const float*>(argument.view.data),
                      op.columns * argument.view.strides[kColumnAxis]);
  }
}

/// Half a warp writes one row of one strip: a *unit*. Finding its place takes no division.
inline constexpr Int kUnitsAtOnce = kThreads / kStripColumns;
__device__ __forceinline__ Cell cell_of(const PackedProduct& op, Int unit) {
  return {unit & ((1 << op.row_bits) - 1),
          (unit >> op.row_bits) * kStripColumns + thread_id() % kStripColumns};
}
__device__ __forceinline__ bool has_cell(const PackedProduct& op, Cell cell) {
  return cell.row < op.rows && cell.column < op.columns;
}

}  // namespace tw::gpu
