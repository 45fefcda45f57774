#pragma once

#include "tiled/lower.h"

/// Between a program's weights and the table of formats.
namespace tw::tiled {

/// Gives their roles to routers, and to layers whose results no other product with a weight goes on
/// from.
Program with_roles(Program program);

/// Null unless it is a product with a constant right operand.
const Product::Columns* columns_of(const Work& work);

/// Calls `visit(weight, inner)` with each weight that the work multiplies rows of `inner` values
/// by.
void for_each_weight(const Work& work, const std::function<void(WeightId, std::int64_t)>& visit);

/// As formats::Source has it.
std::string name_of(const Program& program, WeightId id);
formats::Source source_of(const Program& program, WeightId id, std::int64_t inner,
                          const WeightSource& weights);
/// Of a product with a constant right operand.
formats::Source source_of(const Program& program, const Work& product, const WeightSource& weights);

// These give a model, as floats, the values that its integer weights stand for. It can then be the
// reference for a target that multiplies them as floats.
void round_weights(graph::Graph& model, const formats::Quantizer& quantizer);
void round_weights(Program& program, const formats::Quantizer& quantizer,
                   const WeightSource& weights);

}  // namespace tw::tiled
