#include "helpers.h"
#include "reference/interpreter.h"
#include "targets/cpu/executable.h"
#include "tiled/host_executor.h"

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

BoundProgram cut_for(int threads, const graph::Graph& graph, Weights& weights) {
  return {tiled::lower(graph, 1, weights.source()), weights, threads};
}

Executable bound(BoundProgram program, Weights& weights, Runtime& runtime) {
  weights.pack(runtime);
  const tiled::Schedule order = schedule(program.program(), program.placement());
  return {std::move(program), order, runtime};
}

void expect_reference_result(const graph::Graph& graph, Weights& weights) {
  Rng rng(3);
  const std::vector inputs{test::random_tensor(rng, graph.type(graph.inputs[0]).shape), weight()};
  Runtime runtime({.workers = 3});
  Workspace workspace;
  Executable executable = bound(cut_for(runtime.workers(), graph, weights), weights, runtime);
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
  EXPECT_EQ(cut_for(1, tied_layers(4, 8), weights).program().tasks.size(), 4);
}

TEST(Lowering, MoreLayersNeedNoMoreTemporaries) {
  Weights weights({{"w", weight()}});
  const auto bytes = [&](int layers) {
    return cut_for(2, tied_layers(layers, 64), weights).placement().bytes;
  };
  EXPECT_EQ(bytes(3), 2 * 64 * kWidth * sizeof(float));
  EXPECT_EQ(bytes(20), bytes(3));
}

TEST(Lowering, AttentionInAPackAgreesWithTheHostHoweverItIsCut) {
  constexpr std::int64_t kLongest = 100;
  tiled::HostCache pack;
  for (const std::int64_t length : {std::int64_t{1}, kLongest, std::int64_t{37}}) {
    const auto sequence = static_cast<int>(pack.places.size());
    for (std::int64_t position = 0; position < length; ++position)
      pack.places.push_back({sequence, position});
  }
  Rng rng(4);
  const std::vector inputs{test::random_tensor(rng, {std::ssize(pack.places), 2, 8})};
  for (const std::int64_t reach : {-1, 5}) {
    graph::Builder b;
    const graph::ValueId x = b.input("x", inputs[0].type());
    const graph::ValueId bias = b.constant(test::random_tensor(rng, {2, 2 * kLongest - 1}));
    b.output("y", b.add(graph::PackedAttention{0.3F, reach},
                        {x, b.apply(Function::kTanh, {x}), b.apply(Function::kNeg, {x}), bias}));
    const graph::Graph graph = std::move(b).finish();
    for (const int threads : {1, 7}) {
      Weights weights({});
      const BoundProgram cut = cut_for(threads, graph, weights);
      const tiled::Program& program = cut.program();
      const tiled::Placement& placement = cut.placement();
      const tiled::Schedule order = schedule(program, placement);
      verify(program, placement, order);
      const Tensor wanted =
          run_on_host(program, placement, order, weights.source(), inputs, 1, &pack).at("y");
      Runtime runtime({.workers = 2});
      Workspace workspace;
      workspace.parameters.rows = {pack.places, std::ssize(pack.places)};
      const Tensor found =
          bound({cut, threads}, weights, runtime).run(runtime, workspace, inputs, {}).at("y");
      EXPECT_THAT(found.to<float>(),
                  testing::Pointwise(testing::FloatNear(1e-5F), wanted.to<float>()));
    }
  }
}

TEST(Lowering, ATaskThatThrowsAlsoStopsThoseThatDoNotDependOnIt) {
  constexpr std::int64_t kRows = 2000;
  graph::Builder b;
  const graph::ValueId ids = b.input("ids", {DType::kI64, {kRows}});
  b.output("y", b.add(graph::Gather{graph::Gather::Form::kSlices, 0}, {b.constant(weight()), ids}));
  Weights weights({});
  Runtime runtime({.workers = 1});
  Executable executable = bound(cut_for(4, std::move(b).finish(), weights), weights, runtime);
  ASSERT_GT(executable.program().program().tasks.size(), 1);
  std::vector inputs{Tensor({DType::kI64, {kRows}})};
  inputs[0].mutable_span<std::int64_t>()[0] = kWidth;
  Workspace workspace;
  for (int run = 0; run < 2; ++run) {
    EXPECT_THROW(executable.run(runtime, workspace, inputs, {}), Error);
    EXPECT_THAT(workspace.outputs[0].to<float>(), testing::Each(0));
  }
}

}  // namespace
}  // namespace tw::cpu
