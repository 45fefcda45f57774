#pragma once

#include "targets/ipu21/target/kernel.h"
#include "targets/ipu21/target/price.h"

namespace tw::ipu {

/// The cycles of a vector kernel as the sum of the vendor's loops that it would be made of, with
/// their own fixed costs. It is for the kernels, and the types, that ipu-stack has no formula for.
Price composed_price(const KernelCall& call);

}  // namespace tw::ipu
