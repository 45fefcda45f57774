#pragma once

#include "targets/cuda/kernels/expression.cuh"
#include "targets/cuda/kernels/left_chunk.cuh"

namespace tw::gpu {

/// Up to eight rows times staged weights, as fast as those arrive. Strips come one after another,
/// and all warps share each page. Each warp leaves its sums in shared memory, so none waits for
/// another until the end.
class FewRowMultiplier {
 public:
  __device__ __forceinline__ FewRowMultiplier(Task& task, const PackedProduct& op)
      : task_(task),
        op_(op),
        pitch_(chunk_pitch(op.rows)),
        sums_(reinterpret_cast<float*>(LeftChunk::body() + op.chunk_blocks * pitch_)) {}

  __device__ __forceinline__ void run() const {
    const Left& left = op_.left;
    prefetch_constants(op_);
    const Int own_row = min(LeftChunk::row_of_warp(op_), op_.rows - 1);
    const Int live_parts = left.parts.count != 0 ? MergedFour::live_parts(left.parts, own_row) : 0;
    const float* early_at = early_address(cell_of(op_, first_unit()));
    if (!task_.await_producers()) return;

    const float early = early_at != nullptr ? *early_at : 0;
    if (left.bias != nullptr)
      take_statistics(left, op_.rows, op_.inner, LeftChunk::notes().statistics);
    bool is_scaled = false;
#pragma unroll 1
    for (Int first = 0; first < op_.matrices[0].blocks; first += op_.chunk_blocks) {
#pragma unroll 1
      for (Int matrix = 0; matrix < (op_.has_gate ? 2 : 1); ++matrix) {
        const LeftChunk chunk(op_, matrix, first, pitch_);
        if (matrix == 0 || !op_.gate_shares_chunk) {
          if (first + matrix != 0) Task::sync();  // The last chunk is free.
          chunk.load_few_rows(live_parts);
          is_scaled = chunk.finish();
        }
        with_packing(chunk.matrix().packing, [&](auto packing) {
          multiply<decltype(packing)::value>(chunk, is_scaled, sums_of(matrix, 0, 0), first == 0);
        });
      }
    }
    Task::sync();
    write_results(early);
  }

 private:
  static constexpr Int kRowFloats = kWarps * kStripColumns;

  __device__ static Int first_unit() { return thread_id() / kStripColumns; }
  /// [warps, columns]
  __device__ float* sums_of(Int matrix, Int strip, Int row) const {
    return sums_ + ((matrix * op_.strips + strip) * op_.rows + row) * kRowFloats;
  }
  __device__ __forceinline__ const float* early_address(Cell cell) const {
    return op_.early.data != nullptr && has_cell(op_, cell) ? &element(op_.early, cell) : nullptr;
  }

  template <Packing kPacking>
  __device__ __forceinline__ void multiply(const LeftChunk& chunk, bool is_scaled, float* to,
                                           bool is_first) const {
    const Int g = lane_id() / 4;
    const Int t = lane_id() % 4;
    const Int rows = op_.rows;
    const std::byte* left =
        LeftChunk::body() + warp_id() * pitch_ + (min(g, rows - 1) * 4 + t) * 16;
    const float factors[2] = {chunk.factor_of(min(2 * t, rows - 1), is_scaled),
                              chunk.factor_of(min(2 * t + 1, rows - 1), is_scaled)};
    const auto table = bits_as<uint4>(chunk.matrix().decoding.levels);
    PageReader pages = task_.crew().reader();
    to += 2 * t * kRowFloats + warp_id() * kStripColumns + g;
#pragma unroll 1
    for (Int strips = op_.strips; strips > 0; --strips, to += rows * kRowFloats) {
      float sums[2][4] = {};  // Two, so that a product need not wait for the one before.
      multiply_strip<kPacking>(pages, left, chunk.blocks(), table, sums);
#pragma unroll
      for (Int i = 0; i < 4; ++i) {
        if (2 * t + i % 2 >= rows) continue;
        float& total = to[i % 2 * kRowFloats + i / 2 * 8];
        total = (sums[0][i] + sums[1][i]) * factors[i % 2] + (is_first ? 0 : total);
      }
    }
  }

  /// The page loop.
  template <Packing kPacking>
  __device__ __forceinline__ void multiply_strip(PageReader& pages, const std::byte* left,
                                                 Int blocks, uint4 table,
                                                 float (&sums)[2][4]) const {
    constexpr Int kPageBlocks = blocks_in_page(kPacking);
    const Int step = kWarps * pitch_;
    const auto take = [&](const std::byte* block, const std::byte* rows) {
      const WeightBlock<kPacking> weights(block, table);
      const uint4 x = *reinterpret_cast<const uint4*>(rows);
      weights.template multiply<0>(sums[0], x);
      weights.template multiply<1>(sums[1], x);
    };
#pragma unroll 1
    for (Int rest = blocks - warp_id(); rest > -warp_id(); rest -= kPageBlocks) {
      const std::byte* block = pages.take() + warp_id() * block_bytes(kPacking);
      if constexpr (kPageBlocks == 2 * kWarps) {
        if (rest > kWarps) {
          take(block, left);
          take(block + kWarps * block_bytes(kPacking), left + step);
        } else if (rest > 0) {
          take(block, left);
        }
        left += 2 * step;
      } else {
#pragma unroll 1
        for (Int own = min(rest, kPageBlocks); own > 0; own -= kWarps) {
          take(block, left);
          block += kWarps * block_bytes(kPacking);
          left += step;
        }
      }
      pages.release();
    }
  }

  __device__ __forceinline__ float inverse_rms(Int row) const {
    if (op_.left.gain == nullptr || op_.left.bias != nullptr) return 1;
    const Int bits = LeftChunk::way_bits(op_);
    float squares = 0;
#pragma unroll
    for (Int warp = 0; warp < kWarps; ++warp)
      squares += warp >> bits == row ? LeftChunk::notes().squares[warp] : 0;
    return rsqrtf(__fdividef(squares, static_cast<float>(op_.inner)) + op_.left.epsilon);
  }

  /// Adds up the warps, always in the same order.
  __device__ __forceinline__ void write_results(float early) const {
#pragma unroll 1
    for (Int unit = first_unit(); unit < op_.strips << op_.row_bits; unit += kUnitsAtOnce) {
      const Cell at[1] = {cell_of(op_, unit)};
      if (!has_cell(op_, at[0])) continue;
      if (unit >= kUnitsAtOnce && op_.early.data != nullptr) early = element(op_.early, at[0]);
      const float scale = inverse_rms(at[0].row);
      float result = 1;
#pragma unroll 1
      for (Int matrix = op_.has_gate ? 1 : 0; matrix >= 0; --matrix) {
        const float* by_warp =
            sums_of(matrix, unit >> op_.row_bits, at[0].row) + thread_id() % kStripColumns;
        float value[1] = {};
#pragma unroll
        for (Int warp = 0; warp < kWarps; ++warp) value[0] += by_warp[warp * kStripColumns];
        value[0] *= scale;
        const Int end = matrix == 1 ? op_.gate_steps : op_.epilogue.count;
#pragma unroll 1
        for (Int step = matrix == 1 ? 0 : op_.gate_steps; step < end; ++step)
          apply_step(op_.epilogue.steps[step], at, value, early);
        result *= value[0];
      }
      element(op_.out, at[0]) = result;
    }
  }

  Task& task_;
  const PackedProduct& op_;
  Int pitch_;
  float* sums_;  // They follow the chunk.
};

}  // namespace tw::gpu
