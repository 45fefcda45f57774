#include "targets/cpu/expression.h"

#include "support/overloaded.h"

namespace tw::cpu {
namespace {

using tiled::Expression;

/// The other operand, if the first step is a commutative `function` of the value so far and a
/// `Kind`.
template <class Kind>
const Kind* partner_in(std::span<const Expression::Step> steps, Function function) {
  if (steps.empty() || steps[0].function != function) return nullptr;
  const bool is_first = std::holds_alternative<Expression::SoFar>(steps[0].arguments[0]);
  return std::get_if<Kind>(&steps[0].arguments[is_first ? 1 : 0]);
}

}  // namespace

void apply_steps(const Part& part, std::span<const Expression::Step> steps) {
  if (steps.empty()) return;
  thread_local std::vector<kernels::Step> bound;
  bound.clear();
  for (const auto& [function, arguments] : steps) {
    kernels::Step& step = bound.emplace_back(kernels::Step{function});
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      step.operands[i] = match(
          arguments[i], [](Expression::SoFar) { return kernels::Matrix{}; },
          [](const float& number) {
            return kernels::Matrix{&number, 0, 0};
          },
          [&](const tiled::View& view) {
            kernels::Matrix matrix = part.own(view);
            if (view.extent(-1) == 1) matrix.column_stride = 1;
            return matrix;
          });
    }
  }
  kernels::apply_steps(bound, part.rows().count, part.columns().count, part.result());
}

FusedSteps::FusedSteps(const tiled::Program& program, const Expression& epilogue, bool takes_scale)
    : rest_(epilogue.steps) {
  const auto take = [&]<class Kind>(Function function, const Kind*& slot, const auto& suits) {
    const Kind* partner = partner_in<Kind>(rest_, function);
    if (partner == nullptr || !suits(*partner)) return;
    slot = partner;
    rest_ = rest_.subspan(1);
  };
  const auto is_one_row = [](const tiled::View& x) {
    return x.extent(-2) == 1 || x.stride(-2) == 0;
  };
  // So that a residual which happens to have one row is rounded as one of many rows is.
  const auto is_constant_row = [&](const tiled::View& x) {
    return is_one_row(x) && x.has_dense_rows() &&
           program.buffers[x.buffer].kind == tiled::Buffer::Kind::kConstant;
  };
  if (takes_scale) take(Function::kMul, scale_, is_one_row);
  take(Function::kAdd, bias_, is_constant_row);
  const std::span before_gain = rest_;
  take(Function::kMul, gain_, is_constant_row);
  if (gain_ != nullptr) take(Function::kAdd, shift_, is_constant_row);
  if (shift_ == nullptr) rest_ = before_gain;
  take(Function::kAdd, addend_, std::mem_fn(&tiled::View::has_dense_rows));
  const float* floor = nullptr;
  const float* ceiling = nullptr;
  take(Function::kMax, floor, [](float x) { return x == 0; });
  if (floor != nullptr) take(Function::kMin, ceiling, [](float x) { return x >= 0; });
  clip_.clips = floor != nullptr;
  if (ceiling != nullptr) clip_.ceiling = *ceiling;
}

kernels::Matrix FusedSteps::scale(const Part& part) const {
  return scale_ != nullptr ? part.own(*scale_) : kernels::Matrix{};
}

const float* FusedSteps::bias(const Part& part) const {
  return bias_ != nullptr ? part.own(*bias_).data : nullptr;
}

kernels::Tail FusedSteps::tail(const Part& part) const {
  kernels::Tail tail = clip_;
  if (shift_ != nullptr) {
    tail.gain = part.own(*gain_).data;
    tail.shift = part.own(*shift_).data;
  }
  if (addend_ != nullptr) tail.addend = {part.own(*addend_).data, addend_->stride(-2)};
  return tail;
}

}  // namespace tw::cpu
