#include "graph/experts.h"

#include "graph/decompose.h"
#include "graph/term.h"

namespace tw::graph {
namespace {

Term through_activation(const Experts& op, Term x) {
  return arity(op.activation) == 2 ? x.apply(op.activation, 0) : x.apply(op.activation);
}

Term gated_by(Builder& b, const Experts& op, Term gate, Term up) {
  if (op.limit > 0) {
    gate = gate.apply(Function::kMin, op.limit);
    up = up.clamp(-op.limit, op.limit);
  }
  const Term open = through_activation(op, gate.with(scaled(b, gate, op.sharpness)));
  return gate.with(scaled(b, open, 1.0 / op.sharpness)) * (op.offset == 0 ? up : up + op.offset);
}

Term one_expert(Builder& b, const Experts& op, const std::vector<ValueId>& in,
                std::int64_t expert) {
  using enum Experts::Operand;
  const auto linear = [&](Experts::Operand matrix, Term x) {
    std::vector<ValueId> own{x};
    for (const int part : op.parts_of(matrix)) own.push_back(x.with(in[part]).at(0, expert));
    const Term y =
        op.bits > 0 ? x.with(b.add(op.coding(), own)) : x.matmul(b.swap_axes(own[1], 0, 1));
    return op.has_biases ? y + x.with(in[op.bias_of(matrix)]).at(0, expert) : y;
  };
  const Term x(b, in[kRows]);
  const Term up = linear(kUp, x);
  const Dim size = up.dims()[1] / 2;
  switch (op.gate) {
    using enum Experts::Gate;
    case kNone: return linear(kDown, through_activation(op, up));
    case kApart: return linear(kDown, gated_by(b, op, linear(kGate, x), up));
    case kFirstHalf:
      return linear(kDown, gated_by(b, op, up.slice(1, 0, size), up.slice(1, size, size)));
    case kEven: break;
  }
  return linear(kDown, gated_by(b, op, up.slice(1, 0, size, 2), up.slice(1, 1, size, 2)));
}

}  // namespace

ValueId spell_route(Builder& b, const Route& op, ValueId scores) {
  const Term x(b, scores);
  const std::int64_t experts = b.dims(scores)[1].pinned();
  // An expert is chosen if fewer than `count` others come before it.
  const Term own = x.widened(2);
  const Term other = x.widened(1);
  const Term is_earlier(b,
                        b.generate(Generate::Rule::kTriangle, x.dtype(), {experts, experts}, {-1}));
  const Term before = (other > own).choose(x.with(1.0), x.with(0.0)) +
                      other.equals(own).choose(is_earlier, x.with(0.0));
  const Term is_chosen = before.sum().reshape(x.dims()) < static_cast<double>(op.count);
  const Term shares = is_chosen.choose(b.add(Softmax{}, {scores}), x.with(0.0));
  return op.normalizes ? shares / shares.sum() : shares;
}

ValueId spell_experts(Builder& b, const Experts& op, const std::vector<ValueId>& in) {
  const Term shares(b, in[Experts::kShares]);
  const auto term = [&](std::int64_t expert) {
    const Term share = shares.slice(1, expert, 1);
    // An expert that is not chosen adds nothing, even if it overflows on this row.
    return share.equals(0).choose(share.with(0.0), one_expert(b, op, in, expert) * share);
  };
  Term sum = term(0);
  for (std::int64_t expert = 1; expert < shares.dims()[1].pinned(); ++expert)
    sum = sum + term(expert);
  return sum;
}

}  // namespace tw::graph
