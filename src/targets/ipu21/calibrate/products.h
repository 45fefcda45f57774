#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "graph/builder.h"
#include "targets/ipu21/mid/choices.h"

namespace tw::ipu::calibrate {

/// A product that could run in FP8.
struct ProductSite {
  const std::string& name;
  int layer;
  int layers;
  const graph::Op& op;  // A MatMul or a Conv.
  const Tensor& left;
  const Tensor& right;
  /// How many constant values it has, in this layer.
  std::int64_t weights;
};

using Multiply = std::function<Tensor(const ProductSite&)>;

/// Runs the device's graph with `evaluate`, and gives its outputs in float32. But `multiply`
/// computes each such product, of which attention has two.
std::vector<Tensor> run_with_products(const graph::Graph& graph, const mid::OperatorNames& names,
                                      std::span<const Tensor> inputs, const graph::Folder& evaluate,
                                      const Multiply& multiply);

}  // namespace tw::ipu::calibrate
