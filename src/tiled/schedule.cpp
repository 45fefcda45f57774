#include "tiled/schedule.h"

#include "runtime/core/dependency_tracker.h"

namespace tw::tiled {
namespace {

Access access_to(const Strided& layout, std::int64_t address, DType dtype, bool writes) {
  constexpr std::int64_t kMostRows = 1024;  // Each is tracked by itself, so more count as one run.
  Footprint at = footprint_of(layout);
  if (at.rows > kMostRows) at = {at.first, at.length + (at.rows - 1) * at.pitch, 1, 0};
  const auto bytes = [&](std::int64_t count) {
    return static_cast<std::size_t>(count * size_of(dtype));
  };
  return {address + bytes(at.first), bytes(at.length), static_cast<std::size_t>(at.rows),
          bytes(at.pitch), writes};
}

}  // namespace

Schedule schedule(const Program& program, const Placement& placement) {
  Schedule result;
  const auto add_step = [&](std::optional<std::size_t> task, std::span<const TaskId> producers) {
    std::vector<std::size_t>& steps = result.steps.emplace_back(Schedule::Step{task, {}}).producers;
    for (const TaskId producer : producers) steps.push_back(index_of(producer));
    return TaskId{result.steps.size() - 1};
  };
  runtime::DependencyTracker tracker;
  std::vector<Access> touched;
  for (std::size_t i = 0; i < program.tasks.size(); ++i) {
    if (tracker.wants_joins())
      tracker.add_joins([&](std::span<const TaskId> joined) { return add_step({}, joined); });
    touched.clear();
    const auto note = [&](const View& view, bool writes) {
      const Buffer& buffer = program.buffers[view.buffer];
      if (buffer.is_written())
        touched.push_back(
            access_to(view.layout, placement.offsets[view.buffer], buffer.dtype, writes));
    };
    const auto [reads, writes] =
        accesses(program.operators[program.tasks[i].op].whole, program.tasks[i].box);
    for (const View& view : reads) note(view, false);
    note(writes, true);
    add_step(i, tracker.add(TaskId{result.steps.size()}, touched));
  }
  return result;
}

}  // namespace tw::tiled
