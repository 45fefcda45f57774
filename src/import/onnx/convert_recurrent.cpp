// Recurrent layers, with each step spelled out. So any target runs them.

#include <algorithm>
#include <cctype>
#include <cmath>

#include "import/onnx/checked_values.h"
#include "support/error.h"

namespace tw::onnx {
namespace {

using enum Function;
using Activation = std::function<Term(Term)>;
using State = std::vector<Term>;  // The hidden values, and for an LSTM then the cell's.

constexpr std::int64_t kMostSteps = 1 << 16;

std::int64_t step_count(const Dim& length) {
  require(length > 0 && length <= kMostSteps, "it has {} steps, but takes from 1 to {}",
          length.example(), kMostSteps);
  return length.pinned();
}

/// Those of all directions. Each takes the next alpha and the next beta, if it has a use for them.
std::vector<Activation> read_activations(const NodeView& node, std::vector<std::string> names) {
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
  const auto named = [&](const std::string& name) -> Activation {
    if (name == "sigmoid") return [](Term x) { return x.apply(kSigmoid); };
    if (name == "tanh") return [](Term x) { return x.apply(kTanh); };
    if (name == "relu") return [](Term x) { return x.apply(kMax, 0); };
    if (name == "softsign") return [](Term x) { return x / (x.apply(kAbs) + 1); };
    if (name == "softplus") return softplus;
    if (name == "leakyrelu") return [a = alpha(0.01F)](Term x) { return x.apply(kLeakyRelu, a); };
    if (name == "thresholdedrelu")
      return [a = alpha(1)](Term x) { return (x > a).choose(x, x.with(0)); };
    if (name == "elu")
      return [a = alpha(1)](Term x) { return (x < 0).choose(x.apply(kExpm1) * a, x); };
    if (name == "affine") return [a = alpha(1), c = beta(0)](Term x) { return x * a + c; };
    if (name == "scaledtanh")
      return [a = alpha(1), c = beta(1)](Term x) { return (x * c).apply(kTanh) * a; };
    require(name == "hardsigmoid", "activation '{}' is unknown", name);
    return [a = alpha(0.2F), c = beta(0.5F)](Term x) { return (x * a + c).clamp(0, 1); };
  };
  std::vector<Activation> all;
  for (std::string& name : names) {
    std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
    all.push_back(named(name));
  }
  return all;
}

/// One direction of a layer.
struct Cell {
  const NodeView& node;
  Term recurrence;  // [hidden, gates * hidden]
  Term bias;        // That goes with it.
  std::optional<Term> peepholes;
  std::span<const Activation> activations;

  Term gate(Term all, int index) const {
    const Dim width = recurrence.dims()[0];
    return all.slice(all.rank() - 1, index * width, width);
  }
  Term activate(int which, Term x) const {
    const float limit = node.real("clip", 0);
    return activations[which](limit > 0 ? x.clamp(-limit, limit) : x);
  }

  // `x` has been through the input's weights.
  State simple(Term x, const State& state) const {
    return {activate(0, state[0].matmul(recurrence) + bias + x)};
  }
  State gru(Term x, const State& state) const {
    const Term h = state[0];
    const Term from_state = h.matmul(recurrence) + bias;
    const Term update = activate(0, gate(x, 0) + gate(from_state, 0));
    const Term reset = activate(0, gate(x, 1) + gate(from_state, 1));
    const Term kept = node.flag("linear_before_reset")
                          ? reset * gate(from_state, 2)
                          : (reset * h).matmul(gate(recurrence, 2)) + gate(bias, 2);
    return {(h.with(1) - update) * activate(1, gate(x, 2) + kept) + update * h};
  }
  State lstm(Term x, const State& state) const {
    const Term sums = state[0].matmul(recurrence) + bias + x;
    const auto opening = [&](int index, Term cell) {
      return activate(
          0, peepholes ? gate(sums, index) + gate(*peepholes, index) * cell : gate(sums, index));
    };
    const Term input = opening(0, state[1]);
    const Term forget = node.flag("input_forget") ? x.with(1) - input : opening(2, state[1]);
    const Term cell = forget * state[1] + input * activate(1, gate(sums, 3));
    return {opening(1, cell) * activations[2](cell), cell};
  }
};

struct Kind {
  int gates;
  int states;
  std::vector<std::string> activations;
  State (Cell::*step)(Term, const State&) const;
};

/// As a column, if the node has them.
std::optional<Term> sequence_lengths(Builder& b, const NodeView& node, const Dim& batch,
                                     std::int64_t steps) {
  if (!node.has_input(4)) return {};
  const Term given(b, node.input(4));
  return checked(b, node, given, (given >= 0) & (given <= static_cast<double>(steps)),
                 fmt::format("sequence_lens must be from 0 to {}", steps))
      .reshape({batch, 1});
}

/// Y [steps, 1, batch, hidden], and then each last state [1, batch, hidden].
Results run_direction(Builder& b, const NodeView& node, const Kind& kind, int direction,
                      bool backwards, std::span<const Activation> activations) {
  const bool batch_first = node.flag("layout");
  const Term x = Term(b, node.input(0)).swap(0, batch_first ? 1 : 0);
  const auto operand = [&](int index) { return x.with(node.input(index)).at(0, direction); };
  const Dim hidden = b.dims(node.input(2))[2];
  const Dim width = kind.gates * hidden;
  const Term biases =
      node.has_input(3) ? operand(3).reshape({2, width}) : x.with(0).expand({2, width});
  const Cell cell{
      node, operand(2).swap(0, 1), biases.at(0, 1),
      node.has_input(7) ? std::optional(operand(7).reshape({3 * hidden})) : std::nullopt,
      activations};
  const Dims shape{x.dims()[1], hidden};
  if (x.dims()[0] == 0) {
    Results zeros(1 + kind.states, x.with(0).expand(shape).widened(0));
    zeros[0] = x.with(0).expand({0, 1, shape[0], hidden});
    return zeros;
  }
  const Term projected = x.matmul(operand(1).swap(0, 1)) + biases.at(0, 0);
  State state;
  for (int i = 5; i < 5 + kind.states; ++i) {
    state.push_back(node.has_input(i)
                        ? x.with(node.input(i)).at(batch_first ? 1 : 0, direction).reshape(shape)
                        : x.with(0).expand(shape));
  }
  const std::int64_t steps = step_count(x.dims()[0]);
  const std::optional<Term> lengths = sequence_lengths(b, node, shape[0], steps);
  Results outputs(steps);
  for (std::int64_t i = 0; i < steps; ++i) {
    const std::int64_t step = backwards ? steps - 1 - i : i;
    const State next = (cell.*kind.step)(projected.at(0, step), state);
    const auto within_length = [&](Term fresh, Term otherwise) {
      return lengths ? (*lengths > static_cast<double>(step)).choose(fresh, otherwise) : fresh;
    };
    outputs[step] = within_length(next[0], x.with(0)).widened(0);
    for (int j = 0; j < kind.states; ++j) state[j] = within_length(next[j], state[j]);
  }
  Results results{joined(b, 0, outputs).widened(1)};
  // As in ONNX Runtime, an empty sequence ends with zeros, and not with its initial state.
  for (const Term& last : state)
    results.push_back((lengths ? (*lengths > 0).choose(last, x.with(0)) : last).widened(0));
  return results;
}

Converter recurrent(const Kind& kind) {
  return [=](Builder& b, const NodeView& node) {
    const std::string way = node.choice("direction", {"forward", "reverse", "bidirectional"});
    const int directions = way == "bidirectional" ? 2 : 1;
    const Dims r = b.dims(node.input(2));
    require(b.rank(node.input(0)) == 3 && r.size() == 3 &&
                r == Dims{directions, kind.gates * r[2], r[2]} &&
                b.dims(node.input(1)) == Dims{directions, r[1], b.dims(node.input(0))[2]} &&
                r[2] == node.integer("hidden_size", r[2].pinned()),
            "its weights do not suit its input, hidden_size and direction");
    for (int i = 3; i < node.input_count(); ++i) {
      constexpr std::array kRanks{2, 1, 3, 3, 2};
      require(!node.has_input(i) || b.rank(node.input(i)) == kRanks.at(i - 3),
              "input {} must have rank {}", i, kRanks.at(i - 3));
    }
    std::vector<std::string> names = kind.activations;
    if (directions == 2)
      names.insert(names.end(), kind.activations.begin(), kind.activations.end());
    const std::vector<Activation> activations = read_activations(node, names);
    Results results = run_direction(b, node, kind, 0, way == "reverse", activations);
    if (directions == 2) {
      const Results back = run_direction(b, node, kind, 1, true,
                                         std::span(activations).subspan(kind.activations.size()));
      for (std::size_t i = 0; i < results.size(); ++i)
        results[i] = joined(b, i == 0 ? 1 : 0, {results[i], back[i]});
    }
    for (std::size_t i = 0; i < results.size() && node.flag("layout"); ++i)
      results[i] = b.transpose(results[i], i == 0 ? Shape{2, 0, 1, 3} : Shape{1, 0, 2});
    return results;
  };
}

Results linear_attention(Builder& b, const NodeView& node) {
  const std::string rule = node.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const std::int64_t heads = node.integer("kv_num_heads");
  const std::int64_t query_heads = node.integer("q_num_heads");
  require(heads > 0 && query_heads > 0 && query_heads % heads == 0,
          "{} query heads cannot share {} key heads", query_heads, heads);
  const DType own = b.dtype(node.input(0));
  const DType working = is_half(own) ? DType::kF32 : own;
  // [batch, steps, heads, rows, size]. One value may serve all heads.
  const auto operand = [&](int index, std::int64_t rows = 1) {
    const Dims s = b.dims(node.input(index));
    require(s.size() == 3, "input {} must have rank 3", index);
    const Dim count = s[2] == 1 ? 1 : heads;
    return Term(b, node.input(index))
        .cast(working)
        .reshape({s[0], s[1], count, rows, s[2] / count / rows});
  };
  const Term q = operand(0, query_heads / heads);
  const Term k = operand(1);
  const Term v = operand(2);
  const Dims shape{q.dims()[0], heads, k.dims()[4], v.dims()[4]};
  Term state = (node.has_input(3) ? q.with(node.input(3)).cast(working) : q.with(0)).expand(shape);
  Results outputs;
  for (std::int64_t step = 0, steps = step_count(q.dims()[1]); step < steps; ++step) {
    if (rule.starts_with("gated")) state = state * operand(4).at(1, step).apply(kExp).swap(2, 3);
    Term value = v.at(1, step);
    if (rule.ends_with("delta"))
      value = (value - k.at(1, step).matmul(state)) * operand(5).at(1, step);
    state = state + k.at(1, step).swap(2, 3) * value;
    outputs.push_back(q.at(1, step).matmul(state).merged_from(1).widened(1));
  }
  const double scale =
      node.real("scale", 0) != 0 ? node.real("scale", 0) : 1 / std::sqrt(shape[2].pinned());
  return {(joined(b, 1, outputs) * scale).cast(own),
          state.cast(node.has_input(3) ? b.dtype(node.input(3)) : own)};
}

}  // namespace

void add_recurrent_converters(Converters& table) {
  table.insert({
      {"RNN", recurrent({1, 1, {"Tanh"}, &Cell::simple})},
      {"GRU", recurrent({3, 1, {"Sigmoid", "Tanh"}, &Cell::gru})},
      {"LSTM", recurrent({4, 2, {"Sigmoid", "Tanh", "Tanh"}, &Cell::lstm})},
      {"LinearAttention", linear_attention},
  });
}

}  // namespace tw::onnx
