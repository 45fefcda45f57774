#pragma once

#include <vector>

#include "graph/graph.h"

namespace tw::graph {

/// An operator as the importer or a pass asked for it, on operands with symbolic shapes.
struct SymbolicCall {
  struct Operand {
    DType dtype;
    Dims shape;
  };
  Op op;
  Dims sizes;  // As in a Node.
  std::vector<Operand> operands;
  Dims result;
};

/// Limits the graph to the shapes at which the call passes its type check, and has that result.
///
/// The call may leave no node that could be checked again: an empty part of a Concat is dropped,
/// two reshapes become one, and so on. Yet a shape that an import would refuse, or would treat
/// otherwise, must not be run by a graph from an earlier shape.
void guard_types(Symbols& symbols, SymbolicCall call);

/// The operator with the values that its symbolic `sizes` have, if it has any.
Op with_sizes(Op op, const Dims& sizes, const Symbols::Values& values);

}  // namespace tw::graph
