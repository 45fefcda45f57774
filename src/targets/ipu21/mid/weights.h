#pragma once

#include <cstdint>
#include <vector>

#include "targets/ipu21/mid/mid.h"

namespace tw::ipu::mid {

/// The bytes of all the constants that a graph keeps on the device.
std::int64_t weight_bytes(const graph::Graph& graph, DType precision);

/// Spreads weights so that every tile stores, and later sends, about the same amount.
class WeightBalancer {
 public:
  explicit WeightBalancer(int tiles);

  /// Homes for a weight that kernels want in `layout`; none if it can simply live there.
  std::vector<Weight::Home> find_homes(const Layout& layout, DType dtype, int layers);

  /// Gives the cells of `layout` to the emptiest tiles.
  void choose_owners(Layout& layout, DType dtype, int layers);

 private:
  void add_load(const Layout& layout, DType dtype, int layers);
  /// Distinct tiles, in tile order: neighbours are the quickest senders to switch between.
  std::vector<Tile> emptiest(std::size_t count) const;

  std::vector<std::int64_t> stored_;
};

}  // namespace tw::ipu::mid
