// Tile programs on the host executor against the reference, and the verifier against damage.

#include "helpers.h"
#include "passes/passes.h"
#include "reference/interpreter.h"
#include "tiled/host_executor.h"
#include "tiled/in_place.h"
#include "tiled/tiling.h"

namespace tw::tiled {
namespace {

/// Has every kind of Work but the two of a decoder's cache, a long epilogue, and a decomposition.
graph::Graph with_all_work(std::int64_t rows) {
  using enum Function;
  Rng rng(1);
  graph::Builder b;
  const auto constant = [&](const Shape& shape) {
    return b.constant(test::random_tensor(rng, shape, 0.3F));
  };
  const auto ids = b.input("ids", {DType::kI64, {2, rows}});
  const auto next = b.apply(kAdd, {ids, b.constant(Tensor::filled({DType::kI64, {}}, 1))});
  auto x = b.add(graph::Gather{graph::Gather::Form::kSlices, 0}, {constant({9, 16}), next});
  x = b.add(graph::Norm{1e-5F, false}, {x, constant({16}), constant({16})});
  auto y = b.apply(kAdd, {b.matmul(x, constant({16, 16})), constant({16})});
  y = b.apply(kMul, {b.apply(kSin, {b.apply(kSub, {x, y})}), b.scalar(2, y)});

  const auto heads = b.swap_axes(b.reshape(y, {2, rows, 4, 4}), 1, 2);
  const auto q = b.add(graph::Rotary{true}, {heads, constant({rows, 2}), constant({rows, 2})});
  const auto shared = b.slice(heads, 1, 1, 2);
  const graph::Attention window{
      .scale = 0.5F, .zeros_if_hidden = true, .group = 2, .past = 1, .before = 3, .after = 0};
  y = b.add(window, {q, b.swap_axes(shared, 2, 3), shared, constant({2, 1, 1, rows})});
  y = b.add(graph::Conv{{{3, 1}, {1, 1}, {1, 1}, {1, 0, 1, 0}}, 2},
            {y, constant({6, 2, 3, 1}), constant({6})});
  const auto range = b.add(graph::ByteRange{}, {x});
  const auto bytes = b.constant(test::random_tensor(rng, {16, 5}, 20).cast(DType::kI8));
  const auto sums =
      b.add(graph::IntegerMatMul{DType::kF32},
            {x, b.slice(range, 0, 0, 1), b.slice(range, 0, 1, 1), bytes, b.scalar(3, x)});
  b.output("sums", b.apply(kMul, {sums, b.scalar(1e-7, x)}));
  b.output("weights", b.add(graph::Softmax{}, {b.matmul(y, b.swap_axes(y, 2, 3))}));
  auto image = b.add(graph::Pool{{{2, 2}, {1, 1}, {1, 1}, {1, 1, 0, 0}}, Reduction::kMax}, {y});
  image = b.add(graph::Concat{1}, {image, b.apply(kTanh, {y})});
  for (const int axis : {1, 2}) {
    image = b.add(graph::Resample{.axis = axis,
                                  .size = 5,
                                  .numerator = 5,
                                  .denominator = b.shape(image)[axis],
                                  .filter = graph::Resample::Filter::kLinear},
                  {image});
  }
  const auto best = b.add(graph::Sort{2, true}, {image});
  const graph::Gather along_rows{graph::Gather::Form::kElements, 3};
  b.output("moved", b.add(graph::Scatter{along_rows, kAdd},
                          {image, best, b.add(along_rows, {image, best})}));
  b.output("states",
           b.add(graph::Recurrent{.cell = graph::Recurrent::Cell::kLstm, .backwards = true},
                 {b.swap_axes(x, 0, 1), constant({4, 16}), constant({16}), constant({2, 8})}));
  const auto tokens = b.reshape(x, {2 * rows, 16});
  const auto shares = b.add(graph::Route{2}, {b.matmul(tokens, constant({16, 5}))});
  const graph::Experts form{
      .count = 2, .gate = graph::Experts::Gate::kEven, .has_biases = true, .limit = 1};
  b.output("mixed",
           b.apply(kTanh, {b.add(form, {tokens, shares, constant({5, 6, 16}), constant({5, 16, 3}),
                                        constant({5, 6}), constant({5, 16})})}));
  b.output("running", b.apply(kSin, {b.add(graph::CumSum{}, {x})}));
  b.output("means", b.add(graph::Reduce{Reduction::kMean}, {b.add(graph::Concat{1}, {y, heads})}));
  return std::move(b).finish();
}

/// Cuts wherever a Task may be cut.
Tiling random_tiling(Rng& rng) {
  return [&rng](const Tile& whole) {
    if (std::holds_alternative<Interpret>(whole.work) ||
        std::holds_alternative<Scatter>(whole.work) ||
        std::holds_alternative<GroupRows>(whole.work))
      return std::vector<Box>(1);
    Shape axes = whole.out.shape();
    if (expression_in(whole.work) == nullptr && !std::holds_alternative<Copy>(whole.work) &&
        !std::holds_alternative<ExpertProduct>(whole.work))
      axes.pop_back();
    if (std::holds_alternative<Recurrence>(whole.work)) axes.resize(1);
    std::vector<Box> boxes(1);
    for (const std::int64_t extent : axes) {
      std::vector<Box> finer;
      for (const Range& range : cut(extent, rng.integer(1, 3))) {
        for (const Box& box : boxes) finer.emplace_back(box).push_back(range);
      }
      boxes = std::move(finer);
    }
    return boxes;
  };
}

struct Compiled {
  explicit Compiled(std::uint64_t seed)
      : rng(seed),
        model(with_all_work(rng.integer(2, 9))),
        program(tile(concatenate_in_place(lower(passes::legalize(model, supports), 1, {})),
                     random_tiling(rng))),
        placement(place(program)),
        order(schedule(program, placement)) {}

  std::string fault() const {
    return test::message_of<InternalError>([&] { verify(program, placement, order); });
  }

  bool equals_reference(std::uint64_t seed) {
    std::vector inputs{Tensor(model.type(model.inputs[0]))};
    for (std::int64_t& id : inputs[0].mutable_span<std::int64_t>()) id = rng.integer(0, 7);
    NamedTensors found;
    try {
      found = run_on_host(program, placement, order, {}, inputs, seed);
    } catch (const Error&) {  // A task has taken what is unwritten for indices.
      return false;
    }
    const std::vector<Tensor> wanted = reference::run(model, inputs);
    return std::ranges::equal(
        model.outputs, wanted, [&](const graph::Output& output, const Tensor& value) {
          return testing::Matches(testing::Pointwise(testing::FloatNear(1e-5F), value.to<float>()))(
              found.at(output.name).to<float>());
        });
  }

  Rng rng;
  graph::Graph model;
  Program program;
  Placement placement;
  Schedule order;
};

constexpr const char* kSound = "nothing was thrown";

TEST(TileProgram, AnyTilingInAnyLegalOrderEqualsTheReference) {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    Compiled compiled(seed);
    EXPECT_EQ(compiled.fault(), kSound) << "seed " << seed;
    EXPECT_TRUE(compiled.equals_reference(seed)) << "seed " << seed;
    std::set<std::size_t> kinds;
    for (const Operator& op : compiled.program.operators) kinds.insert(op.whole.work.index());
    // All but the five that need a decoder's cache, and the one that needs an encoder's pack.
    EXPECT_EQ(kinds.size(), std::variant_size_v<Work> - 6) << testing::PrintToString(kinds);
  }
}

TEST(TileVerifier, RejectsAMissingDependencyUnlessOthersImplyIt) {
  const Compiled sound(3);
  int rejected = 0;
  for (std::size_t step = 0; step < sound.order.steps.size(); step += 3) {
    if (sound.order.steps[step].producers.empty()) continue;
    Compiled damaged = sound;
    damaged.order.steps[step].producers.pop_back();
    if (damaged.fault() == kSound) {
      EXPECT_TRUE(damaged.equals_reference(step)) << "step " << step;
    } else {
      EXPECT_THAT(damaged.fault(), testing::HasSubstr("a dependency is missing"));
      ++rejected;
    }
  }
  EXPECT_GT(rejected, 10);

  Compiled unordered = sound;
  for (Schedule::Step& step : unordered.order.steps) step.producers.clear();
  EXPECT_FALSE(unordered.equals_reference(1));
}

TEST(TileVerifier, RejectsAWriteThatMayOvertakeARead) {
  graph::Builder b;
  auto x = b.input("x", {DType::kF32, {4, 4}});
  const auto first = b.apply(Function::kExp, {x});
  b.output("y", b.add(graph::Softmax{}, {first}));
  b.output("z", b.add(graph::Softmax{}, {b.apply(Function::kAbs, {x})}));  // Reuses `first`.
  const Program program =
      tile(lower(std::move(b).finish(), 1, {}), [](const Tile&) { return std::vector<Box>(1); });
  const Placement placement = place(program);
  Schedule order = schedule(program, placement);
  order.steps[2].producers = {0};
  EXPECT_THAT(test::message_of<InternalError>([&] { verify(program, placement, order); }),
              testing::HasSubstr("task 2 (abs of '') must follow task 1 (softmax of '')"));
}

TEST(TileVerifier, RejectsAnOverlapOfLiveBuffers) {
  const Compiled sound(4);
  int tried = 0;
  for (const Operator& op : sound.program.operators) {
    const auto is_temporary = [&](const View& view) {
      return sound.program.buffers[view.buffer].kind == Buffer::Kind::kTemporary;
    };
    const std::vector<View> reads = accesses(op.whole).reads;
    if (reads.empty() || !is_temporary(reads[0]) || !is_temporary(op.whole.out) ||
        reads[0].layout.offset != 0 || op.whole.out.layout.offset != 0)
      continue;
    Compiled damaged = sound;
    damaged.placement.offsets[op.whole.out.buffer] = damaged.placement.offsets[reads[0].buffer];
    damaged.placement.bytes *= 2;
    for (const BufferId id : sound.program.buffers.ids()) {
      if (sound.program.buffers[id].kind == Buffer::Kind::kOutput)
        damaged.placement.offsets[id] += sound.placement.bytes;
    }
    damaged.order = schedule(damaged.program, damaged.placement);
    EXPECT_THAT(damaged.fault(), testing::HasSubstr("live buffers overlap"));
    ++tried;
  }
  EXPECT_GT(tried, 5);
}

TEST(TileVerifier, RejectsAnyTaskThatIsLeftOutAndABoxThatIsTooLarge) {
  const Compiled sound(5);
  for (std::size_t task = 0; task < sound.program.tasks.size(); task += 5) {
    Compiled damaged = sound;
    const Tile& whole = sound.program.operators[sound.program.tasks[task].op].whole;
    const auto pads_it = [&](const Operator& op) {
      const auto* copy = std::get_if<Copy>(&op.whole.work);
      return copy && sound.program.buffers[copy->from.buffer].count == 1 &&
             op.whole.out.buffer == whole.out.buffer;
    };
    if (std::ranges::any_of(sound.program.operators, pads_it)) continue;  // It is written twice.
    if (std::holds_alternative<Scatter>(whole.work)) continue;
    damaged.program.tasks.erase(damaged.program.tasks.begin() + task);
    damaged.order = schedule(damaged.program, damaged.placement);
    EXPECT_THAT(damaged.fault(), testing::ContainsRegex("unwritten|not wholly written"))
        << "task " << task;
  }
  Compiled damaged = sound;
  damaged.program.tasks.pop_back();
  EXPECT_THAT(damaged.fault(), testing::HasSubstr("does not have the next task"));
  damaged.order = schedule(damaged.program, damaged.placement);
  EXPECT_EQ(damaged.fault(), "output 'means' is not wholly written");
  damaged = sound;
  damaged.program.tasks.back().box[0].count += 1000;
  EXPECT_THAT(damaged.fault(), testing::HasSubstr("reaches outside"));
}

TEST(TilePlacement, ATensorThatGrowsRowByRowNeedsAFewTimesItsLastSize) {
  constexpr std::int64_t kRows = 2000;
  graph::Builder b;
  const auto row = b.input("row", {DType::kF32, {1, 64}});
  auto all = row;
  for (int i = 1; i < kRows; ++i) all = b.add(graph::Concat{0}, {all, row});
  b.output("all", all);
  EXPECT_LT(place(lower(std::move(b).finish(), 1, {})).bytes, 12 * kRows * 64 * sizeof(float));
}

}  // namespace
}  // namespace tw::tiled
