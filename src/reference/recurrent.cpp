// A recurrent layer, one sequence and one value at a time.

#include <algorithm>
#include <cmath>

#include "reference/operators.h"
#include "support/parallel.h"

namespace tw::reference {
namespace {

using graph::Recurrent;

double activation_of(const Recurrent::Activation& f, double x) {
  switch (f.kind) {
    using enum Recurrent::Activation::Kind;
    case kSigmoid: return 1 / (1 + std::exp(-x));
    case kTanh: return std::tanh(x);
    case kRelu: return x < 0 ? 0 : x;
    case kSoftsign: return x / (1 + std::fabs(x));
    case kSoftplus: return std::max(x, 0.0) + std::log1p(std::exp(-std::fabs(x)));
    case kLeakyRelu: return x < 0 ? f.alpha * x : x;
    case kThresholdedRelu: return x > f.alpha ? x : 0;
    case kElu: return x < 0 ? f.alpha * std::expm1(x) : x;
    case kAffine: return f.alpha * x + f.beta;
    case kScaledTanh: return f.alpha * std::tanh(f.beta * x);
    case kHardSigmoid: break;
  }
  return std::clamp(f.alpha * x + f.beta, 0.0, 1.0);
}

class RecurrentLayer {
 public:
  RecurrentLayer(const Recurrent& op, std::span<const Tensor> in)
      : op_(op),
        hidden_(in[Recurrent::kWeights].shape()[0]),
        weights_(in[Recurrent::kWeights].to<double>()),
        bias_(in[Recurrent::kBias].to<double>()),
        peepholes_(op.has_peepholes ? in.back().to<double>() : std::vector<double>()) {}

  void step(const double* x, std::vector<double>& state) const {
    std::vector<double> sums = through_weights(state);
    if (op_.cell == Recurrent::Cell::kGru) return step_gru(x, sums, state);
    for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += x[i];
    for (std::int64_t i = 0; i < hidden_; ++i) {
      if (op_.cell == Recurrent::Cell::kSimple) {
        state[i] = activate(0, sums[i]);
        continue;
      }
      double& cell = state[hidden_ + i];
      const auto opening = [&](int gate) {
        const std::int64_t at = gate * hidden_ + i;
        return activate(0, sums[at] + (op_.has_peepholes ? peepholes_[at] * cell : 0));
      };
      const double forget = op_.input_forget ? 1 - opening(0) : opening(2);
      cell = forget * cell + opening(0) * activate(1, sums[3 * hidden_ + i]);
      state[i] = opening(1) * activation_of(op_.activations[2], cell);
    }
  }

 private:
  double activate(int which, double x) const {
    return activation_of(op_.activations[which],
                         op_.clip > 0 ? std::clamp<double>(x, -op_.clip, op_.clip) : x);
  }

  std::vector<double> through_weights(const std::vector<double>& h) const {
    std::vector<double> sums = bias_;
    for (std::int64_t k = 0; k < hidden_; ++k) {
      for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += h[k] * weights_[k * sums.size() + i];
    }
    return sums;
  }

  void step_gru(const double* x, const std::vector<double>& sums, std::vector<double>& h) const {
    const auto opening = [&](std::int64_t at) { return activate(0, x[at] + sums[at]); };
    std::vector<double> kept(hidden_);
    for (std::int64_t i = 0; i < hidden_; ++i)
      kept[i] = opening(hidden_ + i) * (op_.linear_before_reset ? sums[2 * hidden_ + i] : h[i]);
    if (!op_.linear_before_reset) kept = through_weights(kept);
    for (std::int64_t i = 0; i < hidden_; ++i) {
      const double fresh = activate(1, x[2 * hidden_ + i] + kept.end()[i - hidden_]);
      h[i] = (1 - opening(i)) * fresh + opening(i) * h[i];
    }
  }

  const Recurrent& op_;
  std::int64_t hidden_;
  std::vector<double> weights_;
  std::vector<double> bias_;
  std::vector<double> peepholes_;
};

}  // namespace

Tensor recurrent(const Recurrent& op, std::span<const Tensor> in, const TensorType& type) {
  const std::int64_t steps = type.shape[0];
  const std::int64_t batch = type.shape[1];
  const std::int64_t width = type.shape[2];
  const RecurrentLayer layer(op, in);
  const std::vector<double> x = in[Recurrent::kInput].to<double>();
  const Shape lengths = op.has_lengths ? in[Recurrent::kLengths].to_shape() : Shape(batch, steps);
  std::vector<double> states(type.count());
  parallel_for(batch, [&](std::int64_t sequence) {
    auto state = in[Recurrent::kFirstState].part(sequence * width, width).to<double>();
    InterruptCounter interrupts;
    for (std::int64_t i = 0; i < steps; ++i) {
      interrupts.count(in[Recurrent::kWeights].count());
      const std::int64_t step = op.backwards ? steps - 1 - i : i;
      const std::int64_t row = step * batch + sequence;
      if (step < lengths[sequence]) layer.step(&x[row * in[Recurrent::kBias].count()], state);
      std::ranges::copy(state, &states[row * width]);
    }
  });
  return Tensor::from(type, states);
}

}  // namespace tw::reference
