#include "targets/ipu21/kernels/panels.h"

#include "instruction_sets.h"
#include "reference/interpreter.h"
#include "targets/ipu21/target/shard_format.h"

namespace tw::kernels {
namespace {

using test::random_tensor;

using Kernels = test::OnEachInstructionSet;
INSTANTIATE_TEST_SUITE_P(, Kernels, test::instruction_sets(), test::name_of_instruction_set);

std::int64_t pitch(const Tensor& t) { return t.shape().back() * size_of(t.dtype()); }
Input in(const Tensor& t) {
  return {t.span<std::byte>().data(), t.shape().size() == 1 ? 0 : pitch(t)};
}
Output out(Tensor& t) { return {t.mutable_span<std::byte>().data(), pitch(t)}; }
Extent extent(const Tensor& t) { return {t.dtype(), t.shape()[0], t.shape()[1]}; }
Tensor halves(const Shape& shape, const std::vector<float>& values) {
  return Tensor::from({DType::kF16, shape}, values);
}

void expect_near(const Tensor& found, const Tensor& wanted, std::string_view what) {
  const double tolerance = found.dtype() == DType::kF16 ? 4e-3 : 3e-6;
  const auto a = found.to<double>();
  const auto b = wanted.to<double>();
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i]))) continue;
    ASSERT_NEAR(a[i], b[i], tolerance * std::max(1.0, std::fabs(b[i]))) << what << " at " << i;
  }
}

Tensor product(const Tensor& left, const Tensor& right) {
  const auto panels = [](const Tensor& t, ipu::Order order) {
    const ipu::ShardFormat format{t.dtype(), order, {1, t.shape()[0], t.shape()[1]}};
    std::vector<std::byte> bytes(format.bytes());
    write_shard(t, format.extent, {}, format, bytes);
    return bytes;
  };
  Tensor result({left.dtype(), {left.shape()[0], right.shape()[1]}});
  const ipu::ShardFormat weights{
      left.dtype(), ipu::Order::kWeights, {1, right.shape()[1], right.shape()[0]}};
  const ipu::ShardFormat output{
      left.dtype(), ipu::Order::kOutput, {1, result.shape()[0], result.shape()[1]}};
  const auto a = panels(left, ipu::Order::kPanels);
  const auto b =
      panels(read_strided(right, transposed(right.shape(), {1, 0})), ipu::Order::kWeights);
  std::vector<std::byte> c(output.bytes());
  gemm({left.dtype(), left.shape()[0], weights.padded_columns(), weights.padded_rows(), a.data(),
        b.data(), c.data()});
  read_shard(c, output, {}, output.extent, result);
  return result;
}

TEST_P(Kernels, GemmMatchesTheReference) {
  for (const DType dtype : {DType::kF32, DType::kF16}) {
    for (std::int64_t rows = 1; rows <= 26; ++rows) {
      const Tensor left = random_tensor(rng_, {rows, 37}).cast(dtype);
      const Tensor right = random_tensor(rng_, {37, 21}, 0.2F).cast(dtype);
      expect_near(product(left, right), reference::evaluate(graph::MatMul{}, {{left, right}}),
                  "gemm");
    }
  }
}

TEST_P(Kernels, GemmRoundsOncePerPanelOfSixteen) {
  // Halves near 2048 are 2 apart: ones count if they share a panel, and are lost one at a time.
  const auto dot_with_ones = [](const std::vector<int>& ones) {
    std::vector<float> row(48);
    row[0] = 2048;
    for (const int at : ones) row[at] = 1;
    return product(halves({1, 48}, row), Tensor::filled({DType::kF16, {48, 1}}, 1)).to<float>()[0];
  };
  EXPECT_EQ(dot_with_ones({16, 31}), 2050);
  EXPECT_EQ(dot_with_ones({31, 32}), 2048);
}

TEST_P(Kernels, PartialsAreAddedOneAfterAnother) {
  const Tensor stack = halves({3, 2}, {2048, 1, 1, 1, 1, 2048});
  Tensor sum({DType::kF16, {1, 2}});
  sum_partials(extent(stack), in(stack), out(sum));
  EXPECT_THAT(sum.to<float>(), testing::ElementsAre(2048, 2050));
}

TEST_P(Kernels, HalvesClipButKeepInfinities) {
  std::vector<float> values(32, -65504);
  values[1] = -INFINITY;
  const Tensor x = halves({1, 32}, values);
  Tensor sum(x.type());
  pointwise(Function::kAdd, extent(x), {{in(x), in(x)}}, out(sum));
  EXPECT_EQ(sum.to<float>(), values);
}

TEST_P(Kernels, PointwiseMatchesTheReference) {
  using enum Function;
  for (const DType dtype : {DType::kF32, DType::kF16}) {
    for (const Function function :
         {kAdd,   kSub,  kMul, kDiv, kMax, kMin,  kMod,     kFmod,    kLess,     kNeg,      kAbs,
          kFloor, kSqrt, kExp, kLog, kErf, kTanh, kSigmoid, kGeluErf, kGeluTanh, kGeluQuick}) {
      Tensor wide = random_tensor(rng_, {3, 37}, 2);
      std::ranges::copy(std::array<float, 4>{0, NAN, -300, function == kExp ? 9.0F : 300},
                        wide.mutable_span<float>().begin());
      const std::vector<Tensor> all{wide.cast(dtype), random_tensor(rng_, {37}, 50).cast(dtype)};
      const std::array operands{in(all[0]), in(all[1])};
      Tensor found(all[0].type());
      pointwise(function, extent(found), std::span(operands).first(arity(function)), out(found));
      expect_near(
          found,
          reference::evaluate(graph::Pointwise{function}, std::span(all).first(arity(function))),
          name_of(function));
    }
  }
}

TEST_P(Kernels, LayerNormAndSoftmaxMatchTheReference) {
  for (const DType dtype : {DType::kF32, DType::kF16}) {
    const Tensor x = random_tensor(rng_, {5, 43}, 3).cast(dtype);
    const Tensor gain = random_tensor(rng_, {43}).cast(dtype);
    const Tensor bias = random_tensor(rng_, {43}).cast(dtype);
    Tensor found(x.type());
    layer_norm(extent(x), in(x), in(gain), in(bias), 0.5F, out(found));
    expect_near(found, reference::evaluate(graph::Norm{0.5F}, {{x, gain, bias}}), "layer norm");

    Tensor sums({DType::kF32, {5, 1}});
    softmax(extent(x), in(x), {}, 1, BadRows::kNaN, out(found), out(sums));
    EXPECT_EQ(std::ranges::max(found.to<float>()), 1) << "exponentials are stored unnormalised";
    normalize(extent(x), in(found), in(sums), out(found));
    expect_near(found, reference::evaluate(graph::Softmax{}, {{x}}), "softmax");
  }
}

TEST_P(Kernels, Fp8RoundsEveryTieToEvenAndSaturates) {
  const auto by_definition = [](int code) {
    const auto fraction = static_cast<float>(code % 8);
    return code < 8 ? std::ldexp(fraction, -10) : std::ldexp(8 + fraction, code / 8 - 11);
  };
  constexpr int kScale = -3;
  std::vector<float> values{1e30F, -std::numeric_limits<float>::infinity(), std::nanf(""), -0.0F,
                            -1e-9F};
  std::vector<std::uint8_t> wanted{0x7F, 0xFF, 0x80, 0, 0};
  for (int code = 0; code < 0x7F; ++code) {
    ASSERT_EQ(f143_values(kScale)[code], by_definition(code) / 8);
    const float tie = (by_definition(code) + by_definition(code + 1)) / 16;
    values.insert(values.end(), {std::nextafter(tie, 0.0F), tie, -std::nextafter(tie, 1e9F)});
    for (const int each : {code, code + code % 2, 0x81 + code}) wanted.push_back(each);
  }
  std::vector<std::uint8_t> found(values.size());
  encode_f143(values, kScale, found.data());
  EXPECT_EQ(found, wanted);
  EXPECT_EQ(largest_magnitude(values), 1e30F);
}

}  // namespace
}  // namespace tw::kernels
