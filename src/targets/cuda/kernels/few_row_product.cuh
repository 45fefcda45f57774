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
        rows_(op.rows),
        strips_(op.strips),
        sums_(reinterpret_cast<float*>(LeftChunk::body() + op.chunk_blocks * op.chunk_pitch)) {}

  __device__ __forceinline__ void run() const {
    const Left& left = op_.left;
    prefetch_constants(op_);
    const Int own_row = min(LeftChunk::row_of_warp(op_), rows_ - 1);
    const Int live_parts = left.parts.count != 0 ? MergedFour::live_parts(left.parts, own_row) : 0;
    const bool takes_statistics = left.bias != nullptr;
    const Int matrices = op_.has_gate ? 2 : 1;
    const Int blocks = op_.matrices[0].blocks;
    const Int chunk_blocks = op_.chunk_blocks;
    LeftChunk chunk(op_, 0, 0);
    Result result = result_of(thread_id() / kStripColumns);
    if (!task_.await_producers()) return;

    result.load_early();
    if (takes_statistics) take_statistics(left, rows_, op_.inner, LeftChunk::notes().statistics);
    bool is_scaled = false;
#pragma unroll 1
    for (Int first = 0, matrix = 0;; chunk = LeftChunk(op_, matrix, first)) {
      if (matrix == 0 || !op_.gate_shares_chunk) {
        if (first + matrix != 0) Task::sync();  // The last chunk is free.
        chunk.load_few_rows(live_parts);
        is_scaled = chunk.finish();
      }
      with_packing(chunk.packing(), [&](auto packing) {
        multiply<decltype(packing)::value>(chunk, is_scaled, sums_of(matrix, 0, 0), first == 0);
      });
      if (++matrix < matrices) continue;
      matrix = 0;
      if ((first += chunk_blocks) >= blocks) break;
    }
    Task::sync();
#pragma unroll 1
    for (;; result.load_early()) {
      if (result.to != nullptr) *result.to = value_of(result);
      if (result.is_last) break;
      result = result_of(result.unit + kUnitsAtOnce);
    }
  }

 private:
  static constexpr Int kRowFloats = kWarps * kStripColumns;

  /// One that this thread writes. Most threads have one at most.
  struct Result {
    Int unit;
    bool is_last;
    Cell cell;
    const float* sums;
    float* to;  // Null if the cell is outside the task.
    const float* early_at;
    float early = 0;

    __device__ __forceinline__ void load_early() {
      early = early_at != nullptr ? *in_global(early_at) : 0;
    }
  };

  /// [warps, columns]
  __device__ float* sums_of(Int matrix, Int strip, Int row) const {
    return sums_ + ((matrix * strips_ + strip) * rows_ + row) * kRowFloats;
  }

  __device__ __forceinline__ Result result_of(Int unit) const {
    const Cell cell = cell_of(op_, unit);
    const bool is_inside = has_cell(op_, cell);
    return {unit,
            unit + kUnitsAtOnce >= strips_ << op_.row_bits,
            cell,
            sums_of(0, unit >> op_.row_bits, cell.row) + thread_id() % kStripColumns,
            is_inside ? &element(op_.out, cell) : nullptr,
            is_inside && op_.early.data != nullptr ? &element(op_.early, cell) : nullptr};
  }

  template <Packing kPacking>
  __device__ __forceinline__ void multiply(const LeftChunk& chunk, bool is_scaled, float* to,
                                           bool is_first) const {
    const Int rows = rows_;
    const std::byte* left =
        LeftChunk::body() + warp_id() * chunk.pitch() + (min(g(), rows - 1) * 4 + t()) * 16;
    const float factors[2] = {chunk.factor_of(min(2 * t(), rows - 1), is_scaled),
                              chunk.factor_of(min(2 * t() + 1, rows - 1), is_scaled)};
    const auto table = bits_as<uint4>(chunk.decoding().levels);
    PageReader pages = task_.crew().reader();
    to += 2 * t() * kRowFloats + warp_id() * kStripColumns + g();
#pragma unroll 1
    for (Int strips = strips_; strips > 0; --strips, to += rows * kRowFloats) {
      float sums[2][4] = {};  // Two, so that a product need not wait for the one before.
      multiply_strip<kPacking>(pages, left, chunk, table, sums);
#pragma unroll
      for (Int i = 0; i < 4; ++i) {
        if (2 * t() + i % 2 >= rows) continue;
        float& total = to[i % 2 * kRowFloats + i / 2 * 8];
        total = (sums[0][i] + sums[1][i]) * factors[i % 2] + (is_first ? 0 : total);
      }
    }
  }

  /// The page loop.
  template <Packing kPacking>
  __device__ __forceinline__ void multiply_strip(PageReader& pages, const std::byte* left,
                                                 const LeftChunk& chunk, uint4 table,
                                                 float (&sums)[2][4]) const {
    constexpr Int kPageBlocks = blocks_in_page(kPacking);
    const Int step = kWarps * chunk.pitch();
    const auto take = [&](const std::byte* block, const std::byte* rows) {
      const WeightBlock<kPacking> weights(block, table);
      const uint4 x = *reinterpret_cast<const uint4*>(rows);
      weights.template multiply<0>(sums[0], x);
      weights.template multiply<1>(sums[1], x);
    };
    Int rest = chunk.blocks() - warp_id();  // From this warp's next block on.
#pragma unroll 1
    for (Int count = units_in(chunk.blocks(), kPageBlocks); count > 0;
         --count, rest -= kPageBlocks) {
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
    const Int bits = LeftChunk::way_bits(op_);
    float squares = 0;
#pragma unroll
    for (Int warp = 0; warp < kWarps; ++warp)
      squares += warp >> bits == row ? LeftChunk::notes().squares[warp] : 0;
    return rsqrtf(__fdividef(squares, static_cast<float>(op_.inner)) + op_.left.epsilon);
  }

  /// Always in the same order.
  __device__ __forceinline__ static float add_up_warps(const float* sums) {
    const auto of = [&](Int warp) { return sums[warp * kStripColumns]; };
    static_assert(kWarps == 8);
    return (of(0) + of(1)) + (of(2) + of(3)) + ((of(4) + of(5)) + (of(6) + of(7)));
  }

  /// The usual endings take no branch on their steps, each of which would wait for shared memory.
  __device__ __forceinline__ float value_of(const Result& result) const {
    using Ending = PackedProduct::Ending;
    const Ending ending = op_.ending;
    const bool divides = op_.left.gain != nullptr && op_.left.bias == nullptr;
    const float scale = divides ? inverse_rms(result.cell.row) : 1;
    const float own = add_up_warps(result.sums) * scale;
    if (ending == Ending::kAddEarly) return own + result.early;
    const float gate =
        op_.has_gate ? add_up_warps(result.sums + strips_ * rows_ * kRowFloats) * scale : 1;
    if (ending == Ending::kSiluGate) return own * (gate * sigmoid(gate));
    return apply_steps(op_, result.cell, {own, gate}, result.early);
  }

  static __device__ __noinline__ float apply_steps(const PackedProduct& arguments, Cell cell,
                                                   float2 own_and_gate, float early) {
    const PackedProduct& op = in_shared(arguments);
    float gate = own_and_gate.y;
    float value[1] = {gate};
#pragma unroll 1
    for (Int step = 0;; ++step) {
      if (step == op.gate_steps) {
        gate = value[0];
        value[0] = own_and_gate.x;
      }
      if (step == op.epilogue.count) return value[0] * gate;
      apply_step<1, Cell>(op.epilogue.steps[step], {cell}, value, early);
    }
  }

  Task& task_;
  const PackedProduct& op_;
  Int rows_, strips_;
  float* sums_;  // They follow the chunk.
};

}  // namespace tw::gpu
