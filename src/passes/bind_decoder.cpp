#include <algorithm>
#include <map>

#include "passes/deferred_weights.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "support/parallel.h"

namespace tw::passes {
namespace {

using graph::CachedAttention;

/// Each row of a matrix, times its gain.
Tensor rows_times_gains(std::span<const Tensor> operands) {
  const std::span<const float> before = operands[0].span<float>();
  const std::span<const float> gains = operands[1].span<float>();
  const std::int64_t columns = operands[0].shape()[1];
  Tensor result(operands[0].type());
  for (std::size_t row = 0; row < gains.size(); ++row) {
    std::ranges::transform(before.subspan(row * columns, columns),
                           &result.mutable_span<float>()[row * columns],
                           [gain = gains[row]](float weight) { return gain * weight; });
  }
  return result;
}

class DecoderBinder {
 public:
  DecoderBinder(const Graph& step, const NamedTensors& weights, DeferredWeights& folded)
      : step_(step),
        weights_(weights),
        folded_(folded),
        rewriter_(step, Builder(folded.folder(), step.symbols)),
        b_(rewriter_.builder()),
        is_of_weights_(step.values.size()),
        other_uses_(use_counts(step)) {}

  Graph run() && {
    bind_inputs();
    for (const Node& node : step_.nodes) {
      is_of_weights_[node.outputs[0]] =
          std::ranges::all_of(node.inputs, [&](ValueId id) { return is_known(id); });
      if (node.as<graph::MatMul>() && is_known(node.inputs[1]) &&
          step_.type(node.inputs[1]).rank() == 2)
        --other_uses_[node.inputs[0]];
    }
    for (const Node& node : step_.nodes) {
      b_.set_origin(node.origin);
      rewriter_.bind(node.outputs[0], rewritten(node, rewriter_.lookup(node.inputs)));
    }
    return std::move(rewriter_).finish();
  }

 private:
  bool is_known(ValueId id) const { return is_of_weights_[id] || step_.is_constant(id); }

  void bind_inputs() {
    for (const ValueId id : step_.inputs) {
      const auto weight = weights_.find(step_.values[id].name);
      is_of_weights_[id] = weight != weights_.end();
      is_of_weights_[id] ? rewriter_.bind(id, b_.constant(weight->second))
                         : rewriter_.copy_input(id);
    }
    positions_ = b_.input("cache_positions", step_.type(step_.inputs[0]));
  }

  ValueId rewritten(const Node& node, std::vector<ValueId> in) {
    if (const auto* attention = node.as<CachedAttention>()) return attend(*attention, in);
    const auto* norm = node.as<graph::Norm>();
    if (norm != nullptr && !norm->centred && other_uses_[node.outputs[0]] == 0 &&
        b_.graph().is_constant(in[1]) && uniform_value(b_, in[2]) == 0.0 &&
        b_.dtype(in[1]) == DType::kF32) {
      gains_[node.outputs[0]] = in[1];
      in[1] = b_.constant(Tensor::filled(b_.type(in[1]), 1));
    }
    if (node.as<graph::MatMul>() && gains_.contains(node.inputs[0]))
      in[1] = with_gains(in[1], gains_.at(node.inputs[0]));
    return b_.add(node.op, in);
  }

  ValueId with_gains(ValueId matrix, ValueId gains) {
    const graph::Value value = b_.graph().values[matrix];
    const std::array operands{value.constant.value(), b_.graph().values[gains].constant.value()};
    return b_.constant(folded_.fold({}, operands, value.type, rows_times_gains), value.name);
  }

  ValueId attend(CachedAttention op, std::vector<ValueId> in) {
    using enum CachedAttention::Operand;
    if (op.has_sinks) return b_.add(op, in);  // For `legalize` to refuse.
    rotate_together(in[kQuery], in[kKey]);
    const graph::Origin own = b_.origin();
    b_.set_origin({"cache positions", "Concat"});  // The host does this, and not the attention.
    const graph::Dims column{b_.dims(positions_)[0], 1};
    const ValueId first = in.size() > kFirstKey ? b_.reshape(in[kFirstKey], column)
                                                : b_.expand(b_.scalar(0, positions_), column);
    in.resize(kFirstKey);
    in.push_back(b_.add(graph::Concat{1}, {first, b_.reshape(positions_, column)}));
    b_.set_origin(own);
    op.layer = 0;
    return b_.add(op, in);
  }

  /// One kernel for the heads of both is a launch fewer.
  void rotate_together(ValueId& queries, ValueId& keys) {
    std::vector<ValueId> first = operands_of<graph::Rotary>(b_, queries);
    const std::vector<ValueId> second = operands_of<graph::Rotary>(b_, keys);
    if (first.empty() || second.empty() || first[1] != second[1] || first[2] != second[2]) return;
    const Node rotation = *b_.producer(queries);
    if (key_of(rotation.op) != key_of(b_.producer(keys)->op)) return;
    const graph::Origin own = b_.origin();
    b_.set_origin(rotation.origin);
    first[0] = b_.add(graph::Concat{1}, {first[0], second[0]});
    const ValueId both = b_.add(rotation.op, first);
    const std::int64_t heads = b_.shape(queries)[1];
    queries = b_.slice(both, 1, 0, heads);
    keys = b_.slice(both, 1, heads, b_.shape(keys)[1]);
    b_.set_origin(own);
  }

  const Graph& step_;
  const NamedTensors& weights_;
  DeferredWeights& folded_;
  Rewriter rewriter_;
  Builder& b_;
  IdVector<ValueId, bool> is_of_weights_;  // Computed from them alone.
  IdVector<ValueId, int> other_uses_;      // Than by a product with weights.
  std::map<ValueId, ValueId> gains_;       // By the norm's result in `step_`.
  ValueId positions_{};
};

}  // namespace

std::array<Graph, 2> bind_decoder(const Graph& step, const Graph& prompt,
                                  const NamedTensors& weights) {
  DeferredWeights folded;
  const auto bind = [&](const Graph& graph) {
    return merge_projections(DecoderBinder(graph, weights, folded).run(), folded.folder());
  };
  std::array both{bind(step), bind(prompt)};
  // The next pass would compute them one at a time.
  parallel_for(std::ssize(both[0].values), [&](std::int64_t i) {
    if (const auto& constant = both[0].values[static_cast<ValueId>(i)].constant) constant->bytes();
  });
  return both;
}

}  // namespace tw::passes
