#include "graph/recurrent.h"

#include "graph/term.h"
#include "support/error.h"

namespace tw::graph {
namespace {

Term activated(const Recurrent::Activation& f, Term x) {
  using enum Recurrent::Activation::Kind;
  switch (f.kind) {
    case kSigmoid: return x.apply(Function::kSigmoid);
    case kTanh: return x.apply(Function::kTanh);
    case kRelu: return x.apply(Function::kMax, 0);
    case kSoftsign: return x / (x.apply(Function::kAbs) + 1);
    case kSoftplus: return softplus(x);
    case kLeakyRelu: return x.apply(Function::kLeakyRelu, f.alpha);
    case kThresholdedRelu: return (x > f.alpha).choose(x, x.with(0));
    case kElu: return (x < 0).choose(x.apply(Function::kExpm1) * f.alpha, x);
    case kAffine: return x * f.alpha + f.beta;
    case kScaledTanh: return (x * f.beta).apply(Function::kTanh) * f.alpha;
    case kHardSigmoid: break;
  }
  return (x * f.alpha + f.beta).clamp(0, 1);
}

struct CellFormulas {
  using State = std::vector<Term>;

  const Recurrent& op;
  Term weights;
  Term bias;
  std::optional<Term> peepholes;

  Term gate(Term all, int index) const {
    const Dim width = weights.dims()[0];
    return all.slice(all.rank() - 1, index * width, width);
  }
  Term activate(int which, Term x) const {
    return activated(op.activations[which], op.clip > 0 ? x.clamp(-op.clip, op.clip) : x);
  }

  State next(Term x, const State& state) const {
    const Term from_state = state[0].matmul(weights) + bias;
    if (op.cell == Recurrent::Cell::kGru) return {gru(x, from_state, state[0])};
    if (op.cell == Recurrent::Cell::kLstm) return lstm(from_state + x, state[1]);
    return {activate(0, from_state + x)};
  }
  Term gru(Term x, Term from_state, Term h) const {
    const Term update = activate(0, gate(x, 0) + gate(from_state, 0));
    const Term reset = activate(0, gate(x, 1) + gate(from_state, 1));
    const Term kept = op.linear_before_reset ? reset * gate(from_state, 2)
                                             : (reset * h).matmul(gate(weights, 2)) + gate(bias, 2);
    return (h.with(1) - update) * activate(1, gate(x, 2) + kept) + update * h;
  }
  State lstm(Term sums, Term old_cell) const {
    const auto opening = [&](int index, Term cell) {
      return activate(
          0, peepholes ? gate(sums, index) + gate(*peepholes, index) * cell : gate(sums, index));
    };
    const Term input = opening(0, old_cell);
    const Term forget = op.input_forget ? sums.with(1) - input : opening(2, old_cell);
    const Term cell = forget * old_cell + input * activate(1, gate(sums, 3));
    return {opening(1, cell) * activated(op.activations[2], cell), cell};
  }
};

}  // namespace

std::int64_t unrolled_steps(const Dim& length) {
  constexpr std::int64_t kMostSteps = 1 << 16;
  require(length > 0 && length <= kMostSteps, "it has {} steps, but takes from 1 to {}",
          length.example(), kMostSteps);
  return length.pinned();
}

ValueId spell_recurrent(Builder& b, const Recurrent& op, const std::vector<ValueId>& in) {
  using enum Recurrent::Operand;
  const Term x(b, in[kInput]);
  const CellFormulas cell{op, x.with(in[kWeights]), x.with(in[kBias]),
                          op.has_peepholes ? std::optional(x.with(in.back())) : std::nullopt};
  CellFormulas::State state;
  for (int i = 0; i < op.states(); ++i) state.push_back(cell.gate(x.with(in[kFirstState]), i));
  const std::int64_t steps = unrolled_steps(x.dims()[0]);
  std::vector<std::vector<ValueId>> histories(op.states(), std::vector<ValueId>(steps));
  for (std::int64_t i = 0; i < steps; ++i) {
    const std::int64_t step = op.backwards ? steps - 1 - i : i;
    const CellFormulas::State next = cell.next(x.at(0, step), state);
    for (int j = 0; j < op.states(); ++j) {
      state[j] = op.has_lengths ? (x.with(in[kLengths]).widened(1) > static_cast<double>(step))
                                      .choose(next[j], state[j])
                                : next[j];
      histories[j][step] = state[j].widened(0);
    }
  }
  std::vector<ValueId> parts;
  parts.reserve(histories.size());
  for (const auto& history : histories) parts.push_back(joined(b, 0, history));
  return joined(b, 2, parts);
}

}  // namespace tw::graph
