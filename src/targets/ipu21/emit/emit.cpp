#include "targets/ipu21/emit/emit.h"

#include <algorithm>
#include <cstring>

#include "support/pages.h"
#include "support/parallel.h"
#include "targets/ipu21/kernels/panels.h"

namespace tw::ipu::emit {
namespace {

using low::BufferId;

Tensor stored_form(const mid::Value& value, std::int64_t layer) {
  const mid::Constant& constant = value.weight.value().data;
  Tensor data = constant.layers[layer];
  for (const Strided& map : constant.maps) data = read_strided(data, map);
  if (value.dtype != DType::kF8) return to_device_type(data, value.dtype);
  Tensor codes({DType::kF8, data.shape()});
  kernels::encode_f143(data.cast(DType::kF32).span<float>(), constant.scales[layer],
                       codes.mutable_span<std::uint8_t>().data());
  return codes;
}

class Emitter {
 public:
  Emitter(const mid::Program& plan, const low::Program& program, const place::Placement& placement,
          const exchange::Schedule& schedule)
      : plan_(plan), program_(program), placement_(placement), schedule_(schedule) {
    package_.target = plan.target;
    package_.precision = plan.precision;

    for (const Loop& loop : program.loops)
      package_.loops.push_back({position_of(loop.first), position_of(loop.end), loop.count});
  }

  void add_interface(const Interface& interface) {
    package_.host_program = interface.host_program;
    package_.float64_model = interface.float64_model;
    package_.defaulted_inputs = interface.defaulted_inputs;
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
            {position_of(program_.op_ends[i]) - 1, compute->names, binding(*compute->values[0])});
    }
  }

  void add_steps() {
    for (std::size_t tile = 0; tile < schedule_.stores.size(); ++tile) {
      const std::int64_t bytes = schedule_.stores[tile].bytes;
      rows_offsets_.push_back(
          add_segment({static_cast<Tile>(tile), kRowsStart, static_cast<std::uint32_t>(bytes), 0}));
      package_.tile_bytes.push_back(kReservedBytes + place::rows_end_for(bytes) - kRowsStart +
                                    placement_.peak_bytes[tile]);
    }
    package_.image.resize(image_bytes_);
    std::size_t phase = 0;
    for (std::size_t i = 0; i < program_.steps.size(); ++i) {
      const low::Step& step = program_.steps[i];
      if (const auto* compute = std::get_if<low::Compute>(&step.work))
        package_.steps.push_back({place_calls(*compute), to_string(step.origin)});
      for (; phase < schedule_.steps.size() && schedule_.steps[phase] == i; ++phase)
        package_.steps.push_back({place_rows(phase), to_string(step.origin)});
    }
  }

  void add_weights() {
    IdVector<BufferId, std::uint64_t> offsets(program_.buffers.size());
    for (const BufferId id : program_.buffers.ids()) {
      const low::Buffer& buffer = program_.buffers[id];
      if (buffer.kind != low::Buffer::Kind::kWeight) continue;
      if (id == program_.shards[buffer.value][0])
        package_.weight_names.push_back(plan_.values[buffer.value].name);
      offsets[id] = add_segment(
          {buffer.tile, placement_.addresses[id], static_cast<std::uint32_t>(buffer.total_bytes()),
           0, static_cast<std::int32_t>(package_.weight_names.size() - 1), buffer.layers});
    }
    reserve_pages(package_.image, image_bytes_);
    package_.image.resize(image_bytes_);
    for (const mid::ValueId id : plan_.values.ids()) {
      const auto& weight = plan_.values[id].weight;
      if (weight)
        parallel_for(std::ssize(weight->data.layers),
                     [&](std::int64_t layer) { write_layer(id, layer, offsets); });
    }
  }

  Package take() && { return std::move(package_); }

 private:
  void write_layer(mid::ValueId id, std::int64_t layer,
                   const IdVector<BufferId, std::uint64_t>& offsets) {
    const mid::Value& value = plan_.values[id];
    const std::vector<BufferId>& shards = program_.shards[id];
    const Tensor data = stored_form(value, layer);
    std::vector<std::byte> cell;
    for (std::size_t i = 0; i < shards.size(); ++i) {  // In order of cell, then of offset.
      const low::Buffer& buffer = program_.buffers[shards[i]];
      const mid::Weight::Home home =
          value.weight->homes.empty()
              ? mid::Weight::Home{buffer.cell, 0, buffer.bytes, buffer.tile, 0}
              : value.weight->homes[i];
      if (home.offset == 0) {
        const ShardFormat format = value.layout.format(home.cell, value.dtype);
        cell.resize(format.bytes());
        write_shard(data, value.layout.shape(), value.layout.origin(home.cell), format, cell);
      }
      std::memcpy(
          &package_.image[offsets[shards[i]] + layer * buffer.layer_stride() + home.share_offset],
          &cell[home.offset], home.bytes);
    }
  }

  /// Gives the segment its offset in the image, and returns that.
  std::uint64_t add_segment(Package::Segment segment) {
    segment.offset = image_bytes_;
    if (segment.bytes > 0) package_.segments.push_back(segment);
    image_bytes_ += segment.bytes;
    return segment.offset;
  }

  /// Where a step of the low program starts, once the phases before it have been split.
  std::uint32_t position_of(std::uint32_t step) const {
    std::uint32_t position = step;
    for (std::size_t i = 1; i < schedule_.steps.size() && schedule_.steps[i] < step; ++i) {
      if (schedule_.steps[i] == schedule_.steps[i - 1]) ++position;
    }
    return position;
  }

  ExchangeStep place_rows(std::size_t number) {
    const exchange::ScheduledPhase& phase = schedule_.phases[number];
    ExchangeStep step{std::vector<ExchangeStep::RowSite>(phase.rows.size()), phase.traffic};
    for (std::size_t tile = 0; tile < phase.rows.size(); ++tile) {
      const Row& row = phase.rows[tile];
      if (!row.active()) continue;
      const exchange::RowStore::Use& use = schedule_.stores[tile].uses[number];
      step.rows[tile] = {static_cast<Address>(kRowsStart + use.offset),
                         static_cast<std::uint32_t>(row.words.size()),
                         row.patches,
                         use.sharing_patches,
                         row.patcher,
                         static_cast<std::int32_t>(row.m6.size() > 1 ? row.m6[1] : 0),
                         row.outgoing_base.size() > 1};
      std::memcpy(&package_.image[rows_offsets_[tile] + use.offset], row.words.data(),
                  row.words.size() * kWordBytes);
    }
    return step;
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

  ComputeStep place_calls(const low::Compute& compute) const {
    ComputeStep step{{}, compute.scales};
    for (const low::Call& entry : compute.calls)
      step.calls.push_back({entry.tile, with_addresses(entry, program_, placement_)});
    std::ranges::stable_sort(step.calls, {}, &TileCall::tile);
    return step;
  }

  const mid::Program& plan_;
  const low::Program& program_;
  const place::Placement& placement_;
  const exchange::Schedule& schedule_;
  Package package_;
  std::vector<std::uint64_t> rows_offsets_;  // In the image, for each tile.
  std::uint64_t image_bytes_ = 0;
};

}  // namespace

Package emit(const mid::Program& plan, const low::Program& program,
             const place::Placement& placement, const exchange::Schedule& schedule,
             const Interface& interface) {
  Emitter emitter(plan, program, placement, schedule);
  emitter.add_interface(interface);
  emitter.add_steps();
  emitter.add_weights();
  return std::move(emitter).take();
}

}  // namespace tw::ipu::emit
