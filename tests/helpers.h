#pragma once

#include <gmock/gmock.h>

#include <string>

#include "graph/builder.h"
#include "support/error.h"
#include "support/random.h"

namespace tw::test {

/// The message of the `Thrown` that `work` throws.
template <class Thrown = Error, class Work>
std::string message_of(Work work) {
  try {
    work();
  } catch (const Thrown& error) {
    return error.what();
  }
  return "nothing was thrown";
}

inline Tensor random_tensor(Rng& rng, const Shape& shape, float deviation = 1) {
  Tensor tensor({DType::kF32, shape});
  rng.fill_normal(tensor.mutable_span<float>(), deviation);
  return tensor;
}

/// x + tanh(x W + b), `layers` times over.
inline graph::Graph residual_layers(int layers, std::int64_t rows = 40, std::int64_t width = 72) {
  Rng rng(layers);
  graph::Builder b;
  graph::ValueId x = b.input("x", {DType::kF32, {rows, width}});
  for (int layer = 0; layer < layers; ++layer) {
    b.set_origin({fmt::format("layer{}", layer), "MatMul"});
    const auto product = b.matmul(x, b.constant(random_tensor(rng, {width, width}, 0.1F)));
    const auto biased = b.apply(Function::kAdd, {product, b.constant(random_tensor(rng, {width}))});
    x = b.apply(Function::kAdd, {x, b.apply(Function::kTanh, {biased})});
    b.suggest_name(x, fmt::format("h{}", layer));
  }
  b.output("y", x);
  return std::move(b).finish();
}

}  // namespace tw::test
