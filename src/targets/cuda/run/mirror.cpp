#include "targets/cuda/run/mirror.h"

#include <set>

#include "support/error.h"

namespace tw::gpu {

using tiled::Buffer;
using tiled::BufferId;

Mirror::Mirror(const tiled::Program& program, const ProgramMemory& memory, Gpu& gpu,
               const Weights& weights, std::span<const Tensor> inputs)
    : program_(program),
      memory_(memory),
      gpu_(gpu),
      weights_(weights),
      inputs_(inputs),
      written_by_device_(program.buffers.size()),
      frame_(program.buffers.size()) {}

const Tensor& Mirror::fetch(BufferId id) {
  if (const auto known = copies_.find(id); known != copies_.end()) return known->second;
  const Buffer& buffer = program_.buffers[id];
  Tensor copy = buffer.kind == Buffer::Kind::kInput      ? inputs_[buffer.index]
                : buffer.kind == Buffer::Kind::kConstant ? weights_.on_host(buffer)
                                                         : Tensor({buffer.dtype, {buffer.count}});
  if (written_by_device_[index_of(id)])
    gpu_.download(copy.mutable_span<std::byte>(), memory_.locations().buffers[id]);
  frame_.set(id, copy.mutable_span<std::byte>().data());
  return copies_.emplace(id, std::move(copy)).first->second;
}

Tensor Mirror::read(const tiled::View& view) {
  return read_strided(fetch(view.buffer), view.layout);
}

Tensor Mirror::evaluate(const tiled::Operator& op, const tiled::Box& box,
                        const tiled::Multiply& multiply) {
  for (const tiled::View& view : accesses(op.whole).reads) fetch(view.buffer);
  const auto* gather = std::get_if<tiled::Gather>(&op.whole.work);
  return in_context(
      [&] { return gather != nullptr ? gather->context : to_string(op.origin); },
      [&] { return evaluate_on_host(program_, frame_, part_of(op.whole, box), multiply); });
}

void Mirror::run(const Stage& stage) {
  std::set<BufferId> written;
  for (std::size_t i = stage.first; i < stage.end; ++i) {
    const tiled::Operator& op = program_.operators[static_cast<tiled::OperatorId>(i)];
    const tiled::View& out = op.whole.out;
    fetch(out.buffer);
    frame_.write(out, program_.dtype(out), evaluate(op));
    written_by_device_[index_of(out.buffer)] = false;
    written.insert(out.buffer);
  }
  // Only now, since until its last reader has run, an old temporary may lie in the same bytes.
  for (const BufferId id : written) {
    if (memory_.is_needed_after(id, stage.end))
      gpu_.upload(memory_.locations().buffers[id], fetch(id).span<std::byte>());
  }
}

void Mirror::note_launch(const Stage& stage) {
  for (std::size_t i = stage.first; i < stage.end; ++i) {
    const BufferId id = program_.operators[static_cast<tiled::OperatorId>(i)].whole.out.buffer;
    written_by_device_[index_of(id)] = true;
    copies_.erase(id);
  }
}

void Mirror::trim() {
  std::erase_if(copies_, [&](const auto& entry) {
    return written_by_device_[index_of(entry.first)] || !program_.buffers[entry.first].is_written();
  });
}

NamedTensors Mirror::outputs() {
  NamedTensors results;
  for (const BufferId id : program_.buffers.ids()) {
    const Buffer& buffer = program_.buffers[id];
    if (buffer.kind != Buffer::Kind::kOutput) continue;
    const tiled::Program::Output& output = program_.outputs[buffer.index];
    results[output.name] = fetch(id).reshaped(output.type.shape);
  }
  // One with no elements has no buffer.
  for (const auto& [name, type] : program_.outputs) results.try_emplace(name, type);
  return results;
}

}  // namespace tw::gpu
