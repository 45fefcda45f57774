#include "ipu/emit/emit.h"

#include <algorithm>
#include <cstring>

#include "support/parallel.h"

namespace tw::ipu::emit {
namespace {

using low::BufferId;

class Emitter {
 public:
  Emitter(const mid::Program& plan, const low::Program& program, const place::Placement& placement)
      : plan_(plan), program_(program), placement_(placement) {
    package_.target = plan.target;
    package_.precision = plan.precision;
    package_.estimated_cycles = low::estimate_cycles(program);
    package_.loops = program.loops;
  }

  void add_interface(const Interface& interface) {
    package_.host_program = interface.host_program;
    for (const mid::ValueId id : plan_.inputs) package_.inputs.push_back(binding(id));
    package_.outputs = interface.outputs;
    auto next = plan_.outputs.begin();
    for (Package::Output& output : package_.outputs) {
      if (output.host_index < 0) output.binding = binding(*next++);
    }
    for (std::size_t i = 0; i < plan_.ops.size(); ++i) {
      const auto* compute = std::get_if<mid::Compute>(&plan_.ops[i].work);
      if (compute && !compute->names.empty())
        package_.probes.push_back(
            {program_.op_ends[i] - 1, compute->names, binding(*compute->values[0])});
    }
  }

  void add_steps(const exchange::Schedule& schedule) {
    const int tiles = program_.target.tiles;
    const auto row_bytes = exchange::row_bytes(schedule, tiles);
    std::vector<std::uint64_t> rows_offset;
    for (int tile = 0; tile < tiles; ++tile) {
      rows_offset.push_back(add_segment(static_cast<Tile>(tile), kRowsStart, row_bytes[tile]));
      package_.tile_bytes.push_back(kReservedBytes + place::rows_end_for(row_bytes[tile]) -
                                    kRowsStart + placement_.peak_bytes[tile]);
    }
    package_.image.resize(image_bytes_);

    std::vector<Address> used(tiles);
    auto phase = schedule.phases.begin();
    for (const low::Step& step : program_.steps) {
      if (const auto* compute = std::get_if<low::Compute>(&step.work)) {
        package_.steps.push_back({with_addresses(*compute), to_string(step.origin)});
        continue;
      }
      ExchangeStep exchange{std::vector<ExchangeStep::RowSite>(tiles), phase->traffic};
      for (int tile = 0; tile < tiles; ++tile) {
        const Row& row = phase->scheduled.rows[tile];
        if (!row.active()) continue;
        exchange.rows[tile] = {kRowsStart + used[tile],
                               static_cast<std::uint32_t>(row.words.size()), row.patches};
        std::memcpy(&package_.image[rows_offset[tile] + used[tile]], row.words.data(),
                    row.words.size() * kWordBytes);
        used[tile] += exchange::stored_bytes(row);
      }
      package_.steps.push_back({std::move(exchange), to_string(step.origin)});
      ++phase;
    }
  }

  void add_weights() {
    IdVector<BufferId, std::uint64_t> offsets(program_.buffers.size());
    for (const BufferId id : program_.buffers.ids()) {
      const low::Buffer& buffer = program_.buffers[id];
      if (buffer.kind == low::Buffer::Kind::kWeight)
        offsets[id] = add_segment(buffer.tile, placement_.addresses[id], buffer.total_bytes());
    }
    package_.image.resize(image_bytes_);
    for (const mid::ValueId id : plan_.values.ids()) {
      const mid::Value& value = plan_.values[id];
      if (!value.weight) continue;
      parallel_for(std::ssize(value.weight->layers), [&](std::int64_t layer) {
        std::vector<std::byte> cell;
        for (const BufferId shard : program_.shards[id]) {  // In order of cell, then of offset.
          const low::Buffer& buffer = program_.buffers[shard];
          if (buffer.cell_offset == 0) {
            const ShardFormat format = value.layout.format(buffer.cell, value.dtype);
            cell.resize(format.bytes());
            write_shard(value.weight->layers[layer], value.layout.shape(),
                        value.layout.origin(buffer.cell), format, cell);
          }
          std::memcpy(&package_.image[offsets[shard] + layer * buffer.layer_stride()],
                      &cell[buffer.cell_offset], buffer.bytes);
        }
      });
    }
  }

  Package take() && { return std::move(package_); }

 private:
  /// Returns its offset in the image.
  std::uint64_t add_segment(Tile tile, Address address, std::int64_t bytes) {
    if (bytes > 0)
      package_.segments.push_back({tile, address, static_cast<std::uint32_t>(bytes), image_bytes_});
    image_bytes_ += bytes;
    return image_bytes_ - bytes;
  }

  Binding binding(mid::ValueId id) const {
    const mid::Value& value = plan_.values[id];
    Binding result{value.dtype, value.layout.order, value.layout.shape(), {}};
    for (const BufferId shard : program_.shards[id]) {
      const low::Buffer& buffer = program_.buffers[shard];
      result.shards.push_back({buffer.tile, placement_.addresses[shard],
                               value.layout.origin(buffer.cell), value.layout.extent(buffer.cell)});
    }
    return result;
  }

  ComputeStep with_addresses(const low::Compute& compute) const {
    ComputeStep step;
    for (const low::Call& entry : compute.calls) {
      KernelCall& call = step.calls.emplace_back(TileCall{entry.tile, entry.call}).call;
      for (int i = 0; i < kMostOperands; ++i) {
        if (!call.operands[i].in_memory()) continue;
        call.operands[i].address += placement_.addresses[entry.buffers[i]];
        call.operands[i].step =
            static_cast<std::int32_t>(program_.buffers[entry.buffers[i]].layer_stride());
      }
    }
    std::ranges::stable_sort(step.calls, {}, &TileCall::tile);
    return step;
  }

  const mid::Program& plan_;
  const low::Program& program_;
  const place::Placement& placement_;
  Package package_;
  std::uint64_t image_bytes_ = 0;
};

}  // namespace

Package emit(const mid::Program& plan, const low::Program& program,
             const place::Placement& placement, const exchange::Schedule& schedule,
             const Interface& interface) {
  Emitter emitter(plan, program, placement);
  emitter.add_interface(interface);
  emitter.add_steps(schedule);
  emitter.add_weights();
  return std::move(emitter).take();
}

}  // namespace tw::ipu::emit
