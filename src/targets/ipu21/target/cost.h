#pragma once

#include "targets/ipu21/target/formulas.h"
#include "targets/ipu21/target/kernel.h"
#include "targets/ipu21/target/row_rules.h"

namespace tw::ipu {

/// On the IPU21. An address below SRAM is an offset in a buffer that has no place yet, which is
/// taken to be in the interleaved region.
Price ipu21_price(const KernelCall& call);
Family family_of(Kernel kernel);

/// The multiply-adds that the tiles' matrix units could do in one cycle.
double peak_multiplies(const Target& target, DType precision);

/// What takes `on_ipu21` there takes this many cycles on `machine`.
Cycles cycles_on(const Machine& machine, Family family, Price on_ipu21);
/// The one price of a call, for planner and simulator alike.
Price price(const KernelCall& call, const Machine& machine);

}  // namespace tw::ipu
