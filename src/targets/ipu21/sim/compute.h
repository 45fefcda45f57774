#pragma once

#include "kernels/kernels.h"
#include "targets/ipu21/sim/sram.h"
#include "targets/ipu21/target/kernel.h"

namespace tw::ipu::sim {

/// What the values of some calls did to the range of their type.
struct Numerics {
  kernels::Saturation saturation = {};
  float largest_cast = 0;  // The largest finite magnitude that went into FP8.
};

/// The arithmetic of any call but a copy, with no checks.
void compute(const KernelCall& call, int scale, Tile tile, const Sram& sram, Numerics& numerics);

}  // namespace tw::ipu::sim
