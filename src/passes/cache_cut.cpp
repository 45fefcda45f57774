#include "passes/cache_cut.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "passes/passes.h"
#include "passes/rewriter.h"
#include "reference/interpreter.h"

namespace tw::passes {
namespace {

using graph::Dim;
using graph::Dims;

/// What a value follows from, beside what comes earlier in this list.
enum class Source : std::uint8_t { kWeights, kPosition, kToken, kPast };

/// A model's graph with the means to ask about its sizes.
class Inspector {
 public:
  explicit Inspector(const Export& model) : graph(model.graph), producers_(graph.values.size()) {
    for (const Node& node : graph.nodes) producers_[node.outputs[0]] = &node;
    const auto at = [&](std::int64_t batch, std::int64_t past) {
      const auto symbols = symbols_at(graph, model.types(batch, past));
      auto values = symbols ? graph.symbols->evaluate_unguarded(*symbols) : std::nullopt;
      if (!values) throw Unpageable{"its batch or its past has a fixed size"};
      return std::move(*values);
    };
    wider_ = at(Export::kExampleBatch + 1, Export::kExamplePast);
    for (const std::int64_t more : {1, 1'000'003})
      longer_.push_back(at(Export::kExampleBatch, Export::kExamplePast + more));
  }

  const Node* producer(ValueId id) const { return producers_[id]; }
  Dims dims(ValueId id) const {
    return graph.values[id].dims.empty() ? graph.type(id).shape : graph.values[id].dims;
  }
  bool is_batch(const Dim& size) const {
    return size.example() == Export::kExampleBatch && wider_.of(size) == Export::kExampleBatch + 1;
  }
  bool follows_length(const Dims& sizes) const {
    return std::ranges::any_of(
        longer_, [&](const auto& values) { return values.of(sizes) != sizes.example(); });
  }

  const Graph& graph;

 private:
  IdVector<ValueId, const Node*> producers_;
  graph::Symbols::Values wider_;
  std::vector<graph::Symbols::Values> longer_;
};

/// How a present is made: `fresh` [batch, heads, 1, size] after the past, or at `start`.
struct Growth {
  ValueId fresh;
  std::optional<ValueId> start;
};

class Cutter {
 public:
  explicit Cutter(const Export& model)
      : model_(model),
        in_(model),
        graph_(model.graph),
        sources_(graph_.values.size()),
        step_(graph_),
        positional_(graph_) {}

  CacheCut run() && {
    copy_inputs();
    for (const Export::Carried& carried : model_.cache) add_growth(carried);
    for (const Node& node : graph_.nodes) add(node);
    const ValueId logits = output(model_.logits);
    if (sources_[logits] != Source::kToken)
      throw Unpageable{"something other than a recognised attention reads its past"};
    step_.builder().output("logits", step_.lookup(logits));

    cut_.step = std::move(step_.builder()).finish();
    // The rows' inputs were added last.
    std::vector<ValueId>& inputs = cut_.step.inputs;
    std::rotate(inputs.begin() + 1, inputs.end() - std::ssize(cut_.rows), inputs.end());
    cut_.positional = std::move(positional_.builder()).finish();
    drop_unused_inputs(cut_.positional);
    return std::move(cut_);
  }

 private:
  ValueId input(const std::string& name) const {
    return *std::ranges::find(graph_.inputs, name,
                              [&](ValueId id) { return graph_.values[id].name; });
  }
  ValueId output(const std::string& name) const {
    return std::ranges::find(graph_.outputs, name, &graph::Output::name)->value;
  }

  void copy_inputs() {
    const ValueId tokens = input(model_.tokens);
    batch_ = in_.dims(tokens)[0];
    Builder& b = step_.builder();
    step_.bind(tokens, b.reshape(b.cast(b.input("tokens", DType::kI64, {batch_}),
                                        graph_.type(tokens).dtype),
                                 in_.dims(tokens)));
    const graph::InputTypes given = model_.types(Export::kExampleBatch, Export::kExamplePast);
    for (const ValueId id : graph_.inputs) {
      positional_.copy_input(id);
      if (given.contains(graph_.values[id].name)) {
        sources_[id] = Source::kPosition;
      } else {
        step_.copy_input(id);
      }
    }
    sources_[tokens] = Source::kToken;
    for (const Export::Carried& carried : model_.cache)
      sources_[input(carried.past)] = Source::kPast;
  }

  ValueId without_casts(ValueId id) const {
    while (in_.producer(id) != nullptr && in_.producer(id)->as<graph::Cast>())
      id = in_.producer(id)->inputs[0];
    return id;
  }

  void add_growth(const Export::Carried& carried) {
    const ValueId present = without_casts(output(carried.present));
    const Node* write = in_.producer(present);
    const auto* overwrite = write != nullptr ? write->as<graph::Overwrite>() : nullptr;
    const Node* join = overwrite != nullptr ? in_.producer(write->inputs[0]) : write;
    const auto* concat = join != nullptr ? join->as<graph::Concat>() : nullptr;
    if (concat == nullptr || concat->axis != 2 || (overwrite != nullptr && overwrite->axis != 2) ||
        join->inputs.size() != 2 || without_casts(join->inputs[0]) != input(carried.past) ||
        graph_.type(present).rank() != 4 ||
        graph_.type(present).shape[2] != Export::kExamplePast + 1 ||
        graph_.type(write->inputs[1]).shape[2] != 1 || !in_.is_batch(in_.dims(present)[0]))
      throw Unpageable{fmt::format(
          "'{}' is not its past [batch, heads, length, size] and one more token", carried.present)};
    growths_[present] = {write->inputs[1],
                         overwrite != nullptr ? std::optional(write->inputs[2]) : std::nullopt};
  }

  /// The growth of the present that the operand is, with each head repeated for those that share
  /// it. Exporters spell that in many ways, so this runs the moves on the elements' numbers.
  std::optional<Growth> growth_behind(ValueId operand, bool is_transposed) const {
    std::vector<const Node*> moves;
    ValueId present = operand;
    while (!growths_.contains(present)) {
      const Node* node = in_.producer(present);
      if (node == nullptr ||
          !(node->as<graph::Reshape>() || node->as<Strided>() || node->as<graph::Cast>()))
        return {};
      if (!node->as<graph::Cast>()) moves.push_back(node);
      present = node->inputs[0];
    }
    const Shape& shape = graph_.type(present).shape;
    const Shape& seen = graph_.type(operand).shape;
    if (seen.size() != 4 || seen[1] % shape[1] != 0) return {};
    Shape numbers(element_count(shape));
    std::iota(numbers.begin(), numbers.end(), 0);
    const Tensor all = Tensor::from({DType::kI64, shape}, numbers);
    Tensor found = all;
    for (auto move = moves.rbegin(); move != moves.rend(); ++move)
      found = reference::evaluate((*move)->op, std::array{found});
    const std::int64_t each = shape[2] * shape[3];
    Tensor wanted =
        read_strided(all, {{shape[0] * shape[1], seen[1] / shape[1], each}, {each, 0, 1}})
            .reshaped({shape[0], seen[1], shape[2], shape[3]});
    if (is_transposed) wanted = read_strided(wanted, transposed(wanted.shape(), {0, 1, 3, 2}));
    return found == wanted ? std::optional(growths_.at(present)) : std::nullopt;
  }

  int positional_output(ValueId now) {
    const auto [known, is_new] =
        positional_outputs_.try_emplace(now, static_cast<int>(positional_outputs_.size()));
    if (is_new) positional_.builder().output(std::to_string(known->second), now);
    return known->second;
  }

  ValueId row_input(const std::variant<int, CacheCut::Window>& row, DType dtype,
                    const Dims& shape) {
    const auto [known, is_new] = row_inputs_.try_emplace({row, shape.example()});
    if (is_new) {
      cut_.rows.push_back(row);
      known->second =
          step_.builder().input(fmt::format("positional {}", cut_.rows.size()), dtype, shape);
    }
    return known->second;
  }

  ValueId first_keys(const Node& node) {
    using enum graph::Attention::Operand;
    const auto operand_or = [&](std::size_t index, double neutral) {
      if (index >= node.inputs.size()) {
        const auto [known, is_new] = neutrals_.try_emplace(neutral);
        if (is_new) known->second = positional_.builder().constant(Tensor::filled({}, neutral));
        return positional_output(known->second);
      }
      if (sources_[node.inputs[index]] > Source::kPosition)
        throw Unpageable{"its attention has a mask that depends on tokens"};
      return positional_output(positional_.lookup(node.inputs[index]));
    };
    const graph::Attention& op = *node.as<graph::Attention>();
    if (op.has_window() && op.past != Export::kExamplePast)
      throw Unpageable{"its attention's window does not start from its past"};
    return row_input(CacheCut::Window{operand_or(kMask, 0), operand_or(kKeep, 1), op.before},
                     DType::kI64, {batch_});
  }

  bool try_add_attention(const Node& node) {
    const auto* op = node.as<graph::Attention>();
    const auto keys = op != nullptr ? growth_behind(node.inputs[1], true) : std::nullopt;
    const auto values = keys ? growth_behind(node.inputs[2], false) : std::nullopt;
    if (!values) return false;
    Builder& b = step_.builder();
    b.set_origin(node.origin);
    std::vector<ValueId> operands;
    for (const ValueId id : {node.inputs[0], keys->fresh, values->fresh}) {
      const Dims shape = in_.dims(id);
      if (sources_[id] != Source::kToken || shape.size() != 4 || !in_.is_batch(shape[0]) ||
          shape[2].example() != 1)
        return false;
      operands.push_back(
          b.reshape(b.cast(step_.lookup(id), DType::kF32), {shape[0], shape[1], shape[3]}));
    }
    const std::int64_t kv_heads = graph_.type(keys->fresh).shape[1];
    if (graph_.type(values->fresh).shape[1] != kv_heads ||
        graph_.type(node.inputs[0]).shape[1] % kv_heads != 0)
      return false;
    for (const auto& start : {keys->start, values->start}) {
      if (start && sources_[*start] > Source::kPosition) return false;
      if (start) cut_.starts.push_back(positional_output(positional_.lookup(*start)));
    }
    operands.push_back(first_keys(node));
    const ValueId result = node.outputs[0];
    const ValueId heads =
        b.add(graph::CachedAttention{layers_++, op->scale, op->soft_cap}, operands);
    const DType dtype = graph_.type(result).dtype;
    step_.bind(result, b.reshape(b.cast(heads, dtype), in_.dims(result)));
    return true;
  }

  /// A positional operand becomes an input with a row for each sequence.
  ValueId operand_in_step(const Node& node, ValueId id) {
    if (sources_[id] != Source::kPosition) return step_.lookup(id);
    Dims shape = in_.dims(id);
    const Dims result = in_.dims(node.outputs[0]);
    const bool broadcasts = node.as<graph::Pointwise>() || node.as<graph::Rotary>();
    if (broadcasts) shape.insert(shape.begin(), result.size() - shape.size(), 1);
    const bool has_rows =
        !shape.empty() && (in_.is_batch(shape[0]) ||
                           (broadcasts && shape[0].example() == 1 && in_.is_batch(result[0])));
    if (!has_rows || in_.follows_length(shape))
      throw Unpageable{to_string(node.origin) + " mixes tokens with what spans all positions"};
    shape[0] = batch_;
    return row_input(positional_output(positional_.lookup(id)), graph_.type(id).dtype, shape);
  }

  void add(const Node& node) {
    Source& source = sources_[node.outputs[0]];
    if (in_.follows_length(node.sizes)) source = Source::kPosition;
    for (const ValueId id : node.inputs) source = std::max(source, sources_[id]);
    if (source == Source::kPast && try_add_attention(node)) {
      source = Source::kToken;
      return;
    }
    if (source <= Source::kPosition) positional_.copy(node);
    if (source == Source::kWeights) step_.copy(node);
    if (source != Source::kToken) return;
    if (in_.follows_length(node.sizes)) {  // Then it is of no use unless it only feeds a present.
      source = Source::kPast;
      return;
    }
    std::vector<ValueId> operands;
    for (const ValueId id : node.inputs) operands.push_back(operand_in_step(node, id));
    step_.builder().set_origin(node.origin);
    step_.bind(node.outputs[0], step_.builder().add_node(node.op, operands, node.sizes)[0]);
  }

  const Export& model_;
  const Inspector in_;
  const Graph& graph_;
  IdVector<ValueId, Source> sources_;
  Rewriter step_;
  Rewriter positional_;
  CacheCut cut_;
  Dim batch_;
  int layers_ = 0;
  std::map<ValueId, Growth> growths_;  // By their presents.
  std::map<ValueId, int> positional_outputs_;
  std::map<double, ValueId> neutrals_;
  std::map<std::pair<std::variant<int, CacheCut::Window>, Shape>, ValueId> row_inputs_;
};

}  // namespace

CacheCut cut_cache(const Export& model) { return Cutter(model).run(); }

}  // namespace tw::passes
