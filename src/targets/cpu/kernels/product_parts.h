#pragma once

#include "targets/cpu/kernels/dense.h"

/// The parts of `linear`. Each product leaves out = left x right + bias.
namespace tw::kernels {

/// In float32, for as many rows as have their sums in registers. Each weight is widened there.
void stream_product(const Linear& product);

void pair_product(const Linear& product);

/// For a CodedMatrix that rounds its left operand.
void coded_product(const Linear& product);

/// For kMixedBytes and kBytes.
void byte_product(const Linear& product);

}  // namespace tw::kernels
