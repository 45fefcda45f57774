// Views against lists of the elements that they name.

#include "tiled/view.h"

#include <numeric>
#include <set>

#include "helpers.h"

namespace tw::tiled {
namespace {

Tensor positions(std::int64_t count) {
  Tensor tensor({DType::kI64, {count}});
  const auto values = tensor.mutable_span<std::int64_t>();
  std::iota(values.begin(), values.end(), 0);
  return tensor;
}

Strided random_operator(Rng& rng, const Shape& shape) {
  const int axis = static_cast<int>(rng.integer(0, std::ssize(shape) - 1));
  Shape changed = shape;
  switch (rng.integer(0, 3)) {
    case 0:
      std::iota(changed.begin(), changed.end(), 0);
      std::swap(changed[axis], changed.back());
      return transposed(shape, changed);
    case 1: {
      const std::int64_t start = rng.integer(0, shape[axis] - 1);
      const std::int64_t step = std::array{1, 2, -1}[rng.integer(0, 2)];
      return sliced(shape, axis, start, step < 0 ? start + 1 : (shape[axis] - start - 1) / step + 1,
                    step);
    }
    case 2: changed.insert(changed.begin(), 2); return broadcast_to(shape, changed);
    default: std::swap(changed[axis], changed[0]); return dense(changed);
  }
}

TEST(View, NamesWhatCopyingWouldGiveAndStaysInItsFootprint) {
  Rng rng(1);
  int without_copy = 0;
  for (int trial = 0; trial < 400; ++trial) {
    const Shape shape{rng.integer(1, 4), rng.integer(1, 6), rng.integer(1, 6)};
    const Tensor buffer = positions(element_count(shape));
    View view{{}, dense(shape)};
    for (int step = 0; step < 4; ++step) {
      const Strided op = random_operator(rng, view.shape());
      const auto wanted = read_strided(read_strided(buffer, view.layout), op).to<std::int64_t>();
      const std::optional<View> next = view.through(op);
      if (!next) continue;
      view = *next;
      ++without_copy;
      ASSERT_EQ(read_strided(buffer, view.layout).to<std::int64_t>(), wanted) << "trial " << trial;

      const Footprint at = footprint_of(view.layout);
      std::set<std::int64_t> covered;
      for (std::int64_t i = 0; i < at.rows * at.length; ++i)
        covered.insert(at.first + i / at.length * at.pitch + i % at.length);
      for (const std::int64_t position : wanted) ASSERT_TRUE(covered.contains(position));
      ASSERT_LT(*covered.rbegin(), buffer.count());
    }
  }
  EXPECT_GT(without_copy, 1000);
}

TEST(View, ABlockOfColumnsLeavesItsNeighboursFree) {
  const Footprint at = footprint_of(View{{}, dense({6, 10})}.within({{1, 4}, {2, 3}}).layout);
  EXPECT_EQ(std::tuple(at.first, at.length, at.rows, at.pitch), std::tuple(12, 3, 4, 10));
}

}  // namespace
}  // namespace tw::tiled
