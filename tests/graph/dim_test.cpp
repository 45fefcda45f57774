#include "graph/dim.h"

#include "helpers.h"

namespace tw::graph {
namespace {

/// Arithmetic and branches that a seed picks, on Dims or on plain integers.
template <class Numbers>
Numbers compute(std::uint64_t seed, Numbers values) {
  using Number = typename Numbers::value_type;
  Rng rng(seed);
  for (int step = 0; step < 8; ++step) {
    const auto pick = [&]() -> Number {
      return rng.integer(0, 3) == 0 ? rng.integer(-4, 8)
                                    : values[rng.integer(0, std::ssize(values) - 1)];
    };
    const Number a = pick();
    const Number b = pick();
    switch (rng.integer(0, 6)) {
      case 0: values.push_back(a + b); break;
      case 1: values.push_back(a - b); break;
      case 2: values.push_back(step < 3 ? a * b : a * 3); break;
      case 3: values.push_back(b == 0 ? a : a / b); break;
      case 4: values.push_back(b == 0 ? a : a % b); break;
      case 5: values.push_back(std::min(a, b)); break;
      default: values.push_back(a == b ? b + 1 : a);
    }
  }
  return values;
}

TEST(Dim, IsRightWhereverItsGuardsHold) {
  int held = 0;
  int failed = 0;
  for (std::uint64_t seed = 0; seed < 400; ++seed) {
    Rng rng(~seed);
    Symbols symbols;
    const std::vector<Dim> dims = compute<std::vector<Dim>>(
        seed, {symbols.add_symbol(rng.integer(1, 9)), symbols.add_symbol(rng.integer(1, 9))});
    for (int attempt = 0; attempt < 10; ++attempt) {
      const Shape sizes{rng.integer(1, 9), rng.integer(1, 9)};
      const auto values = symbols.evaluate(sizes);
      ++(values ? held : failed);
      if (!values) continue;
      ASSERT_EQ(values->of(Dims(dims.begin(), dims.end())), compute(seed, sizes))
          << "seed " << seed;
    }
  }
  EXPECT_GT(held, 1000);
  EXPECT_GT(failed, 500);
}

TEST(Dim, SizesCancelWithoutTyingTheGraphToItsExample) {
  Symbols symbols;
  const Dim batch = symbols.add_symbol(1);
  const Dim length = symbols.add_symbol(12);
  EXPECT_TRUE((batch * length * 384 / (length * 32 * batch)).is_fixed());
  EXPECT_TRUE((length + batch) * 2 - batch == batch + 2 * length);
  EXPECT_TRUE(symbols.evaluate(Shape{3, 7}));
  EXPECT_EQ(length.pinned(), 12);
  EXPECT_FALSE(symbols.evaluate(Shape{3, 7}));
  EXPECT_TRUE(symbols.evaluate(Shape{3, 12}));
}

}  // namespace
}  // namespace tw::graph
