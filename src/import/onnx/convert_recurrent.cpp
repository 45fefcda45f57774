// Recurrent layers.

#include <algorithm>
#include <cmath>

#include "graph/recurrent.h"
#include "import/onnx/checked_values.h"
#include "import/onnx/quantization.h"
#include "support/error.h"

namespace tw::onnx {
namespace {

using enum Function;
using graph::Recurrent;

/// Those of all directions. Each takes the next alpha and the next beta, if it has a use for them.
std::vector<Recurrent::Activation> read_activations(const NodeView& node,
                                                    std::vector<std::string> names) {
  if (const auto* given = node.attribute("activations")) {
    require(given->strings_size() >= std::ssize(names), "it needs {} activations", names.size());
    std::copy_n(given->strings().begin(), names.size(), names.begin());
  }
  std::map<std::string, int> taken;
  const auto next = [&](const char* list, float fallback) {
    const auto* given = node.attribute(list);
    const int index = taken[list]++;
    return given != nullptr && index < given->floats_size() ? given->floats(index) : fallback;
  };
  const auto alpha = [&](float fallback) { return next("activation_alpha", fallback); };
  const auto beta = [&](float fallback) { return next("activation_beta", fallback); };
  const auto named = [&](const std::string& name) -> Recurrent::Activation {
    using Kind = Recurrent::Activation::Kind;
    if (name == "sigmoid") return {Kind::kSigmoid};
    if (name == "tanh") return {Kind::kTanh};
    if (name == "relu") return {Kind::kRelu};
    if (name == "softsign") return {Kind::kSoftsign};
    if (name == "softplus") return {Kind::kSoftplus};
    if (name == "leakyrelu") return {Kind::kLeakyRelu, alpha(0.01F)};
    if (name == "thresholdedrelu") return {Kind::kThresholdedRelu, alpha(1)};
    if (name == "elu") return {Kind::kElu, alpha(1)};
    if (name == "affine") return {Kind::kAffine, alpha(1), beta(0)};
    if (name == "scaledtanh") return {Kind::kScaledTanh, alpha(1), beta(1)};
    require(name == "hardsigmoid", "activation '{}' is unknown", name);
    return {Kind::kHardSigmoid, alpha(0.2F), beta(0.5F)};
  };
  std::vector<Recurrent::Activation> all;
  for (std::string& name : names) {
    std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
    all.push_back(named(name));
  }
  return all;
}

/// DynamicQuantizeLSTM has its weights as bytes, and with their last two axes swapped.
bool has_byte_weights(const Builder& b, const NodeView& node) {
  return !is_float(b.dtype(node.input(1)));
}

/// The scales of one direction's bytes, which are input `first`, and their zero points.
std::pair<Term, Term> scales_and_zeros(Builder& b, const NodeView& node, int first, int direction) {
  const Dims weights = b.dims(node.input(1));
  const auto row = [&](int index) {
    const Dims shape = b.dims(node.input(index));
    require(shape == Dims{weights[0]} || shape == Dims{weights[0], weights[2]},
            "input {} needs a value for each direction, or for each of its columns", index);
    return Term(b, node.input(index)).at(0, direction).cast(DType::kF32);
  };
  return {row(first), row(first + 1)};
}

Term times_input_weights(Builder& b, const NodeView& node, Term x, int direction) {
  const Term weights = x.with(node.input(1)).at(0, direction);
  if (!has_byte_weights(b, node)) return x.matmul(weights.swap(0, 1));
  const auto [scales, zeros] = scales_and_zeros(b, node, 8, direction);
  const Results bytes = quantized_by_range(b, x);
  return x.with(multiply_bytes(b, {bytes[0], bytes[2]}, {weights, zeros}, DType::kF32)) *
         (scales * bytes[1]);
}

/// [hidden, gates * hidden]. The recurrence takes only floats.
Term state_weights(Builder& b, const NodeView& node, int direction) {
  const Term weights = Term(b, node.input(2)).at(0, direction);
  if (!has_byte_weights(b, node)) return weights.swap(0, 1);
  const auto [scales, zeros] = scales_and_zeros(b, node, 10, direction);
  return (weights.cast(DType::kF32) - zeros) * scales;
}

/// That of W or R, as the float operators have it.
Dims weights_shape(const Builder& b, const NodeView& node, int index) {
  Dims shape = b.dims(node.input(index));
  if (shape.size() == 3 && has_byte_weights(b, node)) std::swap(shape[1], shape[2]);
  return shape;
}

/// Y [steps, 1, batch, hidden], and then each last state [1, batch, hidden].
Results run_direction(Builder& b, const NodeView& node, const Recurrent& op, int direction) {
  const bool batch_first = node.flag("layout");
  const Term x = Term(b, node.input(0)).swap(0, batch_first ? 1 : 0);
  const auto operand = [&](int index) { return x.with(node.input(index)).at(0, direction); };
  const Dim steps = x.dims()[0];
  const Dim hidden = weights_shape(b, node, 2)[2];
  const Dims shape{x.dims()[1], hidden};
  if (steps == 0) {
    Results zeros(1 + op.states(), x.with(0).expand(shape).widened(0));
    zeros[0] = x.with(0).expand({0, 1, shape[0], hidden});
    return zeros;
  }
  const Dims two_rows{2, op.gates() * hidden};
  const Term biases = node.has_input(3) ? operand(3).reshape(two_rows) : x.with(0).expand(two_rows);
  Results first;
  for (int i = 5; i < 5 + op.states(); ++i) {
    first.push_back(node.has_input(i)
                        ? x.with(node.input(i)).at(batch_first ? 1 : 0, direction).reshape(shape)
                        : x.with(0).expand(shape));
  }
  Results operands{times_input_weights(b, node, x, direction) + biases.at(0, 0),
                   state_weights(b, node, direction), biases.at(0, 1), joined(b, 1, first)};
  std::optional<Term> lengths;
  if (op.has_lengths) {
    const Term given = x.with(node.input(4)).cast(DType::kI64);
    lengths = checked(b, node, given, (given >= 0) & (given <= size_as(b, steps)),
                      "sequence_lens must be from 0 to the number of steps")
                  .reshape({shape[0], 1});
    operands.push_back(lengths->at(1, 0));
  }
  if (op.has_peepholes) operands.push_back(operand(7).reshape({3 * hidden}));

  const Term states(b, b.add(op, operands));
  Term y = states.slice(2, 0, hidden);
  if (lengths) y = (count_up(b, steps).along(0, 3) < *lengths).choose(y, x.with(0));
  Results results{y.widened(1)};
  for (int i = 0; i < op.states(); ++i) {
    const Term last = states.at(0, op.backwards ? 0 : steps - 1).slice(1, i * hidden, hidden);
    // As in ONNX Runtime, an empty sequence ends with zeros, and not with its initial state.
    results.push_back((lengths ? (*lengths > 0).choose(last, x.with(0)) : last).widened(0));
  }
  return results;
}

Converter recurrent(Recurrent::Cell cell, const std::vector<std::string>& usual_activations) {
  return [=](Builder& b, const NodeView& node) {
    const std::string way = node.choice("direction", {"forward", "reverse", "bidirectional"});
    const int directions = way == "bidirectional" ? 2 : 1;
    Recurrent op{.cell = cell,
                 .has_lengths = node.has_input(4),
                 .has_peepholes = node.has_input(7),
                 .clip = node.real("clip", 0),
                 .linear_before_reset = node.flag("linear_before_reset"),
                 .input_forget = node.flag("input_forget")};
    const Dims r = weights_shape(b, node, 2);
    require(b.rank(node.input(0)) == 3 && r.size() == 3 &&
                r == Dims{directions, op.gates() * r[2], r[2]} &&
                weights_shape(b, node, 1) == Dims{directions, r[1], b.dims(node.input(0))[2]} &&
                r[2] == node.integer("hidden_size", r[2].pinned()),
            "its weights do not suit its input, hidden_size and direction");
    constexpr std::array kRanks{2, 1, 3, 3, 2};
    for (int i = 3; i < 3 + std::ssize(kRanks); ++i) {
      require(!node.has_input(i) || b.rank(node.input(i)) == kRanks.at(i - 3),
              "input {} must have rank {}", i, kRanks.at(i - 3));
    }
    std::vector<std::string> names = usual_activations;
    if (directions == 2)
      names.insert(names.end(), usual_activations.begin(), usual_activations.end());
    const auto activations = read_activations(node, names);
    const auto run = [&](int direction) {
      op.backwards = direction == 1 || way == "reverse";
      std::copy_n(&activations[direction * usual_activations.size()], usual_activations.size(),
                  op.activations.begin());
      return run_direction(b, node, op, direction);
    };
    Results results = run(0);
    if (directions == 2) {
      const Results back = run(1);
      for (std::size_t i = 0; i < results.size(); ++i)
        results[i] = joined(b, i == 0 ? 1 : 0, {results[i], back[i]});
    }
    for (std::size_t i = 0; i < results.size() && node.flag("layout"); ++i)
      results[i] = b.transpose(results[i], i == 0 ? Shape{2, 0, 1, 3} : Shape{1, 0, 2});
    return results;
  };
}

Results linear_attention(Builder& b, const NodeView& node) {
  node.refuse_attributes({"state_window"});
  const std::string rule = node.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const std::int64_t heads =
      node.integer(node.flag("v_num_heads") ? "v_num_heads" : "kv_num_heads");
  const std::int64_t query_heads = node.integer("q_num_heads");
  require(heads > 0 && query_heads > 0 && (query_heads % heads == 0 || heads % query_heads == 0),
          "{} query heads do not suit {} heads of state", query_heads, heads);
  const DType own = b.dtype(node.input(0));
  const DType working = is_half(own) ? DType::kF32 : own;
  const auto width_of = [&](int index) {
    require(b.rank(node.input(index)) == 3, "input {} must have rank 3", index);
    return b.dims(node.input(index))[2].pinned();
  };
  // From `count` heads to [batch, steps, heads, rows, size]. Neighbours share where there are
  // fewer.
  const auto operand = [&](int index, std::int64_t count) {
    require(count > 0 && width_of(index) % count == 0 && (count % heads == 0 || heads % count == 0),
            "input {} does not suit {} heads", index, heads);
    const Dims s = b.dims(node.input(index));
    const Dim size = s[2] / count;
    const std::int64_t copies = std::max<std::int64_t>(heads / count, 1);
    return Term(b, node.input(index))
        .cast(working)
        .reshape({s[0], s[1], count, 1, size})
        .expand({s[0], s[1], count, copies, size})
        .reshape({s[0], s[1], heads, count * copies / heads, size});
  };
  const auto gate = [&](int index) { return operand(index, width_of(index) == 1 ? 1 : heads); };
  const Term q = operand(0, query_heads);
  const Term k = operand(1, width_of(1) / std::max<std::int64_t>(q.dims()[4].pinned(), 1));
  const Term v = operand(2, heads);
  const std::optional<Term> decay =
      rule.starts_with("gated") ? std::optional(gate(4)) : std::nullopt;
  const std::optional<Term> rate = rule.ends_with("delta") ? std::optional(gate(5)) : std::nullopt;
  const Dims shape{q.dims()[0], heads, k.dims()[4], v.dims()[4]};
  Term state = (node.has_input(3) ? q.with(node.input(3)).cast(working) : q.with(0)).expand(shape);
  // Each starts with an empty part, which is all that there is for no steps.
  Results outputs{q.with(0).expand({shape[0], 0, heads * q.dims()[3] * shape[3]})};
  Results states{state.widened(1).slice(1, 0, 0)};
  const std::int64_t steps = q.dims()[1] == 0 ? 0 : graph::unrolled_steps(q.dims()[1]);
  for (std::int64_t step = 0; step < steps; ++step) {
    if (decay) state = state * decay->at(1, step).apply(kExp).swap(2, 3);
    Term value = v.at(1, step);
    if (rate) value = (value - k.at(1, step).matmul(state)) * rate->at(1, step);
    state = state + k.at(1, step).swap(2, 3) * value;
    outputs.push_back(q.at(1, step).matmul(state).merged_from(1).widened(1));
    if (node.has_output(2)) states.push_back(state.widened(1));
  }
  const double scale =
      node.real("scale", 0) != 0 ? node.real("scale", 0) : 1 / std::sqrt(shape[2].pinned());
  const DType kept = node.has_input(3) ? b.dtype(node.input(3)) : own;
  return {(joined(b, 1, outputs) * scale).cast(own), state.cast(kept),
          joined(b, 1, states).cast(kept)};
}

}  // namespace

void add_recurrent_converters(Converters& table) {
  table.insert({
      {"RNN", recurrent(Recurrent::Cell::kSimple, {"Tanh"})},
      {"GRU", recurrent(Recurrent::Cell::kGru, {"Sigmoid", "Tanh"})},
      {"LSTM", recurrent(Recurrent::Cell::kLstm, {"Sigmoid", "Tanh", "Tanh"})},
      {"LinearAttention", linear_attention},
      {"com.microsoft.LinearAttention", linear_attention},
  });
  table["com.microsoft.DynamicQuantizeLSTM"] = table["LSTM"];
}

}  // namespace tw::onnx
