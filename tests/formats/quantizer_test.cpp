#include "formats/quantizer.h"

#include <cmath>
#include <cstdlib>
#include <fstream>

#include "formats/table.h"
#include "kernels/instruction_sets.h"

namespace tw::formats {
namespace {

namespace fs = std::filesystem;

/// Of a matrix [outputs, inputs], as PyTorch has it.
Source layer(const Tensor& weights, Role role = Role::kLayer) {
  return {"w", role, weights.shape()[1], {{weights, transposed(weights.shape(), {1, 0})}}};
}

std::vector<float> values_of(const Coded& matrix) { return as_tensor(matrix).to<float>(); }

/// Relative, with each input's errors weighed by its importance.
double error_of(const Coded& matrix, const Tensor& exact, std::vector<float> importance = {}) {
  importance.resize(matrix.inputs, 1);
  const std::vector<float> found = values_of(matrix);
  double error = 0;
  double size = 0;
  for (std::int64_t i = 0; i < exact.count(); ++i) {
    error += importance[i % matrix.inputs] * std::pow(found[i] - exact.span<float>()[i], 2);
    size += importance[i % matrix.inputs] * std::pow(exact.span<float>()[i], 2);
  }
  return std::sqrt(error / size);
}

class Quantizing : public test::OnEachInstructionSet {
 protected:
  Tensor normal(const Shape& shape, float size = 1) {
    Tensor values({DType::kF32, shape});
    rng_.fill_normal(values.mutable_span<float>(), size);
    return values;
  }
};

TEST_P(Quantizing, EachFormatIsAsNearAsItsBitsAllowAtAnyScale) {
  using enum Role;
  for (const float size : {1e-25F, 1.0F, 1e25F}) {
    const Tensor weights = normal({20, 500}, size);
    for (const auto& [quantizer, role, name, most] :
         {std::tuple{Quantizer{DType::kI4}, kLayer, "mixed4", 0.084},
          {{DType::kI4, true}, kLayer, "mixed5", 0.047},
          {{DType::kI4, true}, kOutputLayer, "mixed6", 0.0235},
          {{DType::kI8, true}, kOutputLayer, "mixed8", 0.0058},
          {{DType::kI8}, kLayer, "mixed_rows8", 0.008},
          {{DType::kI4}, kFilter, "rows8", 0.008}}) {
      const Coded matrix = quantizer.coded(layer(weights, role));
      EXPECT_EQ(matrix.format.name, name);
      EXPECT_LT(error_of(matrix, weights), most) << name << " " << size;
    }
  }
}

TEST_P(Quantizing, TheWeightsDoNotDependOnHowTheFloatsLie) {
  const Tensor weights = normal({37, 90}).cast(DType::kBF16);
  const Tensor by_input = read_strided(weights, transposed(weights.shape(), {1, 0}));
  const Source other{"w", Role::kLayer, 90, {{by_input.cast(DType::kF32), {{90, 37}, {37, 1}}}}};
  const Quantizer quantizer{DType::kI4, true};
  EXPECT_EQ(values_of(quantizer.coded(layer(weights))), values_of(quantizer.coded(other)));
}

TEST_P(Quantizing, ZerosStayZerosAndWhatIsNotFiniteSpoilsOnlyItsOwnOutput) {
  Tensor weights({DType::kF32, {3, 64}});
  weights.mutable_span<float>()[70] = std::nanf("");
  weights.mutable_span<float>()[130] = HUGE_VALF;
  for (const Quantizer& quantizer : {Quantizer{DType::kI4}, Quantizer{DType::kI8}}) {
    const std::vector<float> found = values_of(quantizer.coded(layer(weights)));
    EXPECT_EQ(std::count(found.begin(), found.begin() + 64, 0.0F), 64);
    EXPECT_FALSE(std::isfinite(found[70]) || std::isfinite(found[130]));
  }
}

TEST_P(Quantizing, TheWeightsOfLargeInputsAreRoundedMoreFinely) {
  const Tensor weights = normal({40, 200});
  std::vector<float> squares(200, 1);
  squares[7] = squares[150] = 1e4;
  Quantizer quantizer{DType::kI4, true};
  const double plain = error_of(quantizer.coded(layer(weights)), weights, squares);
  quantizer.importance = std::make_shared<Importance>(Importance{{"w", squares}});
  EXPECT_LT(error_of(quantizer.coded(layer(weights)), weights, squares), plain / 2.5);
  squares[0] = std::nanf("");
  quantizer.importance = std::make_shared<Importance>(Importance{{"w", squares}});
  EXPECT_LT(error_of(quantizer.coded(layer(weights)), weights), 0.047);
}

INSTANTIATE_TEST_SUITE_P(All, Quantizing, test::instruction_sets(), test::name_of_instruction_set);

TEST(Quantizer, OnlyWideLayersOfADecoderGetFourBits) {
  const auto name = [](const Shape& shape, Role role) {
    const auto format =
        Quantizer{DType::kI4, true}.format_of(layer(Tensor({DType::kI8, shape}), role));
    return format ? format->name : "floats";
  };
  EXPECT_EQ(name({1024, 1024}, Role::kLayer), "mixed4");
  EXPECT_EQ(name({512, 2048}, Role::kLayer), "mixed5");
  EXPECT_EQ(name({1024, 1024}, Role::kOutputLayer), "mixed5");
  EXPECT_EQ(name({1024, 15}, Role::kLayer), "floats");
  EXPECT_EQ(name({64, 27}, role_of_filters(3, 64, 1)), "floats");
}

class WeightCaching : public testing::Test {
 protected:
  WeightCaching() {
    setenv("XDG_CACHE_HOME", home_.c_str(), 1);
    unsetenv("TILEWRIGHT_CACHE_GB");
  }
  ~WeightCaching() override {
    unsetenv("XDG_CACHE_HOME");
    unsetenv("TILEWRIGHT_CACHE_GB");
    fs::remove_all(home_);
  }

  /// Whose every byte is its row's number.
  Coded counted() {
    return {kMixed4, 200, 128, [this](std::int64_t first, std::int64_t count, std::uint8_t* to) {
              rows_made_ += count;
              for (std::int64_t i = 0; i < count * 68; ++i) to[i] = first + i / 68;
            }};
  }
  /// How many rows had to be made for a model's one matrix to be read.
  std::int64_t load(const std::string& model) {
    const Coded matrix = WeightCache::open(model, 16000).value().kept("w", counted());
    std::vector<std::uint8_t> bytes(200 * 68);
    for (const int first : {100, 0}) matrix.read(first, 100, &bytes[first * 68]);
    for (std::size_t i = 0; i < bytes.size(); ++i) EXPECT_EQ(bytes[i], i / 68);
    return rows_made_.exchange(0);
  }
  fs::path only_file() const {
    for (const auto& entry : fs::recursive_directory_iterator(home_)) {
      if (entry.is_regular_file()) return entry.path();
    }
    return {};
  }

  const fs::path home_ = fs::temp_directory_path() / fmt::format("tw-cache-{}", getpid());
  std::atomic<std::int64_t> rows_made_ = 0;
};

TEST_F(WeightCaching, RowsAreMadeOnceAndDamageIsMended) {
  EXPECT_EQ(load("a"), 200);
  EXPECT_EQ(load("a"), 0);
  std::fstream(only_file()).seekp(70).put('!');
  EXPECT_EQ(load("a"), 100);
  EXPECT_EQ(load("a"), 200);
  fs::resize_file(only_file(), 9000);
  EXPECT_EQ(load("a"), 100);
}

TEST_F(WeightCaching, TheModelThatWasUsedLongestAgoMakesRoom) {
  setenv("TILEWRIGHT_CACHE_GB", "0.00004", 1);  // For two.
  for (const char* model : {"a", "b", "a", "c"}) {
    load(model);
    for (const auto& folder : fs::directory_iterator(home_ / "tilewright/weights"))
      fs::last_write_time(folder, folder.last_write_time() - std::chrono::minutes(1));
  }
  EXPECT_EQ(load("a"), 0);
  EXPECT_EQ(load("b"), 200);
  EXPECT_FALSE(WeightCache::open("large", 50000));
}

TEST_F(WeightCaching, ItMayBeOffOrUnwritable) {
  setenv("TILEWRIGHT_CACHE_GB", "lots", 1);
  EXPECT_THROW(WeightCache::open("a", 1), Error);
  setenv("TILEWRIGHT_CACHE_GB", "0", 1);
  EXPECT_FALSE(WeightCache::open("a", 1));
  EXPECT_FALSE(fs::exists(home_));
  unsetenv("TILEWRIGHT_CACHE_GB");
  std::ofstream(home_).put('x');
  EXPECT_FALSE(WeightCache::open("a", 1));
}

}  // namespace
}  // namespace tw::formats
