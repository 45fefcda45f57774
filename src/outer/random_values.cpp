#include <algorithm>
#include <atomic>
#include <random>

#include "outer/executor.h"
#include "outer/operators.h"
#include "support/error.h"
#include "support/interrupt.h"
#include "support/memory.h"

namespace tw::outer {
namespace {

std::atomic<std::uint64_t> process_seed = 0;
std::atomic<bool> has_process_seed = false;  // Set after the seed, which it publishes.

/// `logits` is [batch, classes].
Tensor draw_classes(const onnx::Attributes& node, const Tensor& logits, Rng& rng) {
  require(logits.type().rank() == 2 && logits.shape()[1] > 0, "its input must be [batch, classes]");
  const TensorType type{node.dtype("dtype", DType::kI32),
                        {logits.shape()[0], node.integer("sample_size", 1)}};
  require_memory(type.count() * 16 + logits.count() * 8, "the result");
  std::vector<double> values = logits.to<double>();
  Shape drawn;
  drawn.reserve(type.count());
  InterruptCounter interrupts;
  for (std::int64_t i = 0; i < type.shape[0]; ++i) {
    const auto row = std::span(values).subspan(i * logits.shape()[1], logits.shape()[1]);
    interrupts.count(std::ssize(row));
    const double largest = std::ranges::max(row);
    double sum = 0;
    for (double& value : row) value = sum += std::exp(value - largest);
    require(sum > 0, "row {} of its input gives no probabilities", i);
    for (std::int64_t j = 0; j < type.shape[1]; ++j) {
      interrupts.count();
      drawn.push_back(std::ranges::upper_bound(row, rng.uniform() * sum) - row.begin());
    }
  }
  return Tensor::from(type, drawn);
}

/// For Bernoulli, `values` holds the probabilities.
void draw_into(std::span<float> values, const std::string& type, const onnx::Attributes& node,
               Rng& rng) {
  if (type == "Bernoulli") {
    for (float& value : values) value = rng.uniform() < value ? 1 : 0;
  } else if (type.starts_with("RandomNormal")) {
    const float mean = node.real("mean", 0);
    rng.fill_normal(values, node.real("scale", 1));
    for (float& value : values) value += mean;
  } else {
    const float low = node.real("low", 0);
    const float high = node.real("high", 1);
    for (float& value : values) value = std::lerp(low, high, rng.uniform());
  }
}

}  // namespace

Draws first_draws() { return {has_process_seed ? process_seed.load() : std::random_device()()}; }

void seed_new_sessions(std::uint64_t seed) {
  process_seed = seed;
  has_process_seed = true;
}

Tensor draw(const std::string& type, const onnx::Attributes& node, onnx::HostOperands in,
            Rng& rng) {
  if (type == "Multinomial") return draw_classes(node, *in[0], rng);
  TensorType result = in.empty() ? TensorType{DType::kF32, node.integers("shape")} : in[0]->type();
  result.dtype = node.dtype("dtype", result.dtype);
  require(type == "Bernoulli" || is_float(result.dtype), "it draws only floating-point values");
  require_memory(result.count() * 12, "the result");
  std::vector<float> values =
      type == "Bernoulli" ? in[0]->to<float>() : std::vector<float>(result.count());
  constexpr std::size_t kAtOnce = 1 << 16;  // Even, since normal values are drawn in pairs.
  for (std::size_t at = 0; at < values.size(); at += kAtOnce) {
    check_interrupt();
    draw_into(std::span(values).subspan(at, std::min(kAtOnce, values.size() - at)), type, node,
              rng);
  }
  return Tensor::from(result, values);
}

}  // namespace tw::outer
