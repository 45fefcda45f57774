#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tw::bench {

/// A task reads `inputs` neighbouring cells and writes one. Runtimes that infer dependencies are
/// given the cells; the others are given `producers`, worked out before their clock starts.
struct TaskShape {
  std::uint32_t first_input;
  std::uint32_t inputs;
  std::uint32_t output;
  std::vector<std::uint32_t> producers;
};

struct alignas(64) Cell {
  std::uint64_t value;
};

class Workload {
 public:
  static Workload chain(std::uint32_t tasks);
  static Workload independent(std::uint32_t tasks);
  /// Three points, on two rows of cells that swap roles at each step.
  static Workload stencil(std::uint32_t tasks, std::uint32_t width);
  /// One task, then `width` that read its cell, then one that reads all of theirs, and so on.
  static Workload fan(std::uint32_t tasks, std::uint32_t width);

  /// Makes each task compute for about this long. They start empty.
  Workload lasting(double nanoseconds) const;
  /// Makes each task really compute its cell from its inputs, so that a wrong order shows.
  Workload touching_cells() const;
  /// Hashes the cells, and zeroes them.
  std::uint64_t take_checksum() const;

  /// The body of every task, under every runtime.
  void run_task(std::uint32_t task) const;

  std::uint32_t size() const { return static_cast<std::uint32_t>(tasks.size()); }

  std::string name;
  std::vector<TaskShape> tasks;
  mutable std::vector<Cell> cells;
  /// Passes over the tasks that a streaming runtime submits before it waits.
  std::uint32_t passes = 1;

 private:
  void add(std::uint32_t first_input, std::uint32_t inputs, std::uint32_t output);

  std::vector<std::int64_t> last_writer_;
  std::uint64_t iterations_ = 0;
  bool touches_cells_ = false;
};

}  // namespace tw::bench
