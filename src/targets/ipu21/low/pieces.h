#pragma once

#include <cstdint>
#include <vector>

#include "targets/ipu21/low/low.h"
#include "targets/ipu21/target/cost.h"

namespace tw::ipu::low {

/// Bytes that go from a buffer to an offset in some other.
struct Piece {
  Ref from;
  std::uint32_t to;
  std::uint32_t bytes;
};

/// How one cell of a conversion's result is filled, on each of the tiles that hold it.
struct CellFill {
  /// A range to zero first, because the cell has padding that a kernel reads and nothing fills.
  std::uint32_t zero_offset = 0;
  std::uint32_t zero_bytes = 0;
  /// Whole words. They go into the cell, or into a staging buffer if there are `rearrangements`.
  std::vector<Piece> deliveries;
  /// From the staging buffer, which has no id yet, into the cell.
  std::vector<Piece> rearrangements;
  std::uint32_t staging_bytes = 0;
};

struct PieceSources {
  const mid::Program& plan;
  const IdVector<mid::ValueId, std::vector<BufferId>>& shards;
  /// Whether a value's padding is known to hold zeros.
  const IdVector<mid::ValueId, bool>& zero_padded;
};

CellFill plan_fill(const PieceSources& sources, const mid::Conversion& conversion, int cell,
                   const Options& options);

/// On the IPU21.
Price total_price(const std::vector<Call>& calls);

/// The cheapest strided copies that move `pieces`, which are all on one tile, into `to`.
std::vector<Call> copy_calls(std::vector<Piece> pieces, Tile tile, BufferId to);

}  // namespace tw::ipu::low
