#include <algorithm>
#include <cmath>
#include <map>

#include "passes/passes.h"
#include "passes/rewriter.h"
#include "support/parallel.h"

namespace tw::passes {
namespace {

/// What becomes of a product after a norm, and of the bias that may follow it.
struct FoldedProduct {
  const Node* product;
  const Node* add = nullptr;
  std::optional<ValueId> bias = {};
  Tensor new_weights = {};
  Tensor new_bias = {};
  bool stays_in_range = false;
};

struct FoldedNorm {
  const Node* norm;
  std::vector<FoldedProduct> products = {};
};

/// (x g + b) W + c is x (g W) + (b W + c).
void compute_weights(const Graph& graph, const Node& norm, FoldedProduct& folded) {
  const auto floats = [&](ValueId id) {
    return graph.values[id].constant.value().cast(DType::kF32);
  };
  const Tensor weights = floats(folded.product->inputs[1]);
  const Tensor gains = floats(norm.inputs[1]);
  const Tensor shifts = floats(norm.inputs[2]);
  const std::int64_t columns = weights.shape()[1];
  std::vector<double> bias =
      folded.bias ? floats(*folded.bias).to<double>() : std::vector<double>(columns);
  folded.new_weights = Tensor(weights.type());
  // Sums of such values could still be held in float16.
  constexpr float kLargest = kLargestHalf / 4;
  int too_large = 0;
  for (std::int64_t row = 0; row < gains.count(); ++row) {
    const float* from = &weights.span<float>()[row * columns];
    float* to = &folded.new_weights.mutable_span<float>()[row * columns];
    const float gain = gains.span<float>()[row];
    const double shift = shifts.span<float>()[row];
    for (std::int64_t i = 0; i < columns; ++i) {
      to[i] = gain * from[i];
      bias[i] += shift * from[i];
      too_large |= std::fabs(to[i]) < kLargest ? 0 : 1;
    }
  }
  folded.new_bias = Tensor::from({DType::kF32, {columns}}, bias);
  folded.stays_in_range =
      too_large == 0 && std::ranges::all_of(bias, [](double x) { return std::fabs(x) < kLargest; });
}

class NormFolder {
 public:
  explicit NormFolder(const Graph& graph)
      : graph_(graph), uses_(use_counts(graph)), readers_(graph.values.size()), rewriter_(graph) {
    for (const Node& node : graph.nodes) {
      for (const ValueId id : node.inputs) readers_[id].push_back(&node);
    }
  }

  std::optional<Graph> run() && {
    const std::vector<FoldedNorm> norms = find_norms();
    if (norms.empty()) return {};
    std::map<const Node*, const FoldedNorm*> by_node;
    for (const FoldedNorm& norm : norms) {
      by_node[norm.norm] = &norm;
      for (const FoldedProduct& folded : norm.products) by_node[folded.product] = &norm;
    }
    rewriter_.copy_inputs();
    for (const Node& node : graph_.nodes) {
      const auto found = by_node.find(&node);
      if (found == by_node.end()) {
        if (!rewriter_.is_bound(node.outputs[0])) rewriter_.copy(node);
      } else if (&node == found->second->norm) {
        add_plain_norm(node);
      } else {
        add_product(*std::ranges::find(found->second->products, &node, &FoldedProduct::product));
      }
    }
    return std::move(rewriter_).finish();
  }

 private:
  bool is_narrow_constant(ValueId id, const Shape& shape) const {
    return graph_.is_constant(id) && !graph_.values[id].wide && graph_.type(id).shape == shape;
  }

  /// A weight that others read too would be stored twice.
  std::optional<FoldedProduct> as_product(const Node& node, ValueId normal) const {
    if (!node.as<graph::MatMul>() || node.inputs[0] != normal) return {};
    const ValueId result = node.outputs[0];
    const std::int64_t columns = graph_.type(result).shape.back();
    if (!is_narrow_constant(node.inputs[1], {graph_.type(normal).shape.back(), columns}) ||
        uses_[node.inputs[1]] != 1 || graph_.values[result].wide)
      return {};
    const Node* next =
        uses_[result] == 1 && !readers_[result].empty() ? readers_[result][0] : nullptr;
    const auto* add = next != nullptr ? next->as<graph::Pointwise>() : nullptr;
    if (add == nullptr || add->function != Function::kAdd) return FoldedProduct{&node};
    const ValueId bias = next->inputs[next->inputs[0] == result ? 1 : 0];
    return is_narrow_constant(bias, {columns}) ? FoldedProduct{&node, next, bias}
                                               : FoldedProduct{&node};
  }

  std::vector<FoldedNorm> find_norms() const {
    std::vector<FoldedNorm> norms;
    for (const Node& node : graph_.nodes) {
      const ValueId normal = node.outputs[0];
      if (!node.as<graph::Norm>() || graph_.type(normal).dtype == DType::kF64) continue;
      const Shape row{graph_.type(normal).shape.back()};
      if (!is_narrow_constant(node.inputs[1], row) || !is_narrow_constant(node.inputs[2], row))
        continue;
      FoldedNorm found{&node};
      for (const Node* reader : readers_[normal]) {
        if (const auto product = as_product(*reader, normal)) found.products.push_back(*product);
      }
      if (std::ssize(found.products) == uses_[normal]) norms.push_back(std::move(found));
    }
    parallel_for(std::ssize(norms), [&](std::int64_t i) {
      for (FoldedProduct& product : norms[i].products)
        compute_weights(graph_, *norms[i].norm, product);
    });
    std::erase_if(norms, [](const FoldedNorm& norm) {
      return !std::ranges::all_of(norm.products, &FoldedProduct::stays_in_range);
    });
    return norms;
  }

  /// Its result is no longer the model's tensor, and so does not get that name.
  void add_plain_norm(const Node& node) {
    Builder& b = rewriter_.builder();
    b.set_origin(node.origin);
    const TensorType& row = graph_.type(node.inputs[1]);
    const ValueId plain =
        b.add(node.op, {rewriter_.lookup(node.inputs[0]), b.constant(Tensor::filled(row, 1)),
                        b.constant(Tensor(row))});
    if (graph_.values[node.outputs[0]].wide) b.mark_wide(plain);
    plain_[node.outputs[0]] = plain;
  }

  void add_product(const FoldedProduct& folded) {
    Builder& b = rewriter_.builder();
    const Node& product = *folded.product;
    const graph::Value& weights = graph_.values[product.inputs[1]];
    b.set_origin(product.origin);
    ValueId result = b.matmul(plain_.at(product.inputs[0]),
                              b.constant_of(weights.type.dtype, folded.new_weights, weights.name));
    const Node& last = folded.add != nullptr ? *folded.add : product;
    if (folded.bias || folded.new_bias != Tensor(folded.new_bias.type())) {
      b.set_origin(last.origin);
      const std::string name =
          folded.bias ? graph_.values[*folded.bias].name : weights.name + " (bias)";
      result = b.apply(Function::kAdd,
                       {result, b.constant_of(weights.type.dtype, folded.new_bias, name)});
    }
    rewriter_.bind(last.outputs[0], result);
  }

  const Graph& graph_;
  IdVector<ValueId, int> uses_;
  IdVector<ValueId, std::vector<const Node*>> readers_;
  Rewriter rewriter_;
  std::map<ValueId, ValueId> plain_;  // By the norm's result in `graph_`.
};

}  // namespace

std::optional<Graph> fold_norms(const Graph& graph) { return NormFolder(graph).run(); }

}  // namespace tw::passes
