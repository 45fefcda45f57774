#include "tiled/fold_weights.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "passes/rewriter.h"
#include "support/error.h"

namespace tw::tiled {
namespace {

class WeightFolder {
 public:
  WeightFolder(const graph::Graph& graph, std::size_t inputs, const WeightSource& weights)
      : graph_(graph), weights_(weights), rewriter_(graph), reads_left_(use_counts(graph)) {
    rewriter_.copy_inputs();
    for (const graph::ValueId id : std::span(graph.inputs).subspan(inputs))
      views_[id] = {static_cast<BufferId>(id), dense(graph.type(id).shape)};
  }

  graph::Graph run() && {
    for (const graph::Node& node : graph_.nodes) {
      const auto is_known = [&](graph::ValueId id) {
        return views_.contains(id) || builder().graph().is_constant(rewriter_.lookup(id));
      };
      if (is_depthwise(node) && is_known(node.inputs[1]) && !is_known(node.inputs[0])) {
        copy_with_filters_by_tap(node);
      } else if (node.inputs.empty() || !node.sizes.empty() ||
                 !std::ranges::all_of(node.inputs, is_known) || note_view(node)) {
        rewriter_.copy(node);
      } else {
        in_context([&] { return to_string(node.origin); }, [&] { fold(node); });
      }
    }
    return std::move(rewriter_).finish();
  }

 private:
  graph::Builder& builder() { return rewriter_.builder(); }

  bool is_depthwise(const graph::Node& node) const {
    const auto* conv = node.as<graph::Conv>();
    return conv != nullptr && conv->groups > 1 && graph_.type(node.inputs[1]).shape[1] == 1;
  }

  /// Stores them as the kernel reads them, and gives the node a view in their old order.
  void copy_with_filters_by_tap(const graph::Node& node) {
    builder().set_origin(node.origin);
    Shape filters_last(graph_.type(node.inputs[1]).rank());
    std::iota(filters_last.begin(), filters_last.end(), 0);
    Shape filters_first = filters_last;
    std::rotate(filters_last.begin(), filters_last.begin() + 1, filters_last.end());
    std::rotate(filters_first.begin(), filters_first.end() - 1, filters_first.end());
    const graph::ValueId stored = builder().transpose(constant_for(node.inputs[1]), filters_last);
    std::vector<graph::ValueId> operands = rewriter_.lookup(node.inputs);
    operands[1] =
        builder().add_node(transposed(builder().shape(stored), filters_first), {stored})[0];
    rewriter_.bind(node.outputs[0], builder().add_node(node.op, operands, node.sizes)[0]);
  }

  /// Returns whether the node gives a view of a weight.
  bool note_view(const graph::Node& node) {
    const auto source = views_.find(node.inputs[0]);
    if (source == views_.end()) return false;
    const auto* cast = node.as<graph::Cast>();
    std::optional<View> view;
    if (cast != nullptr && cast->to == DType::kF32) view = source->second;
    if (const auto* op = node.as<graph::Reshape>()) view = source->second.reshaped(op->shape);
    if (const auto* op = node.as<Strided>()) view = source->second.through(*op);
    if (view) views_[node.outputs[0]] = *view;
    return view.has_value();
  }

  graph::ValueId constant_for(graph::ValueId id) {
    if (!views_.contains(id)) return rewriter_.lookup(id);
    const View& view = views_[id];
    const std::string& name = graph_.values[static_cast<graph::ValueId>(view.buffer)].name;
    return builder().constant_of(graph_.type(id).dtype,
                                 read_strided(weights_.contents(name), view.layout));
  }

  void fold(const graph::Node& node) {
    std::vector<graph::ValueId> operands;
    for (const graph::ValueId id : node.inputs) operands.push_back(constant_for(id));
    const graph::ValueId result = builder().add(node.op, operands);
    rewriter_.bind(node.outputs[0], result);
    // Or else a chain of folded nodes would hold all its results at once.
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const graph::ValueId id = node.inputs[i];
      if (operands[i] != result && (--reads_left_[id] == 0 || views_.contains(id)))
        builder().release(operands[i]);
    }
  }

  const graph::Graph& graph_;
  const WeightSource& weights_;
  passes::Rewriter rewriter_;
  IdVector<graph::ValueId, int> reads_left_;
  std::map<graph::ValueId, View> views_;  // The buffer is the number of the weight's value.
};

}  // namespace

graph::Graph fold_weights(const graph::Graph& graph, std::size_t inputs,
                          const WeightSource& weights) {
  return WeightFolder(graph, inputs, weights).run();
}

}  // namespace tw::tiled
