#pragma once

#include "import/onnx/term.h"
#include "support/error.h"

namespace tw::onnx {

/// The integers `x`, but a run fails with `rule` in its message unless `is_valid` holds for each.
/// A graph has no assertion, so this is a lookup whose index is otherwise out of range.
inline Term checked(Builder& b, const NodeView& node, Term x, Term is_valid,
                    const std::string& rule) {
  const graph::Origin origin = node.origin();
  b.set_origin({origin.name, origin.op_type + ", whose " + rule});
  const ValueId zero = b.constant(Tensor({x.dtype(), {1}}));
  const ValueId zeros = in_context([&] { return "its " + rule; },
                                   [&] {
                                     return b.add(graph::Gather{graph::Gather::Form::kSlices, 0},
                                                  {zero, (!is_valid).cast(DType::kI64)});
                                   });
  b.set_origin(origin);
  return x + zeros;
}

/// An input of indices that, unlike Gather's, do not count from the end.
inline Term unsigned_indices(Builder& b, const NodeView& node, int input, const std::string& name) {
  const Term x(b, node.input(input));
  return checked(b, node, x, x >= 0, name + " must not be negative");
}

}  // namespace tw::onnx
