#include "targets/cpu/executable.h"

#include "runtime/core/dependency_tracker.h"
#include "support/arithmetic.h"

namespace tw::cpu {
namespace {

constexpr auto kPollInterval = std::chrono::milliseconds(10);

/// Dependencies are inferred from where the buffers lie relative to each other, since their real
/// addresses change between runs. Outputs are taken to lie after the temporaries.
IdVector<BufferId, std::int64_t> relative_addresses(const Program& program,
                                                    const Placement& placement) {
  IdVector<BufferId, std::int64_t> addresses = placement.offsets;
  std::int64_t end = placement.bytes;
  for (const BufferId id : program.buffers.ids()) {
    if (program.buffers[id].kind == Buffer::Kind::kOutput)
      addresses[id] = std::exchange(end, end + program.buffers[id].bytes());
  }
  return addresses;
}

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

struct Executable::Kernel {
  Executable* executable;
  const Task* task;

  void operator()() const {
    // The runtime cancels only the consumers of a task that throws, and other rows would go on.
    if (executable->failed_.load(std::memory_order_relaxed)) return;
    try {
      executable->poll_if_due();
      task->run(executable->frame_);
    } catch (...) {
      executable->failed_.store(true, std::memory_order_relaxed);
      throw;
    }
  }

  /// Fetches the task's first weights while its worker waits for the producers.
  bool prefetch(PrefetchStep step) const noexcept {
    constexpr std::int64_t kLine = 64 / sizeof(float);
    constexpr std::int64_t kAtOnce = 4 * kLine;
    const kernels::PackedMatrix::Panel& weights = task->weights;
    const std::int64_t end = std::min((step.index + 1) * kAtOnce, weights.length);
    for (std::int64_t i = step.index * kAtOnce; i < end; i += kLine) {
      for (std::int64_t strip = 0; strip < weights.strips; ++strip)
        __builtin_prefetch(weights.data + strip * weights.pitch + i);
    }
    return end < weights.length;
  }
};

Executable::Executable(Program program, Runtime& runtime)
    : program_(std::move(program)),
      placement_(place(program_)),
      graph_(runtime.record([&] { submit_all(runtime); })),
      frame_(program_.buffers.size()) {
  for (const BufferId id : program_.buffers.ids()) {
    auto& constant = program_.buffers[id].constant;
    if (constant) frame_.set(id, constant->mutable_span<std::byte>().data());
  }
}

void Executable::submit_all(Runtime& runtime) {
  const auto addresses = relative_addresses(program_, placement_);
  runtime::DependencyTracker tracker;
  std::vector<Access> accesses;
  std::vector<TaskId> submitted;  // The tracker numbers them from 0.
  const auto ids_of = [&](std::span<const TaskId> numbers) {
    std::vector<TaskId> ids;
    for (const TaskId number : numbers) ids.push_back(submitted[index_of(number)]);
    return ids;
  };
  for (const Task& task : program_.tasks) {
    if (tracker.wants_joins()) {
      tracker.add_joins([&](std::span<const TaskId> joined) {
        submitted.push_back(runtime.submit(
            "(join)", [] {}, after(ids_of(joined))));
        return TaskId{submitted.size() - 1};
      });
    }
    accesses.clear();
    const auto note = [&](const View& view, bool writes) {
      const Buffer& buffer = program_.buffers[view.buffer];
      if (buffer.kind == Buffer::Kind::kTemporary || buffer.kind == Buffer::Kind::kOutput)
        accesses.push_back(access_to(view.layout, addresses[view.buffer], buffer.dtype, writes));
    };
    for (const View& view : task.reads) note(view, false);
    note(task.writes, true);
    const std::vector<TaskId> producers = ids_of(tracker.add(TaskId{submitted.size()}, accesses));
    submitted.push_back(runtime.submit(task.name, Kernel{this, &task}, after(producers)));
  }
}

NamedTensors Executable::bind(Workspace& workspace, std::span<const Tensor> inputs) {
  auto* temporaries = reinterpret_cast<std::byte*>(
      workspace.temporaries.at_least(ceil_div(placement_.bytes, sizeof(float))));
  NamedTensors results;
  workspace.outputs.resize(program_.outputs.size());
  for (std::size_t i = 0; i < program_.outputs.size(); ++i) {
    const Program::Output& output = program_.outputs[i];
    Tensor& tensor = workspace.outputs[i];
    if (tensor.is_shared() || tensor.type() != output.type) tensor = Tensor(output.type);
    results[output.name] = tensor;
  }
  const auto start_of = [](Tensor tensor) { return tensor.mutable_span<std::byte>().data(); };
  for (const BufferId id : program_.buffers.ids()) {
    const Buffer& buffer = program_.buffers[id];
    switch (buffer.kind) {
      using enum Buffer::Kind;
      case kTemporary: frame_.set(id, temporaries + placement_.offsets[id]); break;
      case kInput: frame_.set(id, start_of(inputs[buffer.index])); break;
      case kOutput: frame_.set(id, start_of(workspace.outputs[buffer.index])); break;
      case kConstant: break;
    }
  }
  return results;
}

void Executable::poll_if_due() {
  if (poll_ == nullptr || std::this_thread::get_id() != caller_) return;
  const Clock::time_point now = Clock::now();
  if (now < next_poll_) return;
  next_poll_ = now + kPollInterval;
  (*poll_)();
}

NamedTensors Executable::run(Runtime& runtime, Workspace& workspace, std::span<const Tensor> inputs,
                             const Poll& poll) {
  NamedTensors results = bind(workspace, inputs);
  failed_.store(false, std::memory_order_relaxed);
  poll_ = poll ? &poll : nullptr;
  caller_ = std::this_thread::get_id();
  next_poll_ = Clock::now() + kPollInterval;
  runtime.run(graph_);
  return results;
}

NamedTensors Executable::run_in_order(Workspace& workspace, std::span<const Tensor> inputs,
                                      const Probe& probe) {
  NamedTensors results = bind(workspace, inputs);
  auto named = program_.tensors.begin();
  std::size_t done = 0;
  for (const Task& task : program_.tasks) {
    task.run(frame_);
    for (++done; named != program_.tensors.end() && named->tasks_before == done; ++named)
      probe(named->name, frame_.read(named->view, program_.buffers[named->view.buffer].dtype));
  }
  return results;
}

}  // namespace tw::cpu
