#pragma once

#include <iosfwd>
#include <vector>

#include "targets/ipu21/low/low.h"

namespace tw::ipu::place {

/// It is the executable memory that is too small.
class RowsDoNotFit : public mid::DoesNotFit {
 public:
  using DoesNotFit::DoesNotFit;
};

struct Placement {
  IdVector<low::BufferId, Address> addresses;
  /// For each tile, the end of the elements left free for its rows.
  std::vector<Address> rows_end;
  /// For each tile, the most bytes of tensors that are alive at once.
  std::vector<std::int64_t> peak_bytes;
  /// For each tile, whether its tensors would also fit if rows took one more element.
  std::vector<std::uint8_t> could_spare_element;
};

/// The end of the whole elements that `bytes` of rows take.
constexpr std::int64_t rows_end_for(std::int64_t bytes) {
  return kRowsStart + (bytes == 0 ? 0 : round_up(bytes + kFetchAhead, kElementBytes));
}

/// Gives each buffer an SRAM address, above room for `row_bytes` on its tile. Buffers that are
/// never alive together may share bytes. Throws mid::DoesNotFit.
Placement place(const low::Program& program, const mid::Program& plan,
                const std::vector<std::int64_t>& row_bytes);

/// The call with addresses for offsets, and with the steps that follow weights through a Repeat.
KernelCall with_addresses(const low::Call& entry, const low::Program& program,
                          const Placement& placement);

void verify(const Placement& placement, const low::Program& program, const mid::Program& plan);
void print(std::ostream& out, const Placement& placement, const low::Program& program,
           const mid::Program& plan);

}  // namespace tw::ipu::place
