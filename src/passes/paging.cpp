#include "passes/paging.h"

#include <algorithm>

#include "passes/cache_cut.h"
#include "passes/linear_symbols.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "reference/interpreter.h"
#include "support/error.h"

namespace tw::passes {
namespace {

constexpr std::int64_t kBatch = Export::kExampleBatch;

/// The product that makes the logits, if only steps on each row by itself come after it.
const Node* output_layer(const Graph& graph) {
  ValueId value = graph.outputs[0].value;
  const std::int64_t vocabulary = graph.type(value).shape.back();
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (node->outputs[0] != value) continue;
    if (graph.type(value).shape.back() != vocabulary) return nullptr;
    if (node->as<graph::QuantizedMatMul>()) return &*node;
    if (node->as<graph::MatMul>())
      return graph.type(node->inputs[1]).rank() == 2 ? &*node : nullptr;
    std::vector<ValueId> varying = node->inputs;
    std::erase_if(varying,
                  [&](ValueId id) { return graph.is_constant(id) && graph.type(id).rank() <= 1; });
    const bool is_by_row =
        node->as<graph::Pointwise>() || node->as<graph::Cast>() || node->as<graph::Reshape>();
    if (!is_by_row || varying.size() != 1) return nullptr;
    value = varying[0];
  }
  return nullptr;
}

/// Adds the second input, and leaves the other rows out as early as is safe.
Graph with_picked_rows(const Graph& graph, std::int64_t rows, std::int64_t picked) {
  Rewriter rewriter(graph);
  Builder& b = rewriter.builder();
  rewriter.copy_input(graph.inputs[0]);
  const ValueId indices = b.input("picked", {DType::kI64, {picked}});
  for (const ValueId id : std::span(graph.inputs).subspan(1)) rewriter.copy_input(id);
  const auto pick = [&](ValueId x) {
    x = b.reshape(x, {rows, b.dims(x).back()});
    return picked == rows ? x : b.add(graph::Gather{graph::Gather::Form::kSlices, 0}, {x, indices});
  };
  const Node* head = output_layer(graph);
  IdVector<ValueId, bool> is_picked(graph.values.size());
  for (const Node& node : graph.nodes) {
    const ValueId result = node.outputs[0];
    is_picked[result] = &node == head || std::ranges::any_of(node.inputs, [&](ValueId id) -> bool {
      return is_picked[id];
    });
    std::vector<ValueId> operands = rewriter.lookup(node.inputs);
    b.set_origin(node.origin);
    if (&node == head) operands[0] = pick(operands[0]);
    rewriter.bind(result, is_picked[result] && node.as<graph::Reshape>()
                              ? operands[0]
                              : b.add(node.op, operands));
  }
  const ValueId logits = rewriter.lookup(graph.outputs[0].value);
  b.output("logits", b.cast(head != nullptr ? logits : pick(logits), DType::kF32));
  return std::move(b).finish();
}

/// The first key that a mask shows, if it shows all from there on and hides the rest.
std::int64_t window_start(const Tensor& mask, const Tensor& keep, std::int64_t keys) {
  const Shape shape = broadcast(broadcast(mask.shape(), keep.shape()), {keys});
  const auto spread = [&](const Tensor& x) {
    return read_strided(x, broadcast_to(x.shape(), shape)).to<float>();
  };
  const std::vector<float> added = spread(mask);
  const std::vector<float> kept = spread(keep);
  std::int64_t first = 0;
  while (first + 1 < keys && added[first] <= kHidingMask) ++first;
  for (std::int64_t i = 0; i < std::ssize(added); ++i) {
    if (i % keys < first ? !(added[i] <= kHidingMask) : added[i] != 0 || kept[i] == 0)
      throw Unpageable{"its attention has a mask or a bias that is not a window"};
  }
  return first;
}

std::int64_t first_key(const std::string& bytes) {
  return Tensor({DType::kI64, {}}, bytes).span<std::int64_t>()[0];
}

class PagedExport : public graph::Decoder {
 public:
  explicit PagedExport(Export model)
      : model_(std::move(model)),
        cut_(cut_cache(model_)),
        symbols_(
            model_.graph,
            [&](const LinearSymbols::Sizes& sizes) { return model_.types(sizes[0], sizes[1]); },
            {kBatch, Export::kExamplePast}),
        windows_(cut_.rows.size()) {
    find_windows();
    for (Node& node : cut_.step.nodes) {
      auto* attention = std::get_if<graph::CachedAttention>(&node.op);
      if (attention == nullptr) continue;
      const auto input = std::ranges::find(cut_.step.inputs, node.inputs.back());
      attention->window = windows_.at(input - cut_.step.inputs.begin() - 1);
    }
  }

  Graph step(std::int64_t rows, std::int64_t picked) const override {
    try {
      return with_picked_rows(specialized(cut_.step, rows, Export::kExamplePast), rows, picked);
    } catch (const Error& error) {
      throw Unpageable{error.what()};
    }
  }

  std::vector<Tensor> at_positions(std::span<const std::int64_t> positions) override {
    std::vector<std::string> joined(cut_.rows.size());
    for (const std::int64_t position : positions) {
      while (std::ssize(known_) <= position) add_position();
      for (std::size_t i = 0; i < joined.size(); ++i) joined[i] += known_[position][i];
    }
    std::vector<Tensor> inputs;
    for (std::size_t i = 0; i < joined.size(); ++i) {
      TensorType type = cut_.step.type(cut_.step.inputs[1 + i]);
      type.shape[0] = std::ssize(positions);
      inputs.emplace_back(type, std::move(joined[i]));
    }
    return inputs;
  }

 private:
  Graph specialized(const Graph& graph, std::int64_t batch, std::int64_t past) const {
    const Shape symbols = symbols_.at({batch, past}).value();
    const auto values = batch > 1 && past > 1 ? graph.symbols->evaluate(symbols)
                                              : graph.symbols->evaluate_unguarded(symbols);
    try {
      if (auto found = values ? specialize(graph, *values, model_.folder) : std::nullopt)
        return std::move(*found);
    } catch (const Error&) {  // The model itself will say it better, or take another path.
    }
    throw Unpageable{
        fmt::format("it takes another path for a batch of {} at position {}", batch, past)};
  }

  /// The bytes of one row of each input.
  std::vector<std::string> compute(std::int64_t position) const {
    const Graph graph = specialized(cut_.positional, kBatch, position);
    std::vector<Tensor> inputs;
    for (const ValueId id : graph.inputs)
      inputs.push_back(model_.contents(graph.values[id].name, kBatch, position));
    const std::vector<Tensor> outputs = reference::run(graph, inputs);
    for (const int start : cut_.starts) {
      if (outputs[start].to_shape() != Shape(kBatch, position))
        throw Unpageable{"it does not write a token at its position"};
    }
    std::vector<std::string> rows;
    for (std::size_t i = 0; i < cut_.rows.size(); ++i) {
      if (const auto* window = std::get_if<CacheCut::Window>(&cut_.rows[i])) {
        std::int64_t first =
            window_start(outputs[window->mask], outputs[window->keep], position + 1);
        if (window->before != graph::Attention::kAllKeys)
          first = std::max(first, position - window->before);
        rows.emplace_back(reinterpret_cast<const char*>(&first), sizeof first);
      } else {
        const std::int64_t bytes = cut_.step.type(cut_.step.inputs[1 + i]).bytes() / kBatch;
        rows.emplace_back(outputs[std::get<int>(cut_.rows[i])].bytes().substr(0, bytes));
      }
    }
    return rows;
  }

  /// Whether each window still starts at the first key, or has moved on by one. Only a window that
  /// jumps can be the sign of a mask that changes with the length.
  bool windows_slide(const std::vector<std::string>& rows) const {
    for (std::size_t i = 0; i < rows.size(); ++i) {
      if (!std::holds_alternative<CacheCut::Window>(cut_.rows[i])) continue;
      const std::int64_t before = first_key(known_.back()[i]);
      const std::int64_t now = first_key(rows[i]);
      if (now != before + 1 && (now != 0 || before != 0)) return false;
    }
    return true;
  }

  /// A mask shows its window only past the window's width, so this looks at a few late positions.
  /// That proves nothing, but `add_position` holds each position to what is found here.
  void find_windows() {
    try {
      for (const std::int64_t position : {300, 1100, 4200}) {
        const std::vector<std::string> rows = compute(position);
        for (std::size_t i = 0; i < rows.size(); ++i) {
          if (!std::holds_alternative<CacheCut::Window>(cut_.rows[i]) || windows_[i] > 0) continue;
          const std::int64_t width = position + 1 - first_key(rows[i]);
          if (width <= position && first_key(compute(width)[i]) == 1) windows_[i] = width;
        }
      }
    } catch (const Error&) {  // The model does not go that far.
    } catch (const Unpageable&) {
    }
  }

  void add_position() {
    const std::int64_t position = std::ssize(known_);
    std::vector<std::string> rows = compute(position);
    if (position >= Export::kCheckedTokens && !model_.keeps_cache(position, !windows_slide(rows)))
      throw Unpageable{fmt::format("its arithmetic changes past {} tokens", position)};
    for (std::size_t i = 0; i < rows.size(); ++i) {
      if (windows_[i] > 0 && first_key(rows[i]) <= position - windows_[i])
        throw Unpageable{fmt::format("its window grows past {} tokens", position)};
    }
    known_.push_back(std::move(rows));
  }

  Export model_;
  CacheCut cut_;
  LinearSymbols symbols_;  // Of the batch and the past.
  Shape windows_;          // For each of the cut's rows: its width, if it is a sliding window.
  std::vector<std::vector<std::string>> known_;  // By position.
};

}  // namespace

std::unique_ptr<graph::Decoder> page_cache(Export model) {
  return std::make_unique<PagedExport>(std::move(model));
}

}  // namespace tw::passes
