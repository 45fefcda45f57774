#pragma once

#include "graph/term.h"
#include "import/onnx/converters.h"

namespace tw::onnx {

using graph::count_up;
using graph::joined;
using graph::size_as;
using graph::Term;

/// For an operator with one result, whose formula starts from its first input.
inline Converter formula(std::function<Term(Term x, const NodeView& node)> spell) {
  return [spell = std::move(spell)](Builder& b, const NodeView& node) -> Results {
    return {spell({b, node.input(0)}, node)};
  };
}

/// In float32, with extents of 1 from the axis on. An RMS norm's mean is 0.
struct NormStatistics {
  Term mean;
  Term inverse_deviation;
};
NormStatistics statistics_of(Term x, const graph::Norm& op, int axis);

/// The logarithm of Softmax, along the last axis.
Term log_softmax(Term x);

}  // namespace tw::onnx
