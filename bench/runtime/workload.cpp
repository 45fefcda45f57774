#include "workload.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "measure.h"

namespace tw::bench {
namespace {

constexpr std::uint64_t kMultiplier = 0x9E3779B97F4A7C15;

double nanoseconds_per_iteration() {
  constexpr std::uint64_t kIterations = 1'000'000;
  static const double cost =
      std::ranges::min(time_runs(9, [] { compute_for(kIterations); })) / kIterations;
  return cost;
}

}  // namespace

Workload Workload::chain(std::uint32_t tasks) {
  Workload workload;
  workload.name = "chain";
  while (workload.size() < tasks) workload.add(0, 0, 0);
  return workload;
}

Workload Workload::independent(std::uint32_t tasks) {
  Workload workload;
  workload.name = "independent";
  while (workload.size() < tasks) workload.add(0, 0, workload.size());
  return workload;
}

Workload Workload::stencil(std::uint32_t tasks, std::uint32_t width) {
  Workload workload;
  workload.name = "stencil " + std::to_string(width);
  for (std::uint32_t step = 0; workload.size() < tasks; ++step) {
    for (std::uint32_t i = 0; i < width; ++i) {
      const std::uint32_t first = std::max(i, 1U) - 1;
      workload.add(step % 2 * width + first, std::min(i + 2, width) - first,
                   (step + 1) % 2 * width + i);
    }
  }
  return workload;
}

Workload Workload::fan(std::uint32_t tasks, std::uint32_t width) {
  Workload workload;
  workload.name = "fan " + std::to_string(width);
  while (workload.size() < tasks) {
    workload.add(0, width, width);
    for (std::uint32_t i = 0; i < width; ++i) workload.add(width, 1, i);
  }
  return workload;
}

/// In these patterns the last writers of the inputs imply every other dependency.
void Workload::add(std::uint32_t first_input, std::uint32_t inputs, std::uint32_t output) {
  cells.resize(std::max<std::size_t>({cells.size(), first_input + inputs, output + 1}));
  last_writer_.resize(cells.size(), -1);
  TaskShape task{first_input, inputs, output, {}};
  const auto follow = [&](std::uint32_t cell) {
    if (last_writer_[cell] >= 0) task.producers.push_back(last_writer_[cell]);
  };
  for (std::uint32_t i = 0; i < inputs; ++i) follow(first_input + i);
  if (inputs == 0) follow(output);
  last_writer_[output] = size();
  tasks.push_back(std::move(task));
}

Workload Workload::lasting(double nanoseconds) const {
  Workload workload = *this;
  workload.iterations_ = std::llround(nanoseconds / nanoseconds_per_iteration());
  return workload;
}

Workload Workload::touching_cells() const {
  Workload workload = *this;
  workload.touches_cells_ = true;
  return workload;
}

std::uint64_t Workload::take_checksum() const {
  std::uint64_t sum = 0;
  for (Cell& cell : cells) sum = sum * kMultiplier + std::exchange(cell.value, 0);
  return sum;
}

void Workload::run_task(std::uint32_t task) const {
  if (iterations_ > 0) compute_for(iterations_);
  if (!touches_cells_) return;
  const TaskShape& shape = tasks[task];
  std::uint64_t value = cells[shape.output].value + task + 1;
  for (std::uint32_t i = 0; i < shape.inputs; ++i) value += cells[shape.first_input + i].value;
  cells[shape.output].value = (value ^ value >> 29) * kMultiplier;
}

}  // namespace tw::bench
