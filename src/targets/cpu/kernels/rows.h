#pragma once

#include <span>

#include "support/function.h"
#include "targets/cpu/kernels/matrix.h"

/// Kernels that work along each row of x. Its rows are dense, unless a kernel says otherwise.
namespace tw::kernels {

struct Rows {
  std::int64_t count;
  std::int64_t width;
  Matrix x;
};

/// Into one column. Here x may have dense columns instead.
void reduce_rows(Reduction reduction, const Rows& rows, MutableMatrix out);
/// As graph::Softmax.
void softmax_rows(const Rows& rows, MutableMatrix out);
/// The sums are kept in float64.
void add_up_rows(const Rows& rows, MutableMatrix out);
/// As graph::Sort.
void sort_rows(const Rows& rows, std::int64_t kept, bool descending, MatrixOf<std::int64_t> places);

struct ScaledRow {
  const float* values;
  float scale;
};
/// In their order.
void sum_scaled_rows(std::span<const ScaledRow> terms, std::int64_t width, float* out);

}  // namespace tw::kernels
