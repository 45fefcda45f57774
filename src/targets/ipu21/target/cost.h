#pragma once

#include "targets/ipu21/target/formulas.h"
#include "targets/ipu21/target/kernel.h"

namespace tw::ipu {

/// How rows follow the sources that move through a Repeat.
enum class Relocation : std::uint8_t {
  kPatch,   // Every moving address is rewritten before each iteration.
  kBase,    // One base moves with them, and the fixed addresses are rewritten to undo that.
  kSwitch,  // The row reloads its base between moving and fixed sends.
  kSplit,   // Moving and fixed sends get a phase each.
};

/// Who rewrites a row's words. Packages store these numbers: append only.
enum class Patcher : std::uint8_t { kSupervisor, kWorkers };

inline Cycles patch_cycles(Patcher patcher, std::int64_t words) {
  return patcher == Patcher::kWorkers ? cycles::patch_by_workers(words)
                                      : cycles::patch_by_supervisor(words);
}

inline Patcher cheaper_patcher(std::int64_t words) {
  return cycles::patch_by_workers(words) < cycles::patch_by_supervisor(words)
             ? Patcher::kWorkers
             : Patcher::kSupervisor;
}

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
