#pragma once

#include "kernels/kernels.h"
#include "targets/ipu21/sim/compute.h"
#include "targets/ipu21/sim/sram.h"
#include "targets/ipu21/target/kernel.h"

namespace tw::ipu::sim {

/// Throws Error if the call's operands break the machine's rules of placement.
void check_placement(const KernelCall& call, const Machine& machine, ElementSet row_elements);

/// Runs a call that passed that check. Throws Error if it would use a value that nothing wrote.
void run_kernel(const KernelCall& call, int scale, Tile tile, Sram& sram, Numerics& numerics);

}  // namespace tw::ipu::sim
