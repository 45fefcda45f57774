#include <algorithm>

#include "graph/serialize.h"
#include "helpers.h"
#include "import/builtin/builtin.h"
#include "passes/passes.h"
#include "reference/interpreter.h"

namespace tw::passes {
namespace {

using namespace graph;
using test::random_tensor;

/// For each output, a hash of the expression that computes it, whatever the order of the nodes.
std::vector<std::size_t> expressions(const Graph& graph) {
  const std::hash<std::string> hash;
  IdVector<ValueId, std::size_t> hashes(graph.values.size());
  for (const ValueId id : graph.values.ids()) {
    const Value& value = graph.values[id];
    hashes[id] = hash(value.constant ? std::string(value.constant->bytes()) : value.name);
  }
  for (const Node& node : graph.nodes) {
    std::string text = to_string(node.op) + graph.values[node.outputs[0]].name;
    for (const ValueId id : node.inputs) text += fmt::format(" {}", hashes[id]);
    hashes[node.outputs[0]] = hash(text);
  }
  std::vector<std::size_t> outputs;
  for (const Output& output : graph.outputs) outputs.push_back(hashes[output.value]);
  return outputs;
}

const Repeat* first_repeat(const Graph& graph) {
  const auto node = std::ranges::find_if(graph.nodes, [](const Node& n) { return n.as<Repeat>(); });
  return node == graph.nodes.end() ? nullptr : node->as<Repeat>();
}

/// Layers of random wiring, which may read the two layers before, an input, or a shared weight.
Graph random_layers(std::uint64_t seed) {
  Rng rng(seed);
  Builder b;
  const TensorType type{DType::kF32, {4, 4}};
  const ValueId invariant = b.input("invariant", type);
  const ValueId shared = b.constant(random_tensor(rng, type.shape, 0.3F));
  const int period = static_cast<int>(rng.integer(1, 5));
  std::vector<ValueId> values(std::size_t{2} * period, b.input("x", type));
  for (std::int64_t layer = rng.integer(2, 6); layer > 0; --layer) {
    Rng wiring(rng.integer(0, 9) == 0 ? rng.next() : seed);  // Now and then a layer differs.
    for (int i = 0; i < period; ++i) {
      const std::array others{invariant, shared, b.constant(random_tensor(rng, type.shape, 0.3F)),
                              values.end()[-wiring.integer(1, period + 1)]};
      const ValueId other = others[wiring.integer(0, 3)];
      values.push_back(i == 0 ? b.matmul(values.back(), other)
                              : b.apply(Function::kMin, {values.back(), other}));
      b.suggest_name(values.back(), fmt::format("v{}", values.size()));
    }
  }
  b.output("last", values.back());
  b.output("earlier", values.end()[-rng.integer(1, period + 1)]);
  return std::move(b).finish();
}

TEST(RollLayers, UnrollingGivesTheSameGraphBack) {
  int rolled_count = 0;
  for (std::uint64_t seed = 0; seed < 500; ++seed) {
    const Graph graph = random_layers(seed);
    const Graph rolled = roll_layers(graph);
    verify(rolled);
    rolled_count += first_repeat(rolled) ? 1 : 0;
    ASSERT_EQ(expressions(unroll_layers(rolled)), expressions(graph)) << "seed " << seed;
    Rng rng(seed);
    const std::array inputs{random_tensor(rng, {4, 4}), random_tensor(rng, {4, 4})};
    const auto found = reference::run(rolled, inputs);
    ASSERT_TRUE(found == reference::run(graph, inputs)) << "seed " << seed;
  }
  EXPECT_GT(rolled_count, 250);
}

TEST(RollLayers, RollsEveryLayerOfATransformer) {
  BuiltinEncoder model = find_builtin("vit-small");
  model.width = model.hidden = 24;
  const Graph graph = merge_projections(model.build({2}), reference::evaluate);
  const Graph rolled = roll_layers(graph);
  ASSERT_NE(first_repeat(rolled), nullptr);
  EXPECT_EQ(first_repeat(rolled)->count, 12);
  EXPECT_EQ(first_repeat(rolled)->carried, 1);
  EXPECT_EQ(expressions(unroll_layers(rolled)), expressions(graph));
}

TEST(Graph, SurvivesSerialization) {
  const Graph graph = test::residual_layers(3);
  EXPECT_EQ(expressions(deserialize(serialize(graph))), expressions(graph));
}

TEST(Graph, VerifierRejectsDamage) {
  Graph reordered = test::residual_layers(2);
  std::swap(reordered.nodes[0], reordered.nodes[1]);
  EXPECT_THAT(test::message_of<InternalError>([&] { verify(reordered); }),
              testing::HasSubstr("before its definition"));
  Graph mistyped = test::residual_layers(2);
  mistyped.values[mistyped.nodes[0].outputs[0]].type.shape = {1};
  EXPECT_THAT(test::message_of<InternalError>([&] { verify(mistyped); }),
              testing::HasSubstr("wrong result type"));
}

}  // namespace
}  // namespace tw::passes
