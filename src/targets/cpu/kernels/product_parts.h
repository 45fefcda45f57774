#pragma once

#include "targets/cpu/kernels/dense.h"

/// The parts of `linear`. Each product leaves out = left x right + bias.
namespace tw::kernels {

/// In float32, for as many rows as have their sums in registers. Each weight is widened there.
void stream_product(const Linear& product);

void pair_product(const Linear& product);

/// For kInt8, kInt4 and codes that may round.
/// The left operand is rounded to 8 bits, in runs with a scale each.
void integer_product(const Linear& product);

/// For kMixedBytes and kBytes.
void byte_product(const Linear& product);

}  // namespace tw::kernels
