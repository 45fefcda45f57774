#pragma once

#include <type_traits>

#include "targets/cuda/kernels/expression.cuh"
#include "targets/cuda/kernels/left_operand.cuh"
#include "targets/cuda/kernels/tensor_cores.cuh"
#include "targets/cuda/kernels/weight_blocks.cuh"

namespace tw::gpu {

/// Rows times staged weights. A strip is the tensor cores' left operand and eight rows are their
/// right one, so a single row wastes little. Each warp takes one strip, and warps that share one
/// take turns with its blocks.
///
/// The rows go to shared memory in 16 bits, a *chunk* of blocks at a time. If a row's chunk is too
/// large or too small for float16, the chunk is loaded again with that row scaled by a power of
/// two.
template <Int kMostRows>
class PackedMultiplier {
 public:
  __device__ PackedMultiplier(Task& task, const PackedProduct& op)
      : task_(task),
        op_(op),
        notes_(*task.scratch<Notes>()),
        body_(task.scratch<std::byte>() + kProductNoteBytes),
        pitch_(chunk_pitch(op.chunk_blocks)),
        strips_(units_in(op.columns, kStripColumns)),
        ways_(kWarps / strips_) {}

  __device__ __forceinline__ void run() {
    if (op_.left.gain != nullptr) take_statistics(op_.left, op_.rows, op_.inner, notes_.statistics);
    float totals[kTiles][4] = {};
    const Int blocks = op_.blocks;
#pragma unroll 1
    for (Int first = 0; first < blocks; first += op_.chunk_blocks) {
      const Int count = min(op_.chunk_blocks, blocks - first);
      const bool is_scaled = load_chunk(first, count);
      float sums[kTiles][4] = {};
      switch (op_.packing) {
        case Packing::kBF16: multiply_chunk<Packing::kBF16>(count, sums); break;
        case Packing::kInt8: multiply_chunk<Packing::kInt8>(count, sums); break;
        case Packing::kInt4: multiply_chunk<Packing::kInt4>(count, sums); break;
        default: multiply_chunk<Packing::kF16>(count, sums); break;
      }
      for_each_sum([&](Int tile, Int i, Int row, Int /*column*/) {
        totals[tile][i] +=
            sums[tile][i] * op_.decoding.factor * (is_scaled ? 1 / scale_of(row) : 1);
      });
      __syncthreads();  // The chunk is free.
    }
    finish(totals);
  }

 private:
  static constexpr Int kTileRows = 8;
  static constexpr Int kTiles = kMostRows / kTileRows;
  static constexpr Int kSumPitch = kStripColumns + 4;  // So that a warp's stores share no bank.

  struct Notes {
    RowStatistics statistics;
    std::uint32_t largest[kMostRows];  // The bits of each row's largest magnitude in the chunk.
  };
  static_assert(sizeof(Notes) <= kProductNoteBytes);

  /// Calls `visit(tile, i, row, column)` for each of this lane's sums.
  template <class Visit>
  __device__ __forceinline__ void for_each_sum(Visit visit) const {
#pragma unroll
    for (Int tile = 0; tile < kTiles; ++tile) {
#pragma unroll
      for (Int i = 0; i < 4; ++i) {
        const Int row = tile * kTileRows + lane_id() % 4 * 2 + i % 2;
        if (row < op_.rows) visit(tile, i, row, lane_id() / 4 + i / 2 * 8);
      }
    }
  }

  /// One, if the row's largest value is from 2^-12 to 2^15, or zero, or not finite.
  __device__ __forceinline__ float scale_of(Int row) const {
    constexpr Int kBias = 127;
    const std::uint32_t bits = notes_.largest[row];
    const Int power = static_cast<Int>(bits >> 23) - kBias;
    if (bits == 0 || power > kBias || (power >= -12 && power < 15)) return 1;
    return bits_as<float>((kBias + min(10 - power, kBias - 1)) << 23);
  }

  /// Returns whether any row is scaled.
  __device__ __forceinline__ bool load_chunk(Int first, Int blocks) {
    const Left& left = op_.left;
    const auto any_values = [&](Int row, Int k) {
      return left_values(left, notes_.statistics, row, k, op_.inner);
    };
    const auto dense_values = [&](const float* row, Int k) {
      return load_four(row, 1, k, op_.inner, true);
    };
    const auto dense_row = [&](Int row, Int k) {
      return dense_values(&element(left.view, {0, 0, row, 0}), k);
    };
    const auto as_loaded = [](float4 x, Int /*row*/) { return x; };

    if (thread_id() < kMostRows) notes_.largest[thread_id()] = 0;
    __syncthreads();
    if (!left.is_vector || left.windows.channels != 0) {
      store_rows<1, true>(first, blocks, any_values, as_loaded);
    } else if (left.gain == nullptr) {
      store_rows<8, true>(first, blocks, dense_row, as_loaded);
    } else {
      struct Loaded {
        float4 x, gain, bias;
      };
      store_rows<2, true>(
          first, blocks,
          [&](Int row, Int k) {
            return Loaded{dense_row(row, k), dense_values(left.gain, k),
                          dense_values(left.bias, k)};
          },
          [&](const Loaded& in, Int row) {
            const RowStatistics& statistics = notes_.statistics;
            return float4{normalized(statistics, row, in.x.x, in.gain.x, in.bias.x),
                          normalized(statistics, row, in.x.y, in.gain.y, in.bias.y),
                          normalized(statistics, row, in.x.z, in.gain.z, in.bias.z),
                          normalized(statistics, row, in.x.w, in.gain.w, in.bias.w)};
          });
    }
    __syncthreads();

    bool is_scaled = false;
    for (Int row = lane_id(); row < op_.rows; row += kLanes) is_scaled |= scale_of(row) != 1;
    if (!__any_sync(kAllLanes, is_scaled)) return false;
    store_rows<1, false>(first, blocks, any_values, [&](float4 x, Int row) {
      const float scale = scale_of(row);
      return float4{x.x * scale, x.y * scale, x.z * scale, x.w * scale};
    });
    __syncthreads();
    return true;
  }

  /// A warp takes a segment of a row at a time, and has `kBatch` of them on their way.
  template <Int kBatch, bool kMeasures, class Load, class Finish>
  __device__ __forceinline__ void store_rows(Int first, Int blocks, Load load, Finish finish) {
    const Int segments = units_in(blocks * kBlockRows, kSegment);
    const Int units = op_.rows * segments;
    const auto place_of = [&](Int unit) { return unit % segments * kSegment + 4 * lane_id(); };
#pragma unroll 1
    for (Int start = warp_id(); start < units; start += kBatch * kWarps) {
      decltype(load(0, 0)) loaded[kBatch];
#pragma unroll
      for (Int i = 0; i < kBatch; ++i) {
        const Int unit = min(start + i * kWarps, units - 1);
        loaded[i] = load(unit / segments, first * kBlockRows + place_of(unit));
      }
#pragma unroll
      for (Int i = 0; i < kBatch; ++i) {
        const Int unit = start + i * kWarps;
        if (unit >= units) break;
        const Int row = unit / segments;
        const bool is_used = place_of(unit) < blocks * kBlockRows;
        float4 x = is_used ? finish(loaded[i], row) : float4{};
        if (op_.decoding.is_mixed)
          x = mixed(x, op_.decoding, first * kBlockRows + place_of(unit), op_.inner);
        store<kMeasures>(row, place_of(unit), x);
      }
    }
  }

  template <bool kMeasures>
  __device__ __forceinline__ void store(Int row, Int place, float4 x) {
    auto& to = *reinterpret_cast<uint2*>(body_ + row * pitch_ + 2 * place);
    if (op_.packing == Packing::kBF16) {
      to = {bits_as<std::uint32_t>(__floats2bfloat162_rn(x.x, x.y)),
            bits_as<std::uint32_t>(__floats2bfloat162_rn(x.z, x.w))};
      return;
    }
    to = {bits_as<std::uint32_t>(__floats2half2_rn(x.x, x.y)),
          bits_as<std::uint32_t>(__floats2half2_rn(x.z, x.w))};
    if (!kMeasures) return;
    const float own = fmaxf(fmaxf(fabsf(x.x), fabsf(x.y)), fmaxf(fabsf(x.z), fabsf(x.w)));
    const std::uint32_t largest = __reduce_max_sync(kAllLanes, bits_as<std::uint32_t>(own));
    if (lane_id() == 0) atomicMax(&notes_.largest[row], largest);
  }

  /// Both operands give lane 4 g + t the values 8 t to 8 t + 7 of a block. That is not the order in
  /// which the tensor cores count them, but a sum does not mind.
  template <Packing kPacking>
  __device__ __forceinline__ void multiply_chunk(Int blocks, float (&sums)[kTiles][4]) {
    using Instruction =
        std::conditional_t<kPacking == Packing::kBF16, cute::SM80_16x8x16_F32BF16BF16F32_TN,
                           cute::SM80_16x8x16_F32F16F16F32_TN>;
    const Int g = lane_id() / 4;
    const Int t = lane_id() % 4;
    const Int way = warp_id() / strips_;
    const Int rows = op_.rows;
    const Int page_blocks = op_.page_blocks;
    const auto table = bits_as<uint4>(op_.decoding.levels);
#pragma unroll 1
    for (Int first = 0; first < blocks; first += page_blocks) {
      const std::byte* strip =
          task_.next_page<std::byte>() + warp_id() % strips_ * page_blocks * block_bytes(kPacking);
      const Int end = way < ways_ ? min(page_blocks, blocks - first) : 0;
#pragma unroll 2
      for (Int i = way; i < end; i += ways_) {
        const Pairs low = weights_of<kPacking>(strip + i * block_bytes(kPacking), g, t, table);
        const Pairs high = weights_of<kPacking>(strip + i * block_bytes(kPacking), g + 8, t, table);
#pragma unroll
        for (Int tile = 0; tile < kTiles; ++tile) {
          if (tile * kTileRows >= rows) break;
          const std::byte* row = body_ + min(tile * kTileRows + g, rows - 1) * pitch_;
          const uint4 x = reinterpret_cast<const uint4*>(row)[(first + i) * 4 + t];
          issue<Instruction>(sums[tile], {low.at[0], high.at[0], low.at[1], high.at[1]},
                             {x.x, x.y});
          issue<Instruction>(sums[tile], {low.at[2], high.at[2], low.at[3], high.at[3]},
                             {x.z, x.w});
        }
      }
    }
  }

  /// Adds up the warps that share a strip, always in the same order.
  __device__ __forceinline__ void finish(const float (&totals)[kTiles][4]) {
    auto* by_warp = reinterpret_cast<float(*)[kMostRows][kSumPitch]>(body_);
    for_each_sum([&](Int tile, Int i, Int row, Int column) {
      by_warp[warp_id()][row][column] = totals[tile][i];
    });
    __syncthreads();
    write_results<kTiles>(
        op_.out, {1, 1, op_.rows, op_.columns}, op_.epilogue, [&](const Index& at) {
          const Int column = at.along[kColumnAxis];
          float sum = 0;
#pragma unroll 1
          for (Int warp = column / kStripColumns; warp < ways_ * strips_; warp += strips_)
            sum += by_warp[warp][at.along[kRowAxis]][column % kStripColumns];
          return sum;
        });
  }

  Task& task_;
  const PackedProduct& op_;
  Notes& notes_;
  std::byte* body_;  // The chunk, and in the end the sums.
  Int pitch_;
  Int strips_;
  Int ways_;  // Warps for each strip.
};

/// The norm's and the epilogue's constants were last read a whole run ago, and have left L2.
__device__ inline void prefetch_constants(const PackedProduct& op) {
  if (op.left.gain != nullptr) {
    prefetch_bytes(op.left.gain, 4 * op.inner);
    prefetch_bytes(op.left.bias, 4 * op.inner);
  }
  if (op.epilogue.count == 0) return;
  for (const Expression::Argument& argument : op.epilogue.steps[0].arguments) {
    if (argument.kind == Expression::Argument::kView && argument.view.strides[kRowAxis] == 0)
      prefetch_bytes(argument.view.data, 4 * op.columns * argument.view.strides[kColumnAxis]);
  }
}

}  // namespace tw::gpu
