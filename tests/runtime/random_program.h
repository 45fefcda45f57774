#pragma once

#include <tilewright/runtime.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

namespace tw::test {

/// Seeded tasks on overlapping, strided views of one array, with blocks, explicit dependencies,
/// temporaries and, if asked, exceptions. Any change of order changes the array.
class RandomProgram {
 public:
  using Cell = std::uint64_t;
  static constexpr std::size_t kTemporaryBytes = 256;  // Room for four temporaries.

  RandomProgram(std::uint64_t seed, std::size_t tasks, bool may_throw);

  /// `runtime` needs `submit`, and `with_temporary(cells, use)`.
  template <class Runtime>
  void submit(Runtime& runtime);

  /// What running the tasks one by one does to `cells`. Returns what the first throws, or "".
  std::string run_serially(std::vector<Cell>& cells) const;

  std::vector<Cell> memory;
  /// Called in the middle of each kernel.
  std::function<void()> meanwhile = [] {};

 private:
  struct Region {
    std::size_t first, rows, columns, stride;
    View2D<Cell> in(std::vector<Cell>& cells) const {
      return {&cells[first], rows, columns, stride};
    }
  };
  struct Step {
    Region from;
    Region to;
    std::size_t after;  // An earlier step whose private cell this one reads, or itself for none.
    bool in_blocks;     // A block for each row of `to`.
    bool through_temporary;
    bool throws;
  };

  static Cell digest(View2D<const Cell> view);
  static void stir(View2D<Cell> view, Cell value);
  static bool conflict(const Step& earlier, const Step& later);

  std::size_t shared_cells_;  // Then one private cell for each step, which no view covers.
  std::vector<Step> steps_;
};

template <class Runtime>
void RandomProgram::submit(Runtime& runtime) {
  std::vector<TaskId> ids;
  for (std::size_t i = 0; i < steps_.size(); ++i) {
    const Step& step = steps_[i];
    const auto from = in(step.from.in(memory));
    const auto to = inout(step.to.in(memory));
    const auto order = after(std::span(ids).subspan(step.after, step.after < i ? 1 : 0));
    const auto finish = [this, &step, i](Cell value, View2D<Cell> target, bool leads) {
      meanwhile();
      if (step.throws) throw std::runtime_error("step " + std::to_string(i));
      value += i + (step.after < i ? memory[shared_cells_ + step.after] : 0);
      stir(target, value);
      if (leads) memory[shared_cells_ + i] = value;
    };
    if (step.through_temporary) {
      runtime.with_temporary(1, [&](std::span<Cell> temporary) {
        const auto read = [](View2D<const Cell> x, std::span<Cell> y) { y[0] = digest(x); };
        // The shared pointer makes this a kernel that lives on the heap.
        const auto write = [finish, owned = std::make_shared<int>()](
                               std::span<const Cell> x, View2D<Cell> y) { finish(x[0], y, true); };
        runtime.submit("read", read, from, out(temporary));
        ids.push_back(runtime.submit("write", write, in(temporary), to, order));
      });
    } else if (step.in_blocks) {
      const auto row = [finish](Block block, View2D<Cell> y) {
        finish(0, y.block(block.index, 0, 1, y.columns), block.index == 0);
      };
      ids.push_back(runtime.submit("rows", row, blocks(step.to.rows), to, order));
    } else {
      const auto plain = [finish](View2D<const Cell> x, View2D<Cell> y) {
        finish(digest(x), y, true);
      };
      ids.push_back(runtime.submit("plain", plain, order, from, to));
    }
  }
}

}  // namespace tw::test
