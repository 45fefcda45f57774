#include <algorithm>
#include <map>

#include "passes/passes.h"
#include "passes/patterns.h"

namespace tw::passes {
namespace {

using graph::CachedAttention;

/// What has been computed from the weights, so that the next graph shares it. The key is an
/// operator's, followed by the addresses of its operands, which the entry keeps alive.
struct Folded {
  std::vector<Tensor> operands;
  graph::Value result;
};
using FoldedWeights = std::map<std::vector<std::int64_t>, Folded>;

class DecoderBinder {
 public:
  DecoderBinder(const Graph& step, const NamedTensors& weights, FoldedWeights& folded)
      : step_(step),
        weights_(weights),
        folded_(folded),
        rewriter_(step),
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
    if (node.as<graph::MatMul>() && gains_.contains(node.inputs[0])) {
      const ValueId gains = gains_.at(node.inputs[0]);
      in[1] =
          fold_once(node.op, {in[1], gains}, [&] { return with_gains(in[1], constant(gains)); });
    }
    const auto add = [&] { return b_.add(node.op, in); };
    return is_of_weights_[node.outputs[0]] ? fold_once(node.op, in, add) : add();
  }

  Tensor constant(ValueId id) const { return b_.graph().values[id].constant.value(); }

  template <class Fold>
  ValueId fold_once(const graph::Op& op, const std::vector<ValueId>& operands, Fold fold) {
    std::vector<std::int64_t> key = key_of(op);
    std::vector<Tensor> tensors;
    for (const ValueId id : operands) {
      const Tensor& tensor = tensors.emplace_back(constant(id));
      key.push_back(reinterpret_cast<std::intptr_t>(tensor.bytes().data()));
      key.push_back(index_of(b_.dtype(id)));
      key.insert(key.end(), tensor.shape().begin(), tensor.shape().end());
    }
    if (const auto found = folded_.find(key); found != folded_.end()) {
      const graph::Value& value = found->second.result;
      return b_.constant_of(value.type.dtype, value.constant.value(), value.name);
    }
    const ValueId result = fold();
    folded_.emplace(std::move(key), Folded{std::move(tensors), b_.graph().values[result]});
    return result;
  }

  ValueId with_gains(ValueId matrix, const Tensor& gains) {
    const graph::Value& value = b_.graph().values[matrix];
    const std::span<const float> before = value.constant.value().span<float>();
    const std::int64_t columns = value.type.shape[1];
    Tensor result(value.type);
    for (std::int64_t row = 0; row < gains.count(); ++row) {
      std::ranges::transform(
          before.subspan(row * columns, columns), &result.mutable_span<float>()[row * columns],
          [gain = gains.span<float>()[row]](float weight) { return gain * weight; });
    }
    return b_.constant(result, std::string(value.name));
  }

  ValueId attend(CachedAttention op, std::vector<ValueId> in) {
    using enum CachedAttention::Operand;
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
  FoldedWeights& folded_;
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
  FoldedWeights folded;
  return {DecoderBinder(step, weights, folded).run(), DecoderBinder(prompt, weights, folded).run()};
}

}  // namespace tw::passes
