// The kernels for images, against the reference interpreter.

#include "driver/tiled/engine.h"
#include "kernels/instruction_sets.h"
#include "reference/interpreter.h"

namespace tw::cpu {
namespace {

class Images : public test::OnEachInstructionSet {
 protected:
  using Layer = std::function<graph::ValueId(graph::Builder&, graph::ValueId)>;

  /// `tolerance` is a share of the largest result.
  static void expect_reference(const Tensor& x, const Layer& layer, float tolerance = 1e-5F,
                               DType precision = DType::kF32) {
    graph::Builder b;
    b.output("y", layer(b, b.input("x", x.type())));
    auto graph = std::make_shared<const graph::Graph>(std::move(b).finish());
    driver::Options options;
    options.threads = options.cached_shapes = 3;
    options.precision = precision;
    const auto engine = driver::make_cpu_engine({}, options);
    const std::vector inputs{x};
    driver::Recorded& program =
        engine->recorded(driver::Engine::key_of(inputs), [&] { return graph; }, {});
    const std::vector<float> wanted = reference::run(*graph, inputs)[0].to<float>();
    float largest = 0;
    for (const float value : wanted)
      largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
    EXPECT_THAT(program.run(inputs, {}, {}).at("y").to<float>(),
                testing::Pointwise(testing::NanSensitiveFloatNear(tolerance * largest), wanted));
  }

  static graph::Patches window(std::int64_t kernel, std::int64_t stride) {
    return {{kernel, kernel}, {stride, stride}, {1, 1}, Shape(4, kernel / 2)};
  }

  Layer convolution(const Shape& filters, std::int64_t stride = 1, std::int64_t groups = 1) {
    return [=, weights = test::random_tensor(rng_, filters)](graph::Builder& b, graph::ValueId x) {
      return b.add(graph::Conv{window(filters[2], stride), groups}, {x, b.constant(weights)});
    };
  }
};
INSTANTIATE_TEST_SUITE_P(, Images, test::instruction_sets(), test::name_of_instruction_set);

TEST_P(Images, ConvolutionsInEachPrecision) {
  const Tensor x = test::random_tensor(rng_, {2, 36, 13, 18});
  for (const auto& [precision, tolerance] :
       {std::pair{DType::kF32, 1e-5F}, {DType::kBF16, 1e-2F}, {DType::kI8, 3e-2F}}) {
    expect_reference(x, convolution({70, 36, 1, 1}), tolerance, precision);
    expect_reference(x, convolution({70, 36, 3, 3}), tolerance, precision);
    expect_reference(x, convolution({19, 36, 5, 5}, 2), tolerance, precision);
    const Tensor wider = test::random_tensor(rng_, {2, 96, 9, 11});
    expect_reference(wider, convolution({48, 32, 3, 3}, 1, 3), tolerance, precision);
    expect_reference(wider, convolution({160, 48, 1, 1}, 2, 2), tolerance, precision);
    expect_reference(wider, convolution({96, 16, 3, 3}, 2, 6), tolerance, precision);
  }
}

TEST_P(Images, ConvolutionsInGroups) {
  const Tensor x = test::random_tensor(rng_, {1, 48, 11, 20});
  for (const std::int64_t groups : {2, 3, 6, 12, 24, 48}) {
    for (const std::int64_t stride : {1, 2})
      expect_reference(x, convolution({48, 48 / groups, 3, 3}, stride, groups));
  }
}

/// Their kernel joins pixels into whole vectors, unless an operand has a value for each pixel.
TEST_P(Images, StepsOnNarrowPixels) {
  for (const std::int64_t channels : {1, 3, 8, 24, 128}) {
    const Shape shape{4099, channels};
    for (const Shape& second : {shape, Shape{channels}, Shape{shape[0], 1}}) {
      expect_reference(test::random_tensor(rng_, shape), [&](graph::Builder& b, graph::ValueId x) {
        const auto step = [&](Function function, graph::ValueId so_far, const Shape& operand) {
          return b.add(graph::Pointwise{function},
                       {so_far, b.constant(test::random_tensor(rng_, operand))});
        };
        return step(Function::kSub, step(Function::kMul, x, {channels}), second);
      });
    }
  }
}

/// Winograd's sums would spread it over a whole tile of pixels, as NaN.
TEST_P(Images, AnInfinityReachesOnlyItsWindow) {
  const Shape shape{1, 64, 30, 30};
  std::vector<float> values = test::random_tensor(rng_, shape).to<float>();
  const Layer layer = convolution({64, 64, 3, 3});
  expect_reference(Tensor::from({DType::kF32, shape}, values), layer);
  values[5 * 30 + 7] = std::numeric_limits<float>::infinity();
  values[(9 * 30 + 20) * 30 + 29] = NAN;
  expect_reference(Tensor::from({DType::kF32, shape}, values), layer);
}

TEST_P(Images, PoolsAndResampling) {
  const Tensor x = test::random_tensor(rng_, {1, 21, 9, 37});
  const auto of = [](const graph::Op& op) -> Layer {
    return [=](graph::Builder& b, graph::ValueId given) { return b.add(op, {given}); };
  };
  for (const Reduction reduction : {Reduction::kMax, Reduction::kSum})
    expect_reference(x, of(graph::Pool{window(3, 2), reduction}));
  for (const int axis : {2, 3}) {
    graph::Resample resample{};
    resample.axis = axis;
    resample.size = 2 * x.type().shape[axis];
    resample.scale = 2;
    resample.filter = graph::Resample::Filter::kLinear;
    expect_reference(x, of(resample));
  }
}

}  // namespace
}  // namespace tw::cpu
