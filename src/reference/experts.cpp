// A mixture of experts, one row and one expert at a time.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "reference/operators.h"
#include "support/parallel.h"

namespace tw::reference {
namespace {

using graph::Experts;

class ExpertMlp {
 public:
  ExpertMlp(const Experts& op, std::span<const Tensor> in, std::int64_t expert) : op_(op) {
    for (const Tensor& stack : in.subspan(Experts::kUp)) {
      const std::int64_t each = stack.count() / stack.shape()[0];
      own_.push_back(stack.part(expert * each, each).to<double>());
    }
  }

  std::vector<double> operator()(std::span<const double> x) const {
    std::vector<double> up = linear(Experts::kUp, x);
    if (op_.gate == Experts::Gate::kNone) return linear(Experts::kDown, activated(up));
    std::vector<double> gate;
    if (op_.gate == Experts::Gate::kApart) {
      gate = linear(Experts::kGate, x);
    } else {
      const std::vector<double> both = std::exchange(up, {});
      for (std::size_t i = 0; i < both.size(); ++i) {
        const bool is_gate = op_.gate == Experts::Gate::kEven ? i % 2 == 0 : i < both.size() / 2;
        (is_gate ? gate : up).push_back(both[i]);
      }
    }
    const double limit = op_.limit > 0 ? op_.limit : INFINITY;
    for (double& value : gate) value = op_.sharpness * std::min(value, limit);
    std::vector<double> hidden = activated(gate);
    for (std::size_t i = 0; i < hidden.size(); ++i)
      hidden[i] *= (std::clamp(up[i], -limit, limit) + op_.offset) / op_.sharpness;
    return linear(Experts::kDown, hidden);
  }

 private:
  std::vector<double> linear(Experts::Operand matrix, std::span<const double> x) const {
    const std::vector<double>& weights = own_[matrix - Experts::kUp];
    std::vector<double> y = op_.has_biases ? own_[op_.bias_of(matrix) - Experts::kUp]
                                           : std::vector<double>(weights.size() / x.size());
    for (std::size_t i = 0; i < y.size(); ++i)
      y[i] += std::inner_product(x.begin(), x.end(), &weights[i * x.size()], 0.0);
    return y;
  }

  std::vector<double> activated(const std::vector<double>& x) const {
    const TensorType type{DType::kF64, {std::ssize(x)}};
    const std::array operands{Tensor::from(type, x), Tensor(type)};
    return pointwise(op_.activation, std::span(operands).first(arity(op_.activation)), type)
        .to<double>();
  }

  const Experts& op_;
  std::vector<std::vector<double>> own_;  // Of the operands from kUp on.
};

}  // namespace

Tensor route(const graph::Route& op, const Tensor& scores) {
  const std::int64_t experts = scores.shape()[1];
  const std::vector<double> all = softmax(scores.cast(DType::kF64)).to<double>();
  const std::vector<std::int64_t> best =
      sort({op.count, true}, scores, {DType::kI64, {scores.shape()[0], op.count}})
          .to<std::int64_t>();
  std::vector<double> shares(all.size());
  for (std::int64_t row = 0; row < scores.shape()[0]; ++row) {
    const auto chosen = std::span(best).subspan(row * op.count, op.count);
    double total = 0;
    for (const std::int64_t expert : chosen) total += all[row * experts + expert];
    for (const std::int64_t expert : chosen)
      shares[row * experts + expert] = all[row * experts + expert] / (op.normalizes ? total : 1);
  }
  return Tensor::from(scores.type(), shares);
}

Tensor experts(const Experts& op, std::span<const Tensor> in) {
  const std::int64_t rows = in[Experts::kRows].shape()[0];
  const std::int64_t width = in[Experts::kRows].shape()[1];
  const std::int64_t count = in[Experts::kShares].shape()[1];
  const std::vector<double> x = in[Experts::kRows].to<double>();
  const std::vector<double> shares = in[Experts::kShares].to<double>();
  std::vector<double> sums(x.size());
  for (std::int64_t expert = 0; expert < count; ++expert) {
    check_interrupt();
    const ExpertMlp mlp(op, in, expert);
    parallel_for(rows, [&](std::int64_t row) {
      const double share = shares[row * count + expert];
      if (share == 0) return;
      const std::vector<double> y = mlp(std::span(x).subspan(row * width, width));
      for (std::int64_t i = 0; i < width; ++i) sums[row * width + i] += share * y[i];
    });
  }
  return Tensor::from(in[Experts::kRows].type(), sums);
}

}  // namespace tw::reference
