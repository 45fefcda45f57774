#include "targets/ipu21/emit/emit.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>

#include "targets/ipu21/emit/weights.h"

namespace tw::ipu::emit {
namespace {

using low::BufferId;

class Emitter {
 public:
  Emitter(const mid::Program& plan, const low::Program& program, const place::Placement& placement,
          const exchange::Schedule& schedule)
      : plan_(plan), program_(program), placement_(placement), schedule_(schedule) {
    chip_.target = plan.target;

    const std::vector<std::uint32_t> starts = package_steps(program, schedule);
    for (const Loop& loop : program.loops)
      chip_.loops.push_back({starts[loop.first], starts[loop.end], loop.count});
    for (const std::uint32_t end : program.op_ends) op_ends_.push_back(starts[end]);
  }

  void add_interface() {
    chip_.inputs = bindings(plan_.inputs);
    chip_.sent = bindings(plan_.links.sent);
    for (std::size_t i = 0; i < plan_.main_ops(); ++i) {
      const auto* compute = std::get_if<mid::Compute>(&plan_.ops[i].work);
      if (compute && !compute->names.empty())
        chip_.probes.push_back(
            {op_ends_[i] - 1, compute->names, binding(*compute->values[0]), compute->images});
    }
  }

  void add_steps() {
    std::uint64_t image_bytes = 0;
    for (std::size_t tile = 0; tile < schedule_.stores.size(); ++tile) {
      const std::int64_t bytes = schedule_.stores[tile].bytes;
      rows_offsets_.push_back(image_bytes);
      if (bytes > 0)
        chip_.segments.push_back(
            {static_cast<Tile>(tile), kRowsStart, static_cast<std::uint32_t>(bytes), image_bytes});
      image_bytes += bytes;
      chip_.tile_bytes.push_back(kReservedBytes +
                                 place::rows_end_for(bytes + program_.extra_code_bytes[tile]) -
                                 kRowsStart + placement_.peak_bytes[tile]);
    }
    chip_.image.resize(image_bytes);
    std::size_t phase = 0;
    for (std::size_t i = 0; i < program_.steps.size(); ++i) {
      const low::Step& step = program_.steps[i];
      if (const auto* compute = std::get_if<low::Compute>(&step.work))
        chip_.steps.push_back({place_calls(*compute), to_string(step.origin)});
      for (; phase < schedule_.steps.size() && schedule_.steps[phase] == i; ++phase)
        chip_.steps.push_back({place_rows(phase), to_string(step.origin)});
    }
  }

  void add_weights() { write_weights(plan_, program_, placement_, op_ends_, chip_); }

  /// Moves what belongs to a decoder's second program out of the package's own.
  void split_off(const mid::Program::Prompt& prompt) {
    const std::uint32_t first = chip_.loops[prompt.loop].first;
    const auto take_from = [](auto& list, std::size_t start) {
      std::vector tail(std::make_move_iterator(list.begin() + start),
                       std::make_move_iterator(list.end()));
      list.erase(list.begin() + start, list.end());
      return tail;
    };
    Program program{take_from(chip_.inputs, prompt.first_input), take_from(chip_.steps, first),
                    take_from(chip_.loops, prompt.loop + 1)};
    chip_.loops.pop_back();
    for (Loop& loop : program.loops) loop = {loop.first - first, loop.end - first, loop.count};
    std::erase_if(chip_.tiny_weights,
                  [&](const Chip::TinyWeight& weight) { return weight.step >= first; });
    program.sent = bindings(prompt.links.sent);
    chip_.prompt = std::move(program);
  }

  Emitted take() && { return {std::move(chip_), bindings(plan_.outputs)}; }

 private:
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
      std::memcpy(&chip_.image[rows_offsets_[tile] + use.offset], row.words.data(),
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

  std::vector<Binding> bindings(const std::vector<mid::ValueId>& values) const {
    std::vector<Binding> all(values.size());
    std::ranges::transform(values, all.begin(), std::bind_front(&Emitter::binding, this));
    return all;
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
  Chip chip_;
  std::vector<std::uint32_t> op_ends_;       // In the package's steps.
  std::vector<std::uint64_t> rows_offsets_;  // In the image, for each tile.
};

}  // namespace

std::vector<std::uint32_t> package_steps(const low::Program& program,
                                         const exchange::Schedule& schedule) {
  std::vector<std::uint32_t> starts(program.steps.size() + 1, 1);
  for (std::size_t i = 1; i < schedule.steps.size(); ++i) {
    if (schedule.steps[i] == schedule.steps[i - 1]) ++starts[schedule.steps[i]];
  }
  std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), 0U);
  return starts;
}

Emitted emit(const mid::Program& plan, const low::Program& program,
             const place::Placement& placement, const exchange::Schedule& schedule) {
  Emitter emitter(plan, program, placement, schedule);
  emitter.add_interface();
  emitter.add_steps();
  emitter.add_weights();
  if (plan.prompt) emitter.split_off(*plan.prompt);
  return std::move(emitter).take();
}

}  // namespace tw::ipu::emit
