#include "targets/cuda/run/program_memory.h"

#include <algorithm>

#include "support/arithmetic.h"

namespace tw::gpu {
namespace {

using tiled::Buffer;

constexpr std::int64_t kAlignment = 64;

std::int64_t rows_of_step(const tiled::Program& program) {
  for (const tiled::Operator& op : program.operators) {
    if (const auto* paged = std::get_if<tiled::PagedAttention>(&op.whole.work))
      return paged->query.extent(1);
  }
  return 0;
}

}  // namespace

ProgramMemory::ProgramMemory(const Plan& plan, Gpu& gpu, Weights& weights)
    : locations_{IdVector<tiled::BufferId, std::byte*>(plan.program.buffers.size()),
                 IdVector<tiled::WeightId, MatrixAt>(plan.program.weights.size()),
                 {plan.program.caches, weights.quantizer().precision == DType::kBF16}},
      ends_(plan.program.buffers.size()) {
  const tiled::Program& program = plan.program;
  hold_constants(plan, weights);

  std::int64_t written_bytes = plan.placement.bytes;
  locations_.rows = rows_of_step(program);
  input_bytes_ =
      round_up(locations_.pages.groups().count() * locations_.rows * std::int64_t{sizeof(RowPlace)},
               kAlignment);
  for (const tiled::BufferId id : program.buffers.ids()) {
    const Buffer& buffer = program.buffers[id];
    const std::int64_t bytes = round_up(buffer.bytes(), kAlignment);
    if (buffer.kind == Buffer::Kind::kOutput)
      written_bytes = std::max(written_bytes, plan.placement.offsets[id] + bytes);
    if (buffer.kind == Buffer::Kind::kInput && is_on_device(id))
      input_offsets_[buffer.index] = std::exchange(input_bytes_, input_bytes_ + bytes);
  }
  workspace_ = gpu.workspace(written_bytes + input_bytes_);
  input_block_ = workspace_->data() + written_bytes;
  locations_.places = reinterpret_cast<const RowPlace*>(input_block_);
  for (const tiled::BufferId id : program.buffers.ids()) {
    const Buffer& buffer = program.buffers[id];
    if (!is_on_device(id)) continue;
    if (buffer.kind == Buffer::Kind::kInput)
      locations_.buffers[id] = input_block_ + input_offsets_.at(buffer.index);
    if (buffer.kind == Buffer::Kind::kTemporary || buffer.kind == Buffer::Kind::kOutput)
      locations_.buffers[id] = workspace_->data() + plan.placement.offsets[id];
  }
}

void ProgramMemory::hold_constants(const Plan& plan, Weights& weights) {
  const tiled::Program& program = plan.program;
  for (const Stage& stage : plan.stages) {
    for (std::size_t i = stage.first; i < stage.end && !stage.on_host; ++i) {
      const tiled::Operator& op = program.operators[static_cast<tiled::OperatorId>(i)];
      for (const tiled::View& view : accesses(op.whole).reads) ends_[view.buffer] = i + 1;
      ends_[op.whole.out.buffer] = i + 1;
      for_each_weight(op.whole.work, [&](tiled::WeightId id, std::int64_t inner) {
        if (locations_.matrices[id].data != nullptr) return;
        const Weights::Held& matrix = *held_.emplace_back(weights.packed(program, id, inner));
        locations_.matrices[id] = matrix.matrix;
        weight_bytes_ += static_cast<std::int64_t>(matrix.bytes.size());
      });
    }
  }
  for (const tiled::BufferId id : program.buffers.ids()) {
    const Buffer& buffer = program.buffers[id];
    if (buffer.kind == Buffer::Kind::kConstant && is_on_device(id))
      locations_.buffers[id] = held_.emplace_back(weights.on_device(buffer))->bytes.data();
  }
}

void ProgramMemory::append_inputs(std::span<const Tensor> inputs, std::span<const RowPlace> places,
                                  std::vector<std::byte>& bytes) const {
  bytes.resize(bytes.size() + input_bytes_);
  const auto block = bytes.end() - input_bytes_;
  std::ranges::copy(std::as_bytes(places), block);
  for (const auto& [index, offset] : input_offsets_)
    std::ranges::copy(inputs[index].span<std::byte>(), block + offset);
}

}  // namespace tw::gpu
