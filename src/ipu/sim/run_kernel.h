#pragma once

#include "ipu/sim/sram.h"
#include "ipu/target/kernel.h"

namespace tw::ipu::sim {

/// Throws Error if the call's operands break the machine's rules of placement.
void check_placement(const KernelCall& call, ElementSet row_elements);

/// Runs a call that passed that check. Throws Error if it would use a value that nothing wrote.
void run_kernel(const KernelCall& call, int scale, Tile tile, Sram& sram);

}  // namespace tw::ipu::sim
