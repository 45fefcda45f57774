#pragma once

#include "ipu/sim/sram.h"
#include "ipu/target/kernel.h"

namespace tw::ipu::sim {

/// The call as it runs in `iteration` of its Repeat. Throws Error if its operands break the
/// machine's rules of placement.
KernelCall resolve(KernelCall call, int iteration, ElementSet row_elements);

/// Runs a resolved call. Throws Error if it would use a value that nothing wrote.
void run_kernel(const KernelCall& call, Tile tile, Sram& sram);

}  // namespace tw::ipu::sim
