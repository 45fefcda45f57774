#pragma once

#include <cstdint>

#include "support/tensor.h"
#include "targets/ipu21/target/price.h"

/// Modelled cycles of one complete call on one tile, launch included. These are the formulas that
/// ipu-stack gives for its hand-written kernels, or fits to its measurements (docs/costs.md).
/// Vector kernels work on F16 data: `n` values, or `rows` rows of `width`.
namespace tw::ipu::cycles {

using Count = std::int64_t;

/// In F16 or FP8.
Price gemm(DType dtype, Count rows, Count inner, Count columns, Region weights);
/// F16, with the output stored transposed for a later GEMM.
Price gemm_transposed(Count rows, Count inner, Count columns, Region weights);

Price add(Count n);
Price add_row(Count rows, Count width);
Price gelu(Count n);
/// `aligned` is false for rows that start on a 4-byte boundary only.
Price bias_gelu(Count rows, Count width, bool aligned = true);
Price gelu_to_fp8(Count rows, Count width);
Price bias_gelu_to_fp8(Count rows, Count width);
Price layer_norm(Count rows, Count width);
Price layer_norm_to_fp8(Count rows, Count width);
Price add_layer_norm(Count rows, Count width);
Price moments(Count rows, Count width);
Price apply_moments(Count rows, Count width, Count partials);
Price sum(Count n, Count partials);

Price softmax_by_rows(Count rows, Count keys);
Price softmax_segmented(Count rows, Count keys);
/// The cheaper schedule of those two that suits the width.
Price softmax(Count rows, Count keys);
/// What FP8 probabilities add to `softmax`.
Price softmax_fp8_extra(Count rows, Count keys);
enum class KeyBlock : std::uint8_t { kFirst, kLater, kLast };
Price merge(Count rows, Count width, KeyBlock block, bool f16_output);

/// `separate` is true if input and output lie in different elements.
Price cast_to_fp8(Count n, bool separate);
Price cast_to_fp8_panels(Count rows, Count width, bool separate);

Price copy(Count bytes);
Price strided_copy(Count rows, Count words);
Price permute(Count n);
Price zero(Count bytes);
Price pack(Count rows, Count columns);
Price unpack(Count rows, Count columns);

/// Rewriting `words` words of a row before it runs.
Cycles patch_by_supervisor(Count words);
Cycles patch_by_workers(Count words);
inline constexpr Count kLongestMeasuredPatchList = 78;

/// From a send to the end of the row that receives it. A mid-range figure, for estimates only.
inline constexpr Cycles kTypicalFlight = 130;
/// What fusing two kernels can save: the smallest launch among the vector kernels that we fuse.
inline constexpr Cycles kLaunch = 222;
inline constexpr Cycles kGemmLaunch = 294;

}  // namespace tw::ipu::cycles
