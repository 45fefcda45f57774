#pragma once

#include <cstdint>

#include "targets/ipu21/target/target.h"

/// Modelled cycles of one complete call on one tile, launch included. These are the formulas that
/// ipu-stack gives for its hand-written kernels, or fits to its measurements (docs/costs.md).
/// Vector kernels work on F16 data: `n` values, or `rows` rows of `width`.
namespace tw::ipu::cycles {

using Count = std::int64_t;

enum class Arithmetic : std::uint8_t { kF32, kF16, kFp8, kF16WithF32Sums };
/// Weights load faster from the interleaved region of SRAM.
enum class Region : std::uint8_t { kInterleaved, kExecutable };

Cycles gemm(Arithmetic arithmetic, Count rows, Count inner, Count columns, Region weights);
/// F16, with the output stored transposed for a later GEMM.
Cycles gemm_transposed(Count rows, Count inner, Count columns, Region weights);

Cycles add(Count n);
Cycles add_row(Count rows, Count width);
Cycles gelu(Count n);
/// `aligned` is false for rows that start on a 4-byte boundary only.
Cycles bias_gelu(Count rows, Count width, bool aligned = true);
Cycles gelu_to_fp8(Count rows, Count width);
Cycles bias_gelu_to_fp8(Count rows, Count width);
Cycles layer_norm(Count rows, Count width);
Cycles layer_norm_to_fp8(Count rows, Count width);
Cycles add_layer_norm(Count rows, Count width);
Cycles moments(Count rows, Count width);
Cycles apply_moments(Count rows, Count width, Count partials);
Cycles sum(Count n, Count partials);

Cycles softmax_by_rows(Count rows, Count keys);
Cycles softmax_segmented(Count rows, Count keys);
/// The cheaper schedule of those two that suits the width.
Cycles softmax(Count rows, Count keys);
/// What FP8 probabilities add to `softmax`.
Cycles softmax_fp8_extra(Count rows, Count keys);
enum class KeyBlock : std::uint8_t { kFirst, kLater, kLast };
Cycles merge(Count rows, Count width, KeyBlock block, bool f16_output);

/// `separate` is true if input and output lie in different elements.
Cycles cast_to_fp8(Count n, bool separate);
Cycles cast_to_fp8_panels(Count rows, Count width, bool separate);
Cycles cast_to_f16(Count n);

Cycles copy(Count bytes);
Cycles strided_copy(Count rows, Count words);
Cycles permute(Count n);
Cycles zero(Count bytes);
Cycles pack(Count rows, Count columns);
Cycles unpack(Count rows, Count columns);

/// Rewriting `words` words of a row before it runs.
Cycles patch_by_supervisor(Count words);
Cycles patch_by_workers(Count words);

/// Sync and row entry, for each exchange phase. Measured as 229 to 295.
inline constexpr Cycles kPhaseOverhead = 265;
/// From a send to the end of the row that receives it. A mid-range figure, for estimates only.
inline constexpr Cycles kTypicalFlight = 130;
/// What fusing two kernels can save: the smallest launch among the vector kernels that we fuse.
inline constexpr Cycles kLaunch = 222;

}  // namespace tw::ipu::cycles
