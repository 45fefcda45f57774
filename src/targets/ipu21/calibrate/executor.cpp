#include "targets/ipu21/calibrate/executor.h"

#include <numeric>

#include "graph/indexing.h"
#include "support/error.h"
#include "support/overloaded.h"
#include "targets/ipu21/calibrate/host_ops.h"
#include "targets/ipu21/mid/mid.h"

namespace tw::ipu::calibrate {
namespace {

using graph::Node;
using graph::ValueId;

Tensor running_sums(const Tensor& x) {
  Tensor result(x.type());
  for (std::int64_t at = 0, width = x.shape().back(); at < x.count(); at += width) {
    const auto row = x.span<float>().subspan(at, width);
    std::partial_sum(row.begin(), row.end(), &result.mutable_span<float>()[at]);
  }
  return result;
}

/// One graph: the model, or one layer of a Repeat.
struct Execution {
  const graph::Graph& graph;
  const mid::OperatorNames& names;
  const Multiply& multiply_site;
  int layer = 0;
  int layers = 1;
  /// The inputs from this one on are weights.
  std::size_t first_weight = graph.inputs.size();

  std::vector<Tensor> run(std::span<const Tensor> inputs) const {
    IdVector<ValueId, std::optional<Tensor>> tensors(graph.values.size());
    for (const ValueId id : graph.values.ids()) tensors[id] = graph.values[id].constant;
    for (std::size_t i = 0; i < inputs.size(); ++i) tensors[graph.inputs[i]] = inputs[i];
    auto uses_left = use_counts(graph);
    for (const Node& node : graph.nodes) {
      const auto* repeat = node.as<graph::Repeat>();
      std::vector<Tensor> operands;
      for (const ValueId id : node.inputs) {
        operands.push_back(repeat ? tensors[id].value() : tensors[id].value().cast(DType::kF32));
        if (--uses_left[id] == 0) tensors[id].reset();
      }
      const auto results =
          repeat ? run_layers(*repeat, operands) : std::vector{evaluate(node, operands)};
      for (std::size_t i = 0; i < results.size(); ++i) tensors[node.outputs[i]] = results[i];
    }
    std::vector<Tensor> outputs;
    outputs.reserve(graph.outputs.size());
    for (const graph::Output& output : graph.outputs)
      outputs.push_back(tensors[output.value].value().cast(DType::kF32));
    return outputs;
  }

  std::vector<Tensor> run_layers(const graph::Repeat& repeat,
                                 const std::vector<Tensor>& operands) const {
    std::vector<Tensor> values(operands.begin(), operands.begin() + repeat.carried);
    for (int i = 0; i < repeat.count; ++i) {
      values.resize(repeat.carried);
      for (int input = repeat.carried; input < std::ssize(repeat.body->inputs); ++input)
        values.push_back(operands[repeat.operand(input, i)]);
      values =
          Execution{*repeat.body,  names,
                    multiply_site, i,
                    repeat.count,  static_cast<std::size_t>(repeat.carried + repeat.invariants)}
              .run(values);
    }
    return values;
  }

  Tensor multiply(const Node& node, const char* part, const Tensor& left,
                  const Tensor& right) const {
    if (mid::has_wide_operands(graph, node)) return matmul(left, right);
    const std::int64_t weights = node.as<graph::MatMul>() ? weights_of(node) : 0;
    return multiply_site({names.at(&node) + part, layer, layers, left, right, weights});
  }

  Tensor attend(const Node& node, const graph::Attention& op, const std::vector<Tensor>& in) const {
    using enum graph::Attention::Operand;
    Tensor scores = multiply(node, mid::kScoresSuffix, in[kQuery], in[kKey]);
    if (in.size() > kKeep)
      scores = pointwise(Function::kWhere, {{in[kKeep], scores, Tensor()}}, scores.shape());
    const auto [values, sums] =
        exponentials(scores, op.scale, in.size() > kMask ? &in[kMask] : nullptr,
                     op.guarded ? BadRows::kZeros : BadRows::kNaN);
    return normalize(multiply(node, mid::kValuesSuffix, values, in[kValue]), sums);
  }

  std::int64_t weights_of(const Node& node) const {
    std::int64_t count = 0;
    for (const ValueId id : node.inputs) {
      if (graph.is_constant(id) ||
          std::count(graph.inputs.begin() + first_weight, graph.inputs.end(), id) > 0)
        count += graph.type(id).count();
    }
    return count;
  }

  Tensor evaluate(const Node& node, const std::vector<Tensor>& in) const {
    const TensorType type{DType::kF32, graph.type(node.outputs[0]).shape};
    return match(
        node.op, [&](const graph::Pointwise& op) { return pointwise(op.function, in, type.shape); },
        [&](const graph::Cast& op) { return op.to == DType::kF64 ? in[0] : in[0].cast(op.to); },
        [&](const graph::Reshape& op) { return in[0].reshaped(op.shape); },
        [&](const Strided& op) { return read_strided(in[0], op); },
        [&](const graph::Concat& op) { return graph::concatenate(in, op.axis, type); },
        [&](const graph::Gather& op) {
          const Tensor indices = graph.values[node.inputs[1]].constant.value_or(in[1]);
          return read_blocks(in[0], block_table(op, in[0].shape(), indices), type);
        },
        [&](const graph::Patches& op) {
          return read_blocks(in[0], block_table(op, in[0].shape()), type);
        },
        [&](const graph::MatMul&) { return multiply(node, "", in[0], in[1]); },
        [&](const graph::Reduce& op) { return reduce(op.reduction, in[0]); },
        [&](const graph::CumSum&) { return running_sums(in[0]); },
        [&](const graph::Softmax&) {
          const auto [values, sums] = exponentials(in[0], 1, nullptr, BadRows::kNaN);
          return normalize(values, sums);
        },
        [&](const graph::LayerNorm& op) { return layer_norm(in[0], in[1], in[2], op.epsilon); },
        [&](const graph::Attention& op) { return attend(node, op, in); },
        [&](const graph::Repeat&) -> Tensor {
          throw InternalError("a Repeat is not a single operator");
        });
  }
};

}  // namespace

std::vector<Tensor> execute(const graph::Graph& graph, const mid::OperatorNames& names,
                            std::span<const Tensor> inputs, const Multiply& multiply) {
  return Execution{graph, names, multiply}.run(inputs);
}

}  // namespace tw::ipu::calibrate
