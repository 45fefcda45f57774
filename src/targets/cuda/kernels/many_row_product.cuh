#pragma once

#include "targets/cuda/kernels/expression.cuh"
#include "targets/cuda/kernels/left_chunk.cuh"

/// More than eight rows times staged weights. Each warp takes one strip, and warps that share one
/// take turns with its blocks: those are its *ways*.
namespace tw::gpu {

/// In the end the warps' sums take the chunk's place.
struct ManyRowSums {
  float by_warp[kWarps][kMostRows]
               [kStripColumns + 4];  // The padding spreads stores over the banks.

  __device__ static ManyRowSums& in_scratch() {
    return *reinterpret_cast<ManyRowSums*>(LeftChunk::body());
  }
};
static_assert(kProductNoteBytes + sizeof(ManyRowSums) <= kLeastScratchBytes);

/// Adds up the ways, always in the same order. A thread takes `kCount` results at a time, so that
/// the epilogue's loads wait together.
template <Int kCount>
__device__ __noinline__ void write_many_rows(const PackedProduct& arguments, Int busy_warps) {
  const PackedProduct& op = in_shared(arguments);
#pragma unroll 1
  for (Int first = thread_id() / kStripColumns; first < op.strips << op.row_bits;
       first += kCount * kUnitsAtOnce) {
    Cell at[kCount];
    float values[kCount] = {};
#pragma unroll
    for (Int i = 0; i < kCount; ++i) {
      const Cell cell = cell_of(op, first + i * kUnitsAtOnce);
      at[i] = {min(cell.row, op.rows - 1), min(cell.column, op.columns - 1)};
    }
#pragma unroll 1
    for (Int warp = 0; warp < busy_warps; warp += op.strips) {
#pragma unroll
      for (Int i = 0; i < kCount; ++i) {
        const auto column = static_cast<unsigned>(at[i].column);
        values[i] += ManyRowSums::in_scratch()
                         .by_warp[warp + column / kStripColumns][at[i].row][column % kStripColumns];
      }
    }
#pragma unroll 1
    for (Int step = 0; step < op.epilogue.count; ++step)
      apply_step(op.epilogue.steps[step], at, values);
#pragma unroll
    for (Int i = 0; i < kCount; ++i) {
      if (has_cell(op, cell_of(op, first + i * kUnitsAtOnce))) element(op.out, at[i]) = values[i];
    }
  }
}

/// For up to `kTiles` tiles of eight rows. Rows past the last hold anything, and their sums are
/// dropped.
template <Int kTiles>
class ManyRowMultiplier {
 public:
  __device__ __forceinline__ ManyRowMultiplier(Task& task, const PackedProduct& op, Int ways,
                                               Int way)
      : task_(task), op_(op), ways_(ways), way_(way) {}

  /// It starts with the first chunk.
  __device__ __forceinline__ void run(LeftChunk chunk) const {
    float totals[kTiles][4] = {};
#pragma unroll 1
    for (Int first = 0;; chunk = LeftChunk(op_, 0, first)) {
      chunk.load_many_rows<kRowsAtOnce, 16 / kRowsAtOnce>();
      const bool is_scaled = chunk.finish();
      float sums[kTiles][4] = {};
      with_packing(chunk.packing(),
                   [&](auto packing) { multiply<decltype(packing)::value>(chunk, sums); });
      add_chunk(chunk, is_scaled, sums, totals);
      Task::sync();  // The chunk is free.
      if ((first += op_.chunk_blocks) >= op_.matrices[0].blocks) break;
    }
#pragma unroll
    for (Int i = 0; i < 4 * kTiles; ++i)
      ManyRowSums::in_scratch()
          .by_warp[warp_id()][row_of(i / 4, i % 4)][lane_id() / 4 + i % 4 / 2 * 8] =
          totals[i / 4][i % 4];
  }

 private:
  static constexpr Int kTileRows = 8;
  static constexpr Int kPitch = chunk_pitch(kTiles * kTileRows);
  static constexpr Int kRowsAtOnce = kTiles < 4 ? kTiles : 4;

  /// Of this lane's sum `i` in a tile.
  __device__ static Int row_of(Int tile, Int i) {
    return tile * kTileRows + lane_id() % 4 * 2 + i % 2;
  }

  /// The page loop. All loads of a block come first, and no product waits for the one before it.
  template <Packing kPacking>
  __device__ __forceinline__ void multiply(const LeftChunk& chunk, float (&sums)[kTiles][4]) const {
    const Int page_blocks = op_.page_blocks;
    const Int strip_start = (warp_id() - way_ * op_.strips) * page_blocks * block_bytes(kPacking);
    const auto table = bits_as<uint4>(chunk.decoding().levels);
    const std::byte* left = LeftChunk::body() + lane_id() * 16;
    PageReader pages = task_.crew().reader();
#pragma unroll 1
    for (Int blocks = chunk.blocks(); blocks > 0;
         blocks -= page_blocks, left += page_blocks * kPitch) {
      const std::byte* strip = pages.take() + strip_start;
      const Int end = way_ < ways_ ? min(page_blocks, blocks) : 0;
#pragma unroll 1
      for (Int i = way_; i < end; i += ways_) {
        const WeightBlock<kPacking> weights(strip + i * block_bytes(kPacking), table);
        uint4 rows[kTiles];
#pragma unroll
        for (Int tile = 0; tile < kTiles; ++tile)
          rows[tile] = reinterpret_cast<const uint4*>(left + i * kPitch)[tile * kLanes];
#pragma unroll
        for (Int tile = 0; tile < kTiles; ++tile)
          weights.template multiply<0>(sums[tile], rows[tile]);
#pragma unroll
        for (Int tile = 0; tile < kTiles; ++tile)
          weights.template multiply<1>(sums[tile], rows[tile]);
      }
      pages.release();
    }
  }

  __device__ __forceinline__ void add_chunk(const LeftChunk& chunk, bool is_scaled,
                                            float (&sums)[kTiles][4],
                                            float (&totals)[kTiles][4]) const {
    if (is_scaled) {
#pragma unroll
      for (Int i = 0; i < 2 * kTiles; ++i) {
        const float factor = chunk.factor_of(min(row_of(i / 2, i % 2), op_.rows - 1), true);
        sums[i / 2][i % 2] *= factor;
        sums[i / 2][2 + i % 2] *= factor;
      }
    }
    const float factor = is_scaled ? 1 : chunk.factor_of(0, false);
#pragma unroll
    for (Int i = 0; i < 4 * kTiles; ++i) totals[i / 4][i % 4] += sums[i / 4][i % 4] * factor;
  }

  Task& task_;
  const PackedProduct& op_;
  Int ways_, way_;
};

__device__ __forceinline__ void many_row_product(Task& task, const PackedProduct& op) {
  prefetch_constants(op);
  const Int ways = quotient(kWarps, op.strips);
  const Int way = quotient(warp_id(), op.strips);
  const Int rows = op.rows;
  const LeftChunk first(op, 0, 0);
  if (!task.await_producers()) return;

  if (rows <= 16) {
    ManyRowMultiplier<2>(task, op, ways, way).run(first);
  } else if (rows <= 32) {
    ManyRowMultiplier<4>(task, op, ways, way).run(first);
  } else {
    ManyRowMultiplier<8>(task, op, ways, way).run(first);
  }
  Task::sync();
  const bool has_few_results = op.strips << op.row_bits <= 2 * kUnitsAtOnce;
  has_few_results ? write_many_rows<2>(op, ways * op.strips)
                  : write_many_rows<8>(op, ways * op.strips);
}

}  // namespace tw::gpu
