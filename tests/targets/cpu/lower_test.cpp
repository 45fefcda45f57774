#include "targets/cpu/lower.h"

#include "helpers.h"
#include "reference/interpreter.h"
#include "targets/cpu/executable.h"

namespace tw::cpu {
namespace {

constexpr std::int64_t kWidth = 72;

/// x + gelu(x W + b), with the same weight in every layer. With `reads_plain`, that weight is
/// also a left operand, which is not packed.
graph::Graph tied_layers(int layers, std::int64_t rows, bool reads_plain = false) {
  Rng rng(1);
  graph::Builder b;
  graph::ValueId x = b.input("x", {DType::kF32, {rows, kWidth}});
  const graph::ValueId weight = b.input("w", {DType::kF32, {kWidth, kWidth}});
  for (int layer = 0; layer < layers; ++layer) {
    const auto bias = b.constant(test::random_tensor(rng, {kWidth}));
    const auto biased = b.apply(Function::kAdd, {b.matmul(x, weight), bias});
    x = b.apply(Function::kAdd, {x, b.apply(Function::kGeluErf, {biased})});
  }
  if (reads_plain) x = b.matmul(weight, b.transpose(x, {1, 0}));
  b.output("y", x);
  return std::move(b).finish();
}

Tensor weight() {
  Rng rng(2);
  return test::random_tensor(rng, {kWidth, kWidth}, 0.05F);
}

void expect_reference_result(const graph::Graph& graph, Weights& weights) {
  Rng rng(3);
  const std::vector inputs{test::random_tensor(rng, graph.type(graph.inputs[0]).shape), weight()};
  Runtime runtime({.workers = 3});
  Workspace workspace;
  Executable executable(lower(graph, 1, weights, runtime.workers()), runtime);
  weights.pack(runtime);
  const Tensor found = executable.run(runtime, workspace, std::span(inputs).first(1), {}).at("y");
  EXPECT_THAT(found.to<float>(), testing::Pointwise(testing::FloatNear(1e-4F),
                                                    reference::run(graph, inputs)[0].to<float>()));
}

TEST(Lowering, ANewShapeReusesThePackedWeights) {
  Weights weights({{"w", weight()}});
  for (const std::int64_t rows : {1, 50, 300})
    expect_reference_result(tied_layers(3, rows), weights);
  EXPECT_EQ(weights.packings(), 1);
}

TEST(Lowering, AWeightThatWasPackedCanStillBeReadAsItWas) {
  Weights weights({{"w", weight()}});
  expect_reference_result(tied_layers(1, 5), weights);
  expect_reference_result(tied_layers(1, 5, true), weights);
}

TEST(Lowering, BiasActivationAndResidualNeedNoTasks) {
  Weights weights({{"w", weight()}});
  const Program program = lower(tied_layers(4, 8), 1, weights, 1);
  EXPECT_EQ(program.tasks.size(), 4);
}

TEST(Lowering, MoreLayersNeedNoMoreTemporaries) {
  Weights weights({{"w", weight()}});
  const auto bytes = [&](int layers) {
    return place(lower(tied_layers(layers, 64), 1, weights, 2)).bytes;
  };
  EXPECT_EQ(bytes(3), 2 * 64 * kWidth * sizeof(float));
  EXPECT_EQ(bytes(20), bytes(3));
}

TEST(Lowering, ATaskThatThrowsAlsoStopsThoseThatDoNotDependOnIt) {
  Weights weights({{"w", weight()}});
  Program program = lower(tied_layers(1, 2000), 1, weights, 4);
  ASSERT_GT(program.tasks.size(), 1);
  int started = 0;
  for (Task& task : program.tasks) task.run = [&](const Frame&) { fail("task {}", ++started); };
  Runtime runtime({.workers = 1});
  Workspace workspace;
  Executable executable(std::move(program), runtime);
  const std::vector inputs{Tensor({DType::kF32, {2000, kWidth}})};
  for (const int runs : {1, 2}) {
    EXPECT_THROW(executable.run(runtime, workspace, inputs, {}), Error);
    EXPECT_EQ(started, runs);
  }
}

}  // namespace
}  // namespace tw::cpu
