#pragma once

#include <cstdint>
#include <vector>

#include "targets/ipu21/mid/mid.h"

namespace tw::ipu::mid {

/// The bytes of all the constants that a graph keeps on the device.
std::int64_t weight_bytes(const graph::Graph& graph, DType precision);

/// The bytes of the keys and values that its CachedAttention nodes keep.
std::int64_t cache_bytes(const graph::Graph& graph, DType precision, const CacheSize& cache);

inline std::int64_t kept_bytes(const graph::Graph& graph, DType precision, const CacheSize& cache) {
  return weight_bytes(graph, precision) + cache_bytes(graph, precision, cache);
}

/// Spreads weights so that every tile stores, and later sends, about the same amount.
class WeightBalancer {
 public:
  explicit WeightBalancer(int tiles);

  /// Homes for a weight that kernels want in `layout`; none if it can simply live there.
  std::vector<Weight::Home> find_homes(const Layout& layout, DType dtype, int layers);

  /// One home on each owner of each cell, in whole panels.
  std::vector<Weight::Home> homes_on_owners(const Layout& layout, DType dtype, int layers);

  /// Gives the cells of `layout` to the emptiest tiles.
  void choose_owners(Layout& layout, DType dtype, int layers);
  void add_load(const Layout& layout, DType dtype, int layers);
  /// In tile order. Whole pairs can hear a multicast in paired mode.
  std::vector<Tile> emptiest_pairs(std::int64_t count) const;
  /// The most that any of those stores.
  std::int64_t fullest_of(std::int64_t count) const;

 private:
  /// Each pair's fuller tile and its first tile, the emptiest first.
  const std::vector<std::pair<std::int64_t, int>>& ranked_pairs() const;
  /// Distinct tiles, in tile order: neighbours are the quickest senders to switch between.
  std::vector<Tile> emptiest(std::size_t count) const;

  std::vector<std::int64_t> stored_;
  mutable std::vector<std::pair<std::int64_t, int>> ranked_pairs_;  // Empty after any change.
};

}  // namespace tw::ipu::mid
