#pragma once

#include "graph/graph.h"
#include "targets/ipu21/package/package.h"

/// The arithmetic that a model asks for, whatever its plan adds in padding.
namespace tw::ipu::mid {

/// The multiply-adds of a MatMul or a Conv with these shapes.
double multiplies_of(const graph::Op& op, const Shape& left, const Shape& right,
                     const Shape& result);

/// Of all products, convolutions and attention in a graph without Repeats. A cache counts as full.
double multiplies_in(const graph::Graph& graph, const CacheSize& cache);

}  // namespace tw::ipu::mid
