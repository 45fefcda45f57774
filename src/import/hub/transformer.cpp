#include "import/hub/transformer.h"

#include <cmath>

#include "graph/decompose.h"

namespace tw::hub {
namespace {

using enum Function;

/// What this file calls the modules outside the layers.
struct Tables {
  std::string root;
  std::string embedding;
  std::string head;
};

class StepBuilder : LayerBuilder {
 public:
  StepBuilder(const Architecture& architecture, const Tables& tables, const Inventory& inventory,
              Fetch fetch = {})
      : LayerBuilder(inventory, std::move(fetch)),
        a_(architecture),
        m_(a_.modules),
        tables_(tables) {}

  graph::Graph build(std::int64_t rows, std::int64_t picked_rows) && {
    const ValueId tokens = b_.input("tokens", {DType::kI64, {rows}});
    const ValueId picked = b_.input("picked", {DType::kI64, {picked_rows}});
    add_positional_inputs(rows);

    ValueId x = lookup(tables_.embedding, {a_.vocabulary, a_.width}, tokens);
    if (a_.scales_embedding) x = scaled(b_, x, std::sqrt(static_cast<double>(a_.width)));
    if (positions_)
      x = b_.apply(kAdd, {x, lookup(tables_.root + std::string(m_.positions),
                                    {a_.context, a_.width}, *positions_)});
    for (int layer = 0; layer < std::ssize(a_.layers); ++layer) {
      prefix_ = fmt::format("{}{}.{}.", tables_.root, m_.layers, layer);
      // After the last attention, only the rows that are picked matter.
      const bool narrows = layer + 1 == std::ssize(a_.layers) && picked_rows < rows;
      x = block(x, layer, narrows ? std::optional(picked) : std::nullopt);
    }
    prefix_ = tables_.root;
    x = norm(m_.final_norm, x);
    prefix_.clear();
    enter(m_.head, "Linear");
    x = b_.matmul(x, b_.swap_axes(matrix(tables_.head, {a_.vocabulary, a_.width}), 0, 1));
    if (a_.has_logit_bias)
      x = b_.apply(kAdd, {x, b_.constant(vector(m_.head, ".bias", a_.vocabulary))});
    if (a_.logit_cap > 0)
      x = scaled(b_, b_.apply(kTanh, {scaled(b_, x, 1 / a_.logit_cap)}), a_.logit_cap);
    b_.output("logits", x);
    return std::move(b_).finish();
  }

 private:
  /// In the order of Transformer::at_positions.
  void add_positional_inputs(std::int64_t rows) {
    for (const Rope& rope : a_.ropes) {
      const TensorType type{DType::kF32, {rows, 1, std::ssize(rope.frequencies)}};
      const std::string suffix = angles_.empty() ? "" : std::to_string(angles_.size() + 1);
      angles_.push_back({b_.input("cosines" + suffix, type), b_.input("sines" + suffix, type)});
    }
    if (a_.ropes.empty()) positions_ = b_.input("positions", {DType::kI64, {rows}});
    if (a_.window > 0) first_keys_ = b_.input("first_keys", {DType::kI64, {rows}});
  }

  ValueId linear(std::string_view module, ValueId x, std::int64_t outputs, bool has_bias) {
    return LayerBuilder::linear(module, x, outputs, has_bias, a_.has_inputs_first);
  }

  /// Nothing, if the family has no such module.
  ValueId norm(std::string_view module, ValueId x) {
    if (module.empty()) return x;
    const bool centred = a_.norm == Architecture::Norm::kLayer;
    return normalized(module, x, {a_.epsilon, centred}, centred,
                      a_.norm == Architecture::Norm::kRmsPlusOne ? 1 : 0);
  }

  /// The queries, keys and values, each [rows, heads, size].
  std::vector<ValueId> project(ValueId x) {
    const std::array<std::int64_t, 3> heads{a_.heads, a_.kv_heads, a_.kv_heads};
    const bool is_joint = !m_.joint_qkv.empty();
    if (is_joint)
      x = linear(m_.joint_qkv, x, (a_.heads + 2 * a_.kv_heads) * a_.head_size, a_.has_qkv_bias);
    std::vector<ValueId> parts;
    for (std::int64_t i = 0, first = 0; i < 3; first += heads[i++] * a_.head_size) {
      const std::int64_t width = heads[i] * a_.head_size;
      const ValueId part =
          is_joint ? b_.slice(x, 1, first, width) : linear(m_.qkv[i], x, width, a_.has_qkv_bias);
      parts.push_back(b_.reshape(part, {b_.dims(x)[0], heads[i], a_.head_size}));
    }
    return parts;
  }

  ValueId attend(ValueId x, int layer) {
    const auto [slides, scale] = a_.layers[layer];
    std::vector<ValueId> operands = project(x);
    for (const int i : {0, 1}) {
      operands[i] = norm(i == 0 ? m_.query_norm : m_.key_norm, operands[i]);
      if (angles_.empty()) continue;
      enter(i == 0 ? "queries" : "keys", "Rotary");
      const auto [cosines, sines] = slides ? angles_.back() : angles_.front();
      operands[i] = b_.add(graph::Rotary{.interleaved = a_.rotates_neighbours},
                           {operands[i], cosines, sines});
    }
    if (slides) operands.push_back(first_keys_.value());
    enter("attention", "Attention");
    const ValueId heads = b_.add(
        graph::CachedAttention{layer, scale, a_.score_cap, slides ? a_.window : 0}, operands);
    return b_.reshape(heads, {b_.dims(x)[0], a_.heads * a_.head_size});
  }

  ValueId mlp(ValueId x) {
    ValueId hidden{};
    if (m_.has_gate_in_up) {
      const ValueId both = linear(m_.up, x, 2 * a_.hidden, a_.has_mlp_bias);
      hidden = b_.apply(kMul, {activated(a_.activation, b_.slice(both, 1, 0, a_.hidden)),
                               b_.slice(both, 1, a_.hidden, a_.hidden)});
    } else if (!m_.gate.empty()) {
      const ValueId gate = activated(a_.activation, linear(m_.gate, x, a_.hidden, a_.has_mlp_bias));
      hidden = b_.apply(kMul, {gate, linear(m_.up, x, a_.hidden, a_.has_mlp_bias)});
    } else {
      hidden = activated(a_.activation, linear(m_.up, x, a_.hidden, a_.has_mlp_bias));
    }
    return norm(m_.mlp_out_norm, linear(m_.down, hidden, a_.width, a_.has_mlp_bias));
  }

  ValueId block(ValueId x, int layer, std::optional<ValueId> picked) {
    const auto narrowed = [&](ValueId y) { return picked ? rows_of(y, *picked) : y; };
    const ValueId normal = norm(m_.attention_norm, x);
    const ValueId mixed =
        linear(m_.attention_out, narrowed(attend(normal, layer)), a_.width, a_.has_out_bias);
    x = b_.apply(kAdd, {narrowed(x), norm(m_.attention_out_norm, mixed)});
    return b_.apply(kAdd, {x, mlp(m_.mlp_norm.empty() ? narrowed(normal) : norm(m_.mlp_norm, x))});
  }

  const Architecture& a_;
  const Modules& m_;
  const Tables& tables_;
  std::vector<std::array<ValueId, 2>> angles_;
  std::optional<ValueId> positions_;
  std::optional<ValueId> first_keys_;
};

class Transformer : public graph::Decoder {
 public:
  Transformer(Architecture architecture, Tables tables, Inventory inventory)
      : architecture_(std::move(architecture)),
        tables_(std::move(tables)),
        inventory_(std::move(inventory)) {}

  graph::Graph step(std::int64_t rows, std::int64_t picked) const override {
    return StepBuilder(architecture_, tables_, inventory_).build(rows, picked);
  }

  std::vector<Tensor> at_positions(std::span<const std::int64_t> positions) override {
    std::vector<Tensor> inputs;
    for (const Rope& rope : architecture_.ropes) {
      for (const Tensor& part : rope.angles(positions)) inputs.push_back(part);
    }
    const TensorType type{DType::kI64, {std::ssize(positions)}};
    Shape numbers(positions.begin(), positions.end());
    if (architecture_.ropes.empty()) inputs.push_back(Tensor::from(type, numbers));
    if (architecture_.window == 0) return inputs;
    for (std::int64_t& first : numbers)
      first = std::max<std::int64_t>(first + 1 - architecture_.window, 0);
    inputs.push_back(Tensor::from(type, numbers));
    return inputs;
  }

 private:
  Architecture architecture_;
  Tables tables_;
  Inventory inventory_;
};

/// A file that ties the two tables keeps either. If it has both, each is used as it is.
Tables locate_tables(const Architecture& a, const WeightReader& reader) {
  const auto has = [&](const std::string& module) { return reader.has(module + ".weight"); };
  const std::string bare(a.modules.embedding);
  Tables found{has(bare) ? "" : std::string(a.modules.root), {}, std::string(a.modules.head)};
  found.embedding = found.root + bare;
  if (a.is_tied && !has(found.head)) found.head = found.embedding;
  if (a.is_tied && !has(found.embedding)) found.embedding = found.head;
  return found;
}

}  // namespace

Checkpoint build_transformer(Architecture architecture, const WeightReader& reader) {
  Tables tables = locate_tables(architecture, reader);
  Inventory inventory;
  NamedTensors matrices;
  StepBuilder(architecture, tables, inventory, fetch_into(inventory, matrices, reader)).build(1, 1);
  const std::int64_t vocabulary = architecture.vocabulary;
  const std::int64_t context = architecture.context;
  return {std::make_unique<Transformer>(std::move(architecture), std::move(tables),
                                        std::move(inventory)),
          std::move(matrices), vocabulary, context};
}

}  // namespace tw::hub
