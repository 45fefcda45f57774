#pragma once

#include "targets/cpu/kernels/dense.h"

/// The parts of `linear` for a NarrowMatrix. They leave out = left x right + bias.
namespace tw::kernels {

/// In float32, for as many rows as have their sums in registers. Each weight is widened there.
void stream_product(const Linear& product);

void pair_product(const Linear& product);

/// For kInt8 and kInt4. The left operand is rounded to 8 bits, in runs with a scale each.
void integer_product(const Linear& product);

/// Whether `integer_product` may use the processor's own dot product of bytes. Results are the
/// same, so this is only for tests and benchmarks.
void allow_vnni(bool allowed);

}  // namespace tw::kernels
