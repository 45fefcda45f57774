// A mixture of experts, one expert at a time.

#include <algorithm>
#include <cmath>

#include "reference/operators.h"

namespace tw::reference {
namespace {

using graph::Experts;

/// Its matrices are lists of values, row after row.
class ExpertMlp {
 public:
  ExpertMlp(const Experts& op, std::span<const Tensor> in, std::int64_t expert, std::int64_t rows)
      : op_(op), in_(in), expert_(expert), rows_(rows) {}

  std::vector<double> operator()(const std::vector<double>& x) const {
    std::vector<double> up = linear(Experts::kUp, x);
    if (op_.gate == Experts::Gate::kNone) return linear(Experts::kDown, activated(up));
    std::vector<double> gate;
    if (op_.gate == Experts::Gate::kApart) {
      gate = linear(Experts::kGate, x);
    } else {
      const std::vector<double> both = std::exchange(up, {});
      const std::size_t run = op_.gate == Experts::Gate::kEven ? 1 : both.size() / rows_ / 2;
      for (std::size_t i = 0; i < both.size(); ++i)
        (i / run % 2 == 0 ? gate : up).push_back(both[i]);
    }
    const double limit = op_.limit > 0 ? op_.limit : INFINITY;
    for (double& value : gate) value = op_.sharpness * std::min(value, limit);
    std::vector<double> hidden = activated(gate);
    for (std::size_t i = 0; i < hidden.size(); ++i)
      hidden[i] *= (std::clamp(up[i], -limit, limit) + op_.offset) / op_.sharpness;
    return linear(Experts::kDown, hidden);
  }

 private:
  Tensor own(int operand) const {
    const Shape& stack = in_[operand].shape();
    const std::int64_t each = in_[operand].count() / stack[0];
    return in_[operand].part(expert_ * each, each).reshaped({stack.begin() + 1, stack.end()});
  }

  std::vector<double> linear(Experts::Operand matrix, const std::vector<double>& x) const {
    std::vector<Tensor> operands{Tensor::from({in_[0].dtype(), {rows_, std::ssize(x) / rows_}}, x)};
    for (const int part : op_.parts_of(matrix)) operands.push_back(own(part));
    const Tensor& weights = operands[1];
    std::vector<double> y =
        (op_.bits > 0
             ? quantized_matmul(op_.coding(), operands)
             : matmul(operands[0], read_strided(weights, transposed(weights.shape(), {1, 0}))))
            .to<double>();
    if (!op_.has_biases) return y;
    const std::vector<double> bias = own(op_.bias_of(matrix)).to<double>();
    for (std::size_t i = 0; i < y.size(); ++i) y[i] += bias[i % bias.size()];
    return y;
  }

  std::vector<double> activated(const std::vector<double>& x) const {
    const TensorType type{DType::kF64, {std::ssize(x)}};
    const std::array operands{Tensor::from(type, x), Tensor(type)};
    return pointwise(op_.activation, std::span(operands).first(arity(op_.activation)), type)
        .to<double>();
  }

  const Experts& op_;
  std::span<const Tensor> in_;
  std::int64_t expert_;
  std::int64_t rows_;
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
    std::vector<std::int64_t> users;
    std::vector<double> own;
    for (std::int64_t row = 0; row < rows; ++row) {
      if (shares[row * count + expert] == 0) continue;
      users.push_back(row);
      own.insert(own.end(), x.begin() + row * width, x.begin() + (row + 1) * width);
    }
    if (users.empty()) continue;
    const std::vector<double> y = ExpertMlp(op, in, expert, std::ssize(users))(own);
    for (std::int64_t i = 0; i < std::ssize(y); ++i) {
      const std::int64_t row = users[i / width];
      sums[row * width + i % width] += shares[row * count + expert] * y[i];
    }
  }
  return Tensor::from(in[Experts::kRows].type(), sums);
}

}  // namespace tw::reference
