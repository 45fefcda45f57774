#include "passes/find_layers.h"

#include <algorithm>
#include <unordered_map>

namespace tw::passes {
namespace {

using namespace graph;

constexpr int kLongestLayer = 2048;  // Nodes. Bounds the search, which is nodes x this.
constexpr int kLongRun = 16;         // Nodes saved that justify a loop with no matrix product.

class Finder {
 public:
  explicit Finder(const Graph& graph)
      : graph_(graph), producer_(graph.values.size(), -1), last_use_(graph.values.size(), -1) {
    std::unordered_map<std::string, int> known;
    for (int i = 0; i < size(); ++i) {
      const Node& node = graph.nodes[i];
      for (const ValueId id : node.inputs) last_use_[id] = i;
      for (const ValueId id : node.outputs) producer_[id] = i;
      signatures_.push_back(
          node.as<Repeat>() ? -1 - i : known.emplace(signature(node), known.size()).first->second);
    }
    for (const Output& output : graph.outputs) last_use_[output.value] = size();
  }

  std::optional<Layers> best() {
    for (int period = 1; period <= std::min(size() / 2, kLongestLayer); ++period) {
      for (int start = 0, end = 0; start + period < size(); start = end + 1) {
        for (end = start; end + period < size() && signatures_[end] == signatures_[end + period];)
          ++end;
        search_run(start, end + period, period);
      }
    }
    return best_;
  }

 private:
  int size() const { return static_cast<int>(graph_.nodes.size()); }

  std::string signature(const Node& node) const {
    std::string text = to_string(node.op) + (graph_.values[node.outputs[0]].wide ? " wide" : "");
    for (const ValueId id : node.inputs) {
      text += (graph_.is_constant(id) ? " constant " : " ") + tw::to_string(graph_.type(id));
    }
    // Constant indices decide transfers, which cannot change from layer to layer.
    if (node.as<Gather>() && graph_.is_constant(node.inputs[1]))
      text += graph_.values[node.inputs[1]].constant->bytes();
    return text;
  }

  /// Nodes removed, then how few bytes are carried.
  std::pair<int, std::int64_t> merit(const Layers& layers) const {
    std::int64_t bytes = 0;
    for (const auto& carried : layers.carried) bytes += graph_.type(carried.initial).bytes();
    return {(layers.count - 1) * layers.period, -bytes};
  }

  /// The operators of [first, end) repeat with `period`. The layers may begin anywhere in the
  /// slack, and the outermost ones may be wired differently.
  void search_run(int first, int end, int period) {
    const int most = (end - first) / period;
    for (int count = most; count >= std::max(2, most - 2); --count) {
      const int saved = (count - 1) * period;
      if (best_ && saved < merit(*best_).first) return;
      const auto layer = graph_.nodes.begin() + first;
      if (saved < kLongRun && std::none_of(layer, layer + period, [](const Node& n) {
            return n.as<MatMul>() || n.as<Conv>();
          }))
        return;
      for (int start = first; start + count * period <= end; ++start) {
        Layers layers{start, period, count};
        if (trace_operands(layers) && trace_results(layers) &&
            (!best_ || merit(layers) > merit(*best_))) {
          best_ = std::move(layers);
        }
      }
    }
  }

  /// True if each operand is a constant, an invariant, or the same node's result in this layer or
  /// the one before.
  bool trace_operands(Layers& layers) const {
    for (int offset = 0; offset < layers.period; ++offset) {
      for (int slot = 0; slot < std::ssize(graph_.nodes[layers.node(0, offset)].inputs); ++slot) {
        const auto operand = [&](int layer) {
          return graph_.nodes[layers.node(layer, offset)].inputs[slot];
        };
        if (graph_.is_constant(operand(0))) continue;
        const int source =
            producer_[operand(1)] - layers.node(1, 0);  // Negative: an earlier layer.
        const bool invariant = source < -layers.period;
        const bool carried = !invariant && source < 0;
        if (carried && producer_[operand(0)] >= layers.start) return false;
        for (int layer = carried ? 1 : 0; layer < layers.count; ++layer) {
          if (invariant ? operand(layer) != operand(1)
                        : producer_[operand(layer)] != layers.node(layer, source))
            return false;
        }
        if (!carried) continue;
        const Layers::Carried value{operand(0), source + layers.period};
        const auto known = std::ranges::find(layers.carried, value);
        layers.carried_uses[{offset, slot}] = static_cast<int>(known - layers.carried.begin());
        if (known == layers.carried.end()) layers.carried.push_back(value);
      }
    }
    return !layers.carried.empty();
  }

  /// True if only the last layer's results are read afterwards.
  bool trace_results(Layers& layers) const {
    const int last_layer = layers.node(layers.count - 1, 0);
    for (int i = layers.start; i < layers.end(); ++i) {
      if (last_use_[graph_.nodes[i].outputs[0]] < layers.end()) continue;
      if (i < last_layer) return false;
      layers.escaping.push_back(i - last_layer);
    }
    return true;
  }

  const Graph& graph_;
  IdVector<ValueId, int> producer_;
  IdVector<ValueId, int> last_use_;
  std::vector<int> signatures_;
  std::optional<Layers> best_;
};

}  // namespace

std::optional<Layers> find_layers(const Graph& graph) { return Finder(graph).best(); }

}  // namespace tw::passes
