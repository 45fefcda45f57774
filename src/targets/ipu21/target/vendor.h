#pragma once

#include <cstdint>

#include "support/function.h"
#include "support/tensor.h"
#include "targets/ipu21/target/price.h"
#include "targets/ipu21/target/window.h"

/// The cycle formulas of Graphcore's PopLibs (docs/costs.md). They are the vendor's estimates, and
/// not measurements. Each is for one tile, and `dtype` is F16 or F32 unless it says otherwise.
namespace tw::ipu::vendor {

using Count = std::int64_t;

/// The price of a vector call whose loops take these cycles by the formulas below. The one such
/// call that hardware has timed always took about 130 cycles more than its formula.
constexpr Price launched(Cycles cycles) { return {cycles + 130, Basis::kVendor}; }

enum class Arithmetic : std::uint8_t { kF32, kF16, kFp8, kF16WithF32Sums };

// On the matrix unit. Their formulas agree with hardware as they are.
Price product(Arithmetic arithmetic, Count rows, Count inner, Count columns, Region weights);
/// `inner` and `columns` are the channels and the filters of all its groups.
Price convolution(Arithmetic arithmetic, const Window& window, Count inner, Count columns,
                  Region weights);

/// Dot products with F32 results, which load no panel.
Cycles dots(DType dtype, Count count, Count length);
Cycles pool(DType dtype, const Window& window, Count channels, bool maximum);

/// Whether `dense` is this function's own formula, and not that of one which is like it.
bool has_formula(Function function);
/// On `n` contiguous values.
Cycles dense(Function function, DType dtype, Count n);
Cycles with_scalar(Function function, DType dtype, Count n);
/// The second operand is one row for all rows.
Cycles with_row(Function function, DType dtype, Count rows, Count width);
/// The second operand is a scalar for each row.
Cycles with_column(Function function, DType dtype, Count rows, Count width);
Cycles reciprocal(DType dtype, Count n);
Cycles reciprocal_root(DType dtype, Count n);

/// From F16 to F32 or FP8, or back.
Cycles cast(DType from, DType to, Count n);
Cycles zero(Count bytes);

/// A sum, a sum of squares or a maximum for each row.
Cycles along_rows(DType dtype, Count rows, Count width);
Cycles down_columns(DType dtype, Count rows, Count width);
Cycles sum(DType dtype, Count n, Count partials);
/// Of F16 partials in interleaved memory, from which it loads twice as many at a time.
Cycles interleaved_sum(Count n, Count partials);
Cycles transpose(DType dtype, Count rows, Count columns);
/// Gathers or scatters `copied` rows at indices that it reads, and passes over `skipped` indices.
Cycles scatter(Count copied, Count skipped, Count width);
/// The place of the largest of `n` values.
Cycles argmax(Count n);
Cycles best_of(Count candidates);

}  // namespace tw::ipu::vendor
