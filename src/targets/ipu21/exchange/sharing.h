#pragma once

#include <span>
#include <vector>

#include "targets/ipu21/package/problem.h"

namespace tw::ipu::exchange {

/// Where a tile keeps its row for each phase.
struct RowStore {
  struct Use {
    std::int64_t offset = 0;  // In bytes, from the first of the tile's rows.
    /// The words in which the users of that copy differ. Each use rewrites them all, except those
    /// that its Repeat patches rewrite anyway.
    std::vector<Patch> sharing_patches = {};
  };
  std::vector<Use> uses;
  /// With room for the sharing patches, which are kept beside the rows.
  std::int64_t bytes = 0;
};

/// Gives each row its own copy if they fit in `budget` bytes. Otherwise rows that differ only in
/// addresses share one, those that save most first, until they fit or no more can be saved.
RowStore store_rows(std::span<const Row* const> rows, std::int64_t budget);

}  // namespace tw::ipu::exchange
