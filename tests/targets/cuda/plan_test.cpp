// The cuda target's tile programs on the host executor, which needs no GPU and no nvcc.

#include "targets/cuda/plan.h"

#include "helpers.h"
#include "import/builtin/builtin.h"
#include "passes/passes.h"
#include "reference/interpreter.h"
#include "targets/cuda/packed_matrix.h"
#include "tiled/host_executor.h"

namespace tw::gpu {
namespace {

Plan plan_for(const graph::Graph& model) {
  return make_plan(tiled::lower(passes::legalize(model, supports), model.inputs.size(), {},
                                tiled::Repertoire::kBasic));
}

void expect_reference_result_in_any_order(const graph::Graph& model,
                                          const std::vector<Tensor>& inputs) {
  const Plan plan = plan_for(model);
  verify(plan.program, plan.placement, plan.schedule);
  const std::vector<Tensor> wanted = reference::run(model, inputs);
  for (const std::uint64_t seed : {1, 2}) {
    const NamedTensors found =
        run_on_host(plan.program, plan.placement, plan.schedule, {}, inputs, seed);
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      EXPECT_THAT(found.at(model.outputs[i].name).to<float>(),
                  testing::Pointwise(testing::FloatNear(1e-4F), wanted[i].to<float>()));
    }
  }
}

TEST(CudaPlan, OfAnEncoderGivesTheReferencesResult) {
  BuiltinEncoder model = find_builtin("minilm-l6");
  model.layers = 2;
  model.width = model.hidden = 48;
  for (const std::int64_t tokens : {3, 70}) {
    Rng rng(tokens);
    Shape ids(2 * tokens);
    for (std::int64_t& id : ids) id = rng.integer(0, 999);
    expect_reference_result_in_any_order(model.build({2, tokens}),
                                         {Tensor::from({DType::kI64, {2, tokens}}, ids)});
  }
}

TEST(CudaPlan, DoesLateIndexArithmeticOnTheInputsBeforeItsOnlyLaunch) {
  Rng rng(1);
  graph::Builder b;
  const auto x = b.input("x", {DType::kF32, {4, 32}});
  const auto y = b.matmul(x, b.constant(test::random_tensor(rng, {32, 32})));
  const auto counts = b.add(graph::CumSum{}, {b.apply(Function::kAbs, {x})});
  const auto z = b.matmul(b.apply(Function::kTanh, {b.apply(Function::kDiv, {y, counts})}),
                          b.constant(test::random_tensor(rng, {32, 8})));
  b.output("order", b.add(graph::Sort{2, true}, {z}));
  const graph::Graph model = std::move(b).finish();

  std::vector<bool> on_host;
  for (const Stage& stage : plan_for(model).stages) on_host.push_back(stage.on_host);
  EXPECT_THAT(on_host, testing::ElementsAre(true, false, true));
  expect_reference_result_in_any_order(model, {test::random_tensor(rng, {4, 32})});
}

TEST(PackedMatrix, TakesTheBitsThatItsPackingSays) {
  Rng rng(1);
  const Tensor matrix = test::random_tensor(rng, {70, 19}, 1e-3F).cast(DType::kF16);
  const formats::Source source{{}, {}, 70, {{matrix, tiled::dense(matrix.shape())}}};
  EXPECT_EQ(values_of(source, {DType::kF16}, 0, 19).to<float>(), matrix.to<float>());
  // Two strips of 16 columns, whose rows are padded to whole blocks or mixed runs.
  for (const auto& [precision, rows, bits] :
       {std::tuple{DType::kF16, 96, 16}, {DType::kI8, 128, 9}, {DType::kI4, 128, 5}})
    EXPECT_EQ(PackedMatrix(source, {precision}).bytes().size(), 32 * rows * bits / 8);
}

}  // namespace
}  // namespace tw::gpu
