#pragma once

#include "report/ipu_breakdown.h"
#include "support/json.h"

namespace tw::report {

/// What every tile's SRAM holds, for the page.
///
/// "tensors" lists each name, kind and lifetime once, with the operators that use it. "blocks" has
/// a list for each tile, of three numbers a block in order of address: its tensor, its distance
/// from the start of the block before, and its bytes.
Json memory_json(const ipu::Chip& chip, const Breakdown& breakdown);

}  // namespace tw::report
