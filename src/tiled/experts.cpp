// A mixture of experts: its rows are grouped by expert, multiplied, and mixed again.

#include "tiled/operators.h"

namespace tw::tiled {
namespace {

class ExpertEmitter {
 public:
  ExpertEmitter(Emitter& emitter, const graph::Experts& form, std::span<const View> operands,
                View groups)
      : emitter_(emitter), form_(form), operands_(operands), groups_(std::move(groups)) {}

  /// [slots, width]
  View results() {
    using enum graph::Experts::Operand;
    const View x = emitter_.with_dense_rows(operands_[kRows]);
    const View up = multiply(kUp, x);
    const std::int64_t size = up.extent(1) / 2;
    const auto columns = [&](std::int64_t first, std::int64_t step) {
      return emitter_.with_dense_rows(up.through(sliced(up.shape(), 1, first, size, step)).value());
    };
    switch (form_.gate) {
      using enum graph::Experts::Gate;
      case kNone:
        start(up);
        activate();
        break;
      case kApart: apply_gate(multiply(kGate, x), up); break;
      case kFirstHalf: apply_gate(columns(0, 1), columns(size, 1)); break;
      case kEven: apply_gate(columns(0, 2), columns(1, 2)); break;
    }
    return multiply(kDown, finish());
  }

 private:
  View multiply(graph::Experts::Operand matrix, const View& left) {
    const View& stack = operands_[matrix];
    ExpertProduct op{left,
                     matrix == graph::Experts::kDown,
                     operands_[graph::Experts::kRows].extent(0),
                     groups_,
                     {},
                     {}};
    for (std::int64_t expert = 0; expert < stack.extent(0); ++expert) {
      Weight own{{}, {}, formats::Role::kExpert};
      for (const int part : form_.parts_of(matrix)) {
        const View& all = operands_[part];
        own.parts.push_back({all.buffer,
                             {{all.extent(1), all.extent(2)},
                              {all.stride(1), all.stride(2)},
                              all.layout.offset + expert * all.stride(0)}});
      }
      if (form_.bits > 0) {
        own.quantized = form_.coding();
      } else {
        own.parts[0] = own.parts[0].transposed();
      }
      op.weights.push_back(emitter_.pack(std::move(own)));
    }
    if (form_.has_biases) op.bias = emitter_.with_dense_rows(operands_[form_.bias_of(matrix)]);
    View out = emitter_.temporary({DType::kF32, {groups_.extent(1), stack.extent(1)}});
    emitter_.add(std::move(op), out);
    return out;
  }

  void apply_gate(const View& gate, const View& up) {
    using enum Function;
    start(up);
    if (form_.limit > 0) {
      then(kMin, form_.limit);
      then(kMax, -form_.limit);
    }
    if (form_.offset != 0) then(kAdd, form_.offset);
    const View factor = finish();
    start(gate);
    if (form_.limit > 0) then(kMin, form_.limit);
    if (form_.sharpness != 1) then(kMul, form_.sharpness);
    activate();
    if (form_.sharpness != 1) then(kDiv, form_.sharpness);
    then(kMul, factor);
  }

  // These build one pointwise operator.
  void start(const View& x) { first_ = x; }
  void then(Function function, std::optional<Expression::Argument> second = {}) {
    Expression::Step step{function, {Expression::SoFar{}}};
    if (steps_.steps.empty()) step.arguments[0] = first_;
    if (second) step.arguments.push_back(std::move(*second));
    steps_.steps.push_back(std::move(step));
  }
  void activate() {
    arity(form_.activation) == 2 ? then(form_.activation, 0.0F) : then(form_.activation);
  }
  View finish() {
    if (steps_.steps.empty()) return first_;
    View out = emitter_.temporary({DType::kF32, first_.shape()});
    emitter_.add(Pointwise{std::exchange(steps_, {})}, out);
    return out;
  }

  Emitter& emitter_;
  const graph::Experts& form_;
  std::span<const View> operands_;
  View groups_;
  View first_;
  Expression steps_;
};

}  // namespace

View emit_route(Emitter& emitter, const graph::Route& form, const View& scores) {
  Route op{form, emitter.with_dense_rows(scores)};
  View out = emitter.temporary({DType::kF32, scores.shape()});
  emitter.add(std::move(op), out);
  return out;
}

OpenOperator open_experts(Emitter& emitter, const graph::Experts& form,
                          std::span<const View> operands) {
  const Shape& shape = operands[graph::Experts::kRows].shape();
  const View shares = emitter.with_dense_rows(operands[graph::Experts::kShares]);
  const View groups = emitter.temporary({DType::kI64, {GroupRows::kRows, shape[0] * form.count}});
  emitter.add(GroupRows{shares}, groups);
  const MixExperts mix{
      ExpertEmitter(emitter, form, operands, groups).results(), groups, shares, form.count, {}};
  return {dense(shape), shape, [mix](Emitter& later, Expression steps, const View& out) {
            MixExperts op = mix;
            op.epilogue = std::move(steps);
            later.add(std::move(op), out);
          }};
}

}  // namespace tw::tiled
