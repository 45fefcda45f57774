#pragma once

#include "graph/builder.h"

/// A mixture of experts in plain operators, which need no sorting and no indices. Every expert
/// computes every row.
namespace tw::graph {

ValueId spell_route(Builder& b, const Route& op, ValueId scores);
ValueId spell_experts(Builder& b, const Experts& op, const std::vector<ValueId>& in);

}  // namespace tw::graph
