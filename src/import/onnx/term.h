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

/// The logarithm of Softmax, along the last axis.
Term log_softmax(Term x);

}  // namespace tw::onnx
