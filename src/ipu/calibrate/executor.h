#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "ipu/mid/choices.h"

namespace tw::ipu::calibrate {

/// A product that is about to be computed. Its operands may be replaced.
struct ProductSite {
  const std::string& name;
  int layer;
  int layers;
  Tensor& left;
  Tensor& right;
  /// How many constant values it has, in this layer.
  std::int64_t weights;
};

/// Runs the device's graph in F32 on the host's vectorised kernels. `visit` sees each product, of
/// which attention has two.
std::vector<Tensor> execute(const graph::Graph& graph, const mid::OperatorNames& names,
                            std::span<const Tensor> inputs,
                            const std::function<void(const ProductSite&)>& visit);

}  // namespace tw::ipu::calibrate
