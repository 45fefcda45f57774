#include <algorithm>

#include "graph/decompose.h"
#include "passes/passes.h"
#include "passes/rewriter.h"
#include "reference/interpreter.h"
#include "support/error.h"
#include "support/shown.h"

namespace tw::passes {
namespace {

/// One attribute, such as `is_causal`, can become a mask of any size.
Tensor fold_within_limit(const graph::Op& op, std::span<const Tensor> operands) {
  constexpr std::int64_t kLargestGenerated = 1 << 28;
  if (const auto* generate = std::get_if<graph::Generate>(&op)) {
    require(
        element_count(generate->shape) <= kLargestGenerated,
        "this target needs a constant of shape {} for it, which is past the limit of {} elements",
        shown(generate->shape), kLargestGenerated);
  }
  return reference::evaluate(op, operands);
}

Graph decompose_unsupported(const Graph& graph, const Supports& supports) {
  Rewriter rewriter(graph, Builder(fold_within_limit, graph.symbols));
  rewriter.copy_inputs();
  for (const Node& node : graph.nodes) {
    // The importer leaves dequantised weights unfolded, in case a product can take their bytes.
    const auto operands = rewriter.lookup(node.inputs);
    const auto is_constant = [&](ValueId id) { return rewriter.builder().graph().is_constant(id); };
    if (!operands.empty() && std::ranges::all_of(operands, is_constant)) {
      rewriter.builder().set_origin(node.origin);
      const auto fold = [&] { return rewriter.builder().add(node.op, operands, node.sizes); };
      rewriter.bind(node.outputs[0], in_context([&] { return to_string(node.origin); }, fold));
      continue;
    }
    if (supports(node.op)) {
      rewriter.copy(node);
      continue;
    }
    rewriter.builder().set_origin(node.origin);
    const auto spell = [&] {
      const auto result = graph::decompose(rewriter.builder(), node.op, operands, node.sizes);
      require(result.has_value(), "this target cannot run {}", name_of(node.op));
      return *result;
    };
    rewriter.bind(node.outputs[0], in_context([&] { return to_string(node.origin); }, spell));
  }
  return std::move(rewriter).finish();
}

}  // namespace

Graph legalize(const Graph& graph, const Supports& supports) {
  Graph plain = decompose_unsupported(graph, supports);
  // A convolution of integers leaves one of floats, which the target may lack too.
  if (!std::ranges::all_of(plain.nodes, supports, &Node::op))
    plain = decompose_unsupported(plain, supports);
  return simplify(recognize(simplify(plain), supports));
}

}  // namespace tw::passes
