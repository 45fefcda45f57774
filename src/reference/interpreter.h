#pragma once

#include <functional>
#include <span>
#include <vector>

#include "graph/graph.h"

/// What each operator means, in plain loops that share nothing with any target's kernels. An
/// operator computes in float32 or wider, and rounds once. A float16 result is held in float32
/// until a Cast or an output, so that one ONNX node rounds once however it is spelled out.
namespace tw::reference {

/// Computes any operator but Repeat, and those whose rows are tokens of sequences.
/// Float16 operands and results may be held in float32.
Tensor evaluate(const graph::Op& op, std::span<const Tensor> operands);

/// Sees each result of the graph's own nodes, in order.
using Observer = std::function<void(const graph::Node&, graph::ValueId, const Tensor&)>;

/// `inputs` and the result follow the order of the graph's inputs and outputs.
std::vector<Tensor> run(const graph::Graph& graph, std::span<const Tensor> inputs,
                        const Observer& observer = {});
/// The same, with float16 outputs as they are held.
std::vector<Tensor> run_unrounded(const graph::Graph& graph, std::span<const Tensor> inputs,
                                  const Observer& observer = {});

/// A node that is about to run, in the model or in an iteration of a Repeat.
struct Site {
  const graph::Graph& graph;
  const graph::Node& node;
  const graph::Repeat* repeat;
  int iteration;
};
using Evaluator = std::function<Tensor(const Site&, std::span<const Tensor> operands)>;
/// The same again, with another way of computing each operator.
std::vector<Tensor> run_with(const graph::Graph& graph, std::span<const Tensor> inputs,
                             const Evaluator& evaluator);

}  // namespace tw::reference
