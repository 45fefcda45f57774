#include "reference/interpreter.h"

#include <algorithm>

#include "graph/indexing.h"
#include "graph/types.h"
#include "reference/operators.h"
#include "support/error.h"
#include "support/interrupt.h"
#include "support/memory.h"
#include "support/overloaded.h"

namespace tw::reference {
namespace {

using namespace graph;

std::int64_t all_counts(std::span<const TensorType> types) {
  std::int64_t count = 0;
  for (const TensorType& type : types) count += type.count();
  return count;
}

Tensor generated(const Generate& op, const TensorType& type) {
  if (op.rule == Generate::Rule::kListed) return Tensor::from(type, op.numbers);
  Tensor result(type);
  with_storage(type.dtype, [&]<class Stored>(Stored) {
    const std::span<Stored> elements = result.mutable_span<Stored>();
    const std::int64_t columns = type.shape.back();
    for (std::int64_t i = 0; i < std::ssize(elements); ++i) {
      elements[i] =
          convert<Stored>(op.rule == Generate::Rule::kRange
                              ? static_cast<std::int64_t>(
                                    op.numbers[0] + static_cast<std::uint64_t>(i) * op.numbers[1])
                              : std::int64_t{i % columns - i / columns <= op.numbers[0]});
    }
  });
  return result;
}

/// About how many 8-byte values an operator holds while it works: widened operands, or a table.
std::int64_t scratch_values(const Op& op, std::span<const TensorType> in,
                            const TensorType& result) {
  using Count = std::int64_t;
  const auto table_of = [&](const Patches& window) {
    return element_count(window.kernel) * (result.count() / result.shape[0] / result.shape[1]);
  };
  return match(
      op, [&](const Pointwise&) -> Count { return std::ssize(in) * result.count(); },
      [&](const Gather& o) -> Count {
        const bool slices = o.form == Gather::Form::kSlices;
        return in[1].count() *
               (1 + (slices ? element_count(std::span(in[0].shape).first(o.axis)) : 1));
      },
      [&](const Patches&) -> Count { return result.count(); },
      [&](const MatMul&) -> Count { return (in[0].count() + in[1].count() + result.count()) / 2; },
      [&](const Attention&) -> Count { return all_counts(in) + result.count(); },
      [&](const OneOf<Conv, Pool> auto& o) -> Count {
        return all_counts(in) + result.count() + table_of(o.window);
      },
      [&](const IntegerConv& o) -> Count {
        return 2 * (all_counts(in) + result.count()) + table_of(o.conv.window);
      },
      [&](const OneOf<Resample, Recurrent, Experts> auto&) -> Count {
        return all_counts(in) + result.count();
      },
      [&](const Scatter&) -> Count { return 2 * all_counts(in); },
      [&](const QuantizedMatMul&) -> Count { return all_counts(in) + 4 * in[1].count(); },
      [&](const IntegerMatMul&) -> Count { return 2 * all_counts(in) + result.count(); },
      [](const OneOf<Generate, Strided, Concat> auto&) -> Count { return 0; },
      [&](const OneOf<Cast, Reshape, Reduce, CumSum, Softmax, Norm, Repeat, Rotary, Overwrite,
                      CachedAttention, PackedAttention, ByteRange, Sort, Route, CausalConv,
                      LinearAttention> auto&) -> Count { return in[0].count(); });
}

/// Names the node, and for a lookup also the model inputs that its indices come from.
std::string blame(const Graph& graph, const Node& node) {
  std::string text = to_string(node.origin);
  if (!node.as<Gather>()) return text;
  IdVector<ValueId, bool> feeds(graph.values.size());
  feeds[node.inputs[1]] = true;
  for (auto earlier = graph.nodes.rbegin(); earlier != graph.nodes.rend(); ++earlier) {
    if (!feeds[earlier->outputs[0]]) continue;
    for (const ValueId id : earlier->inputs) feeds[id] = true;
  }
  for (const ValueId id : graph.inputs) {
    if (feeds[id]) text += fmt::format(", indexed by input '{}'", graph.values[id].name);
  }
  return text;
}

/// What only moves float16 can keep it, which halves the memory of a rearranged weight.
std::vector<Tensor> widened(const Op& op, std::span<const Tensor> operands) {
  const auto is_single = [](const Tensor& x) { return x.dtype() == DType::kF32; };
  std::vector<Tensor> in(operands.begin(), operands.end());
  if (std::holds_alternative<Cast>(op) || (only_moves(op) && std::ranges::none_of(in, is_single)))
    return in;
  for (Tensor& operand : in) {
    if (is_half(operand.dtype())) operand = operand.cast(DType::kF32);
  }
  return in;
}

/// Through the model, or through one pass of a Repeat.
struct Walk {
  const Evaluator& evaluator;
  const Repeat* within = nullptr;
  int pass = 0;

  std::vector<Tensor> run(const Graph& graph, std::span<const Tensor> inputs,
                          const Observer& observer) const {
    invariant(!graph.symbols, "the graph still has symbolic shapes");
    invariant(inputs.size() == graph.inputs.size(), "wrong number of inputs");
    IdVector<ValueId, std::optional<Tensor>> tensors(graph.values.size());
    for (const ValueId id : graph.values.ids()) tensors[id] = graph.values[id].constant;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      invariant(inputs[i].shape() == graph.type(graph.inputs[i]).shape,
                "input {} has the wrong shape", i);
      tensors[graph.inputs[i]] = inputs[i];
    }
    auto uses_left = use_counts(graph);
    for (const Node& node : graph.nodes) {
      std::vector<Tensor> operands;
      for (const ValueId id : node.inputs) {
        operands.push_back(tensors[id].value());
        if (--uses_left[id] == 0) tensors[id].reset();
      }
      const std::vector<Tensor> results =
          in_context([&] { return blame(graph, node); },
                     [&] {
                       const auto* inner = node.as<Repeat>();
                       return inner ? run_repeat(*inner, operands)
                                    : std::vector{evaluator({graph, node, within, pass}, operands)};
                     });
      for (std::size_t i = 0; i < results.size(); ++i) {
        if (observer) observer(node, node.outputs[i], results[i]);
        tensors[node.outputs[i]] = results[i];
      }
    }
    std::vector<Tensor> outputs;
    for (const Output& output : graph.outputs) outputs.push_back(tensors[output.value].value());
    return outputs;
  }

  std::vector<Tensor> run_repeat(const Repeat& repeat, const std::vector<Tensor>& operands) const {
    std::vector<Tensor> results(operands.begin(), operands.begin() + repeat.carried);
    for (int iteration = 0; iteration < repeat.count; ++iteration) {
      results.resize(repeat.carried);
      for (int input = repeat.carried; input < std::ssize(repeat.body->inputs); ++input) {
        results.push_back(operands[repeat.operand(input, iteration)]);
      }
      results = Walk{evaluator, &repeat, iteration}.run(*repeat.body, results, {});
    }
    return results;
  }
};

}  // namespace

Tensor evaluate(const Op& op, std::span<const Tensor> operands) {
  const std::vector<Tensor> held = widened(op, operands);
  const std::span<const Tensor> in = held;
  std::vector<TensorType> types;
  for (const Tensor& operand : in) types.push_back(operand.type());
  const TensorType type = result_types(op, types)[0];
  if (type.count() == 0) return Tensor(type);
  check_interrupt();
  if (!std::holds_alternative<Reshape>(op))
    require_memory(type.bytes() + 8 * scratch_values(op, types, type), "computing it");
  return match(
      op, [&](const Pointwise& o) { return pointwise(o.function, in, type); },
      [&](const Cast& o) { return in[0].cast(o.to); },
      [&](const Reshape& o) { return in[0].reshaped(o.shape); },
      [&](const Strided& o) { return read_strided(in[0], o); },
      [&](const Concat& o) { return concatenate(in, o.axis, type); },
      [&](const Gather& o) {
        return read_blocks(in[0], block_table(o, in[0].shape(), in[1]), type);
      },
      [&](const Patches& o) { return read_blocks(in[0], block_table(o, in[0].shape()), type); },
      [&](const MatMul&) { return matmul(in[0], in[1]); },
      [&](const Reduce& o) { return reduce(o.reduction, in[0], type); },
      [&](const CumSum&) { return cumulative_sum(in[0]); },
      [&](const Softmax&) { return softmax(in[0]); }, [&](const Norm& o) { return norm(o, in); },
      [&](const Attention& o) { return attention(o, in, type); },
      [&](const Conv& o) { return convolution(o, in, type); },
      [&](const Rotary& o) { return rotary(o, in); },
      [&](const Generate& o) { return generated(o, type); },
      [&](const Scatter& o) { return scatter(o, in); },
      [&](const Sort& o) { return sort(o, in[0], type); },
      [&](const Pool& o) { return pool(o, in[0], type); },
      [&](const Overwrite& o) { return overwrite(o, in); },
      [&](const QuantizedMatMul& o) { return quantized_matmul(o, in); },
      [&](const IntegerMatMul&) { return integer_matmul(in, type); },
      [&](const IntegerConv& o) { return integer_convolution(o, in, type); },
      [&](const Resample& o) { return resample(o, in[0], type); },
      [&](const Recurrent& o) { return recurrent(o, in, type); },
      [&](const ByteRange&) { return byte_range(in[0]); },
      [&](const Route& o) { return route(o, in[0]); },
      [&](const Experts& o) { return experts(o, in); },
      [](const OneOf<CachedAttention, CausalConv, LinearAttention> auto&) -> Tensor {
        fail("only a decoder's step has a cache");
      },
      [](const PackedAttention&) -> Tensor { fail("only an encoder's pack has sequences"); },
      [&](const Repeat&) -> Tensor { throw InternalError("Repeat is not a single operator"); });
}

std::vector<Tensor> run(const Graph& graph, std::span<const Tensor> inputs,
                        const Observer& observer) {
  std::vector<Tensor> outputs = run_unrounded(graph, inputs, observer);
  for (std::size_t i = 0; i < outputs.size(); ++i)
    outputs[i] = outputs[i].cast(graph.type(graph.outputs[i].value).dtype);
  return outputs;
}

std::vector<Tensor> run_unrounded(const Graph& graph, std::span<const Tensor> inputs,
                                  const Observer& observer) {
  const Evaluator plain = [](const Site& site, std::span<const Tensor> operands) {
    return evaluate(site.node.op, operands);
  };
  return Walk{plain}.run(graph, inputs, observer);
}

std::vector<Tensor> run_with(const Graph& graph, std::span<const Tensor> inputs,
                             const Evaluator& evaluator) {
  return Walk{evaluator}.run(graph, inputs, {});
}

}  // namespace tw::reference
