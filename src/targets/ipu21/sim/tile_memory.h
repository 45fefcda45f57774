#pragma once

#include <cstdint>

#include "support/error.h"
#include "targets/ipu21/target/target.h"

namespace tw::ipu::sim {

/// Throws Error unless tensors may use this range of a tile whose rows lie in `row_elements`.
inline void check_tensor_range(std::int64_t address, std::int64_t bytes, const Machine& machine,
                               ElementSet row_elements) {
  require(address >= kRowsStart && address + bytes <= machine.tensors_end(),
          "{} bytes at {:#x} lie outside the memory that tensors may use", bytes, address);
  require((elements_of(address, bytes) & row_elements) == 0,
          "misplaced row: the data at {:#x} shares a memory element with an exchange row", address);
}

}  // namespace tw::ipu::sim
