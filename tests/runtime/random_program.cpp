#include "random_program.h"

#include <numeric>

namespace tw::test {

RandomProgram::RandomProgram(std::uint64_t seed, std::size_t tasks, bool may_throw) {
  std::mt19937_64 rng(seed);
  shared_cells_ = std::size_t{24} << rng() % 4;
  const auto region = [&] {
    Region r{0, 1 + rng() % 3, 1 + rng() % 3, 3 + rng() % 5};
    if (rng() % 8 == 0) r = {0, 1, shared_cells_ - rng() % 8, 0};
    r.first = rng() % (shared_cells_ - (r.rows - 1) * r.stride - r.columns + 1);
    return r;
  };
  for (std::size_t i = 0; i < tasks; ++i) {
    Step step{region(), region(), i, rng() % 6 == 0, false, may_throw && rng() % tasks < 2};
    while (step.to.columns > 3 && rng() % 8 != 0) step.to = region();
    if (i > 0 && rng() % 4 == 0) step.after = rng() % i;
    // A failure also cancels later users of a graph's temporary, which the model does not follow.
    step.through_temporary = !may_throw && !step.in_blocks && rng() % 4 == 0;
    if (seed % 4 == 1 && rng() % 16 != 0) {
      // A narrow stencil, in which cores wait for one another all the time, and so gate.
      const std::size_t width = 2 + seed / 4 % 2;
      const std::size_t side = i / width % 2;
      step = {{side * width, 1, width, 0},
              {(1 - side) * width + i % width, 1, 1, 0},
              i,
              false,
              false,
              step.throws};
    }
    if (step.in_blocks) step.from.rows = 0;
    steps_.push_back(step);
  }
  memory.resize(shared_cells_ + tasks);
  std::iota(memory.begin(), memory.end(), 1);
}

RandomProgram::Cell RandomProgram::digest(View2D<const Cell> view) {
  Cell value = 0;
  for (std::size_t row = 0; row < view.rows; ++row) {
    for (std::size_t column = 0; column < view.columns; ++column)
      value = value * 31 + view(row, column);
  }
  return value;
}

void RandomProgram::stir(View2D<Cell> view, Cell value) {
  for (std::size_t row = 0; row < view.rows; ++row) {
    for (std::size_t column = 0; column < view.columns; ++column) {
      Cell& cell = view(row, column);
      cell = (cell ^ cell >> 31) * 0x9E3779B97F4A7C15 + value;
    }
  }
}

bool RandomProgram::conflict(const Step& earlier, const Step& later) {
  const auto overlap = [](const Region& a, const Region& b) {
    for (std::size_t pair = 0; pair < a.rows * b.rows; ++pair) {
      const std::size_t x = a.first + pair / b.rows * a.stride;
      const std::size_t y = b.first + pair % b.rows * b.stride;
      if (x < y + b.columns && y < x + a.columns) return true;
    }
    return false;
  };
  return overlap(earlier.to, later.from) || overlap(earlier.from, later.to) ||
         overlap(earlier.to, later.to);
}

std::string RandomProgram::run_serially(std::vector<Cell>& cells) const {
  std::string first_error;
  std::vector<std::size_t> failed;
  for (std::size_t i = 0; i < steps_.size(); ++i) {
    const Step& step = steps_[i];
    bool cancelled = false;
    for (const std::size_t other : failed) {
      cancelled = cancelled || other == step.after || conflict(steps_[other], step);
    }
    if (cancelled || step.throws) {
      if (failed.empty()) first_error = "step " + std::to_string(i);
      failed.push_back(i);
      continue;
    }
    const Cell value =
        digest(step.from.in(cells)) + i + (step.after < i ? cells[shared_cells_ + step.after] : 0);
    stir(step.to.in(cells), value);
    cells[shared_cells_ + i] = value;
  }
  return first_error;
}

}  // namespace tw::test
