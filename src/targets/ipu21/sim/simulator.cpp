#include "targets/ipu21/sim/simulator.h"

#include <algorithm>
#include <utility>

#include "support/overloaded.h"
#include "support/parallel.h"
#include "support/strided.h"
#include "targets/ipu21/sim/run_kernel.h"
#include "targets/ipu21/sim/tile_memory.h"

namespace tw::ipu::sim {

namespace {

Tensor in_model_order(const Chip::Probe& probe, const Tensor& stored) {
  if (probe.images == 0) return stored;
  const auto [one, rows, channels] = probe.binding.shape;
  return read_strided(stored, transposed({probe.images, rows / probe.images, channels}, {0, 2, 1}));
}

}  // namespace

Simulator::Simulator(const Chip& chip)
    : chip_(chip),
      machine_(chip.target.machine),
      sram_(chip.target),
      fabric_(chip.target),
      row_elements_(chip.target.tiles) {
  find_rows(chip);
  if (chip.prompt) find_rows(*chip.prompt);
  load(chip.segments);
}

void Simulator::load(std::span<const Chip::Segment> segments) {
  for (const Chip::Segment& s : segments) {
    in_context([&] { return fmt::format("tile {}, while loading", index_of(s.tile)); },
               [&] { check_tensor_range(s.address, s.bytes, machine_, 0); });
    std::memcpy(sram_.at(s.tile, s.address), &chip_.image[s.offset], s.bytes);
  }
}

void Simulator::round_weights_as_watched() {
  if (std::exchange(has_misrounded_weights_, false)) load(chip_.segments);
  for (const Chip::TinyWeight& weight : chip_.tiny_weights) {
    watch_.note(weight);
    if (!watch_.misrounds_at(weight.step)) continue;
    has_misrounded_weights_ = true;
    load(weight.misrounded);
  }
}

void Simulator::find_rows(const Program& program) {
  for (const Step& step : program.steps) {
    const auto* exchange = std::get_if<ExchangeStep>(&step.work);
    for (std::size_t tile = 0; exchange && tile < exchange->rows.size(); ++tile) {
      const ExchangeStep::RowSite& row = exchange->rows[tile];
      if (row.words == 0) continue;
      const std::int64_t fetched = std::int64_t{row.words} * kWordBytes + kFetchAhead;
      require(
          row.address % kRowAlignment == 0 && row.address >= kRowsStart &&
              row.address + fetched <= kInterleavedStart,
          "tile {}, phase {}: misplaced row: {:#x} is misaligned or not in free executable memory",
          tile, exchange->traffic.phase, row.address);
      row_elements_[tile] |= elements_of(row.address, fetched);
    }
  }
}

void Simulator::write(const Binding& binding, const Tensor& converted) {
  require(converted.count() == element_count(binding.shape),
          "an input of {} does not suit the package", to_string(converted.type()));
  for (const Binding::Shard& shard : binding.shards) {
    const ShardFormat format = binding.format(shard);
    in_context([&] { return fmt::format("tile {}, before phase 0", index_of(shard.tile)); },
               [&] {
                 check_tensor_range(shard.address, format.bytes(), machine_,
                                    row_elements_[index_of(shard.tile)]);
               });
    write_shard(converted, binding.shape, shard.origin, format,
                std::span(sram_.at(shard.tile, shard.address), format.bytes()));
    sram_.mark_written(shard.tile, shard.address, format.bytes());
  }
}

Tensor Simulator::read(const Binding& binding) const {
  Tensor dense({binding.dtype, {binding.shape.begin(), binding.shape.end()}});
  for (const Binding::Shard& shard : binding.shards) {
    const ShardFormat format = binding.format(shard);
    const bool by_rows = format.order == Order::kRows;  // Their padding may be unwritten.
    const std::int64_t bytes =
        by_rows ? shard.extent[kColumn] * format.element_bytes() : format.bytes();
    for (std::int64_t at = 0; at < format.bytes(); at += by_rows ? format.pitch() : bytes) {
      const auto unwritten = sram_.first_unwritten(shard.tile, shard.address + at, bytes);
      require(
          !unwritten,
          "tile {}, after the last phase: the host reads address {:#x}, which nothing has written",
          index_of(shard.tile), unwritten.value_or(0));
    }
    read_shard(std::span(sram_.at(shard.tile, shard.address), format.bytes()), format, shard.origin,
               binding.shape, dense);
  }
  return dense;
}

Timing Simulator::run(std::span<const Tensor> inputs, const Hooks& hooks, const Meter& meter,
                      RangeWatch watch) {
  start(chip_, inputs, std::move(watch));
  return execute(chip_, Depth::kData, hooks, meter);
}

Timing Simulator::run_prompt(std::span<const Tensor> inputs, const Hooks& hooks) {
  const Program& prompt = chip_.prompt.value();
  start(prompt, inputs, RangeWatch());
  return execute(prompt, Depth::kData, hooks, {});
}

void Simulator::start(const Program& program, std::span<const Tensor> inputs, RangeWatch watch) {
  require(inputs.size() == program.inputs.size(), "the package takes {} inputs, not {}",
          program.inputs.size(), inputs.size());
  // What an earlier inference left behind does not count as written. The bytes stay, though, so a
  // program that damages its own weights or rows goes wrong here as it would on a chip.
  parallel_for(chip_.target.tiles,
               [&](std::int64_t tile) { sram_.forget_writes(static_cast<Tile>(tile)); });
  for (const Chip::Segment& s : chip_.segments) sram_.mark_written(s.tile, s.address, s.bytes);
  watch_ = std::move(watch);
  round_weights_as_watched();
  for (std::int64_t i = 0; i < std::ssize(inputs); ++i) {
    const Binding& binding = program.inputs[i];
    write(binding, watch_.convert_input(i - std::ssize(inputs), inputs[i], binding.dtype));
  }
}

Timing Simulator::execute(const Program& program, Depth depth, const Hooks& hooks,
                          const Meter& meter) {
  last_charges_.assign(program.steps.size(), {});
  double total = 0;
  for_each_execution(program.loops, program.steps.size(), [&](std::uint32_t, int) { ++total; });
  double done = 0;
  Timeline timeline(chip_.target);
  for_each_execution(program.loops, program.steps.size(), [&](std::uint32_t i, int iteration) {
    const Position at{program, i, iteration};
    charges_.assign(chip_.target.tiles, {});
    match(
        program.steps[i].work,
        [&](const ComputeStep& step) { compute(step, at, depth == Depth::kData, timeline); },
        [&](const ExchangeStep& step) { exchange(step, at, depth, timeline); });
    if (meter) meter(i, iteration, charges_);
    if (hooks.progress) hooks.progress(++done / total);
    if (!hooks.probe) return;
    for (const Chip::Probe& probe : chip_.probes) {
      if (probe.step == i && iteration < std::ssize(probe.names))
        hooks.probe(probe.names[iteration], in_model_order(probe, read(probe.binding)));
    }
  });
  return std::move(timeline).finish();
}

std::string Simulator::describe(Position at) {
  const auto is_exchange = [](const Step& step) {
    return std::holds_alternative<ExchangeStep>(step.work);
  };
  const Step& step = at.program.steps[at.step];
  return fmt::format(
      "{}phase {}{}, {}", is_exchange(step) ? "" : "before ",
      std::count_if(at.program.steps.begin(), at.program.steps.begin() + at.step, is_exchange),
      loop_around(at.program.loops, at.step).count > 1 ? fmt::format(", iteration {}", at.iteration)
                                                       : "",
      step.origin);
}

template <class Work>
void Simulator::for_each_call(const ComputeStep& step, Position at, Work work) const {
  parallel_for(chip_.target.tiles, [&](std::int64_t i) {
    const auto tile = static_cast<Tile>(i);
    for (auto entry = std::ranges::lower_bound(step.calls, tile, {}, &TileCall::tile);
         entry != step.calls.end() && entry->tile == tile; ++entry) {
      in_context(
          [&] {
            return fmt::format("tile {}, {}: kernel {}", i, describe(at), name_of(entry->call));
          },
          [&] { work(tile, in_iteration(entry->call, at.iteration)); });
    }
  });
}

void Simulator::compute(const ComputeStep& step, Position at, bool with_data, Timeline& timeline) {
  for_each_call(step, at, [&](Tile tile, const KernelCall& call) {
    check_placement(call, machine_, row_elements_[index_of(tile)]);
    const Price cost = price(call, machine_);
    timeline.compute(tile, cost);
    charges_[index_of(tile)].work += cost.cycles;
    if (cost.basis != Basis::kMeasured) charges_[index_of(tile)].assumed += cost.cycles;
  });
  if (!with_data) return;
  watch_.run_step(step, at.step, at.iteration, [&](int scale, Numerics& all) {
    std::vector<Numerics> of_tiles(chip_.target.tiles, all);
    for_each_call(step, at, [&](Tile tile, const KernelCall& call) {
      run_kernel(call, scale, tile, sram_, of_tiles[index_of(tile)]);
    });
    for (const Numerics& each : of_tiles) {
      all.saturation.happened |= each.saturation.happened;
      all.saturation.underflows += each.saturation.underflows;
      all.largest_cast = std::max(all.largest_cast, each.largest_cast);
    }
  });
}

void Simulator::exchange(const ExchangeStep& step, Position at, Depth depth, Timeline& timeline) {
  std::vector<Charge>& last = last_charges_[at.step];
  if (depth == Depth::kSomeRows && at.iteration > 0 &&
      at.iteration + 1 < loop_around(at.program.loops, at.step).count) {
    for (std::size_t tile = 0; tile < last.size(); ++tile)
      timeline.patch(static_cast<Tile>(tile), last[tile].work);
    timeline.exchange([&](Tile tile) { return last[index_of(tile)].row; });
    return;
  }
  const auto patched_row = [&](Tile tile) -> RowEntry {
    const ExchangeStep::RowSite& row = step.rows[index_of(tile)];
    if (row.words == 0) return {};
    const std::span words(reinterpret_cast<isa::Word*>(sram_.at(tile, row.address)), row.words);
    apply_patches(row.sharing_patches, 0, words);
    apply_patches(row.patches, at.iteration, words);
    Cycles& patching = charges_[index_of(tile)].work;
    patching = patch_cycles(row.patcher, std::ssize(row.patches) + std::ssize(row.sharing_patches));
    timeline.patch(tile, patching);
    return {words, row.patches, 0, row.entry_base(at.iteration), row.moving_base(at.iteration)};
  };
  fabric_.execute(describe(at), patched_row, [&](Tile tile) {
    const ElementSet rows = row_elements_[index_of(tile)];
    for (const Stream& s : fabric_.effects(tile).streams)
      check_tensor_range(s.address, s.bytes(), machine_, rows);
    for (const Write& w : fabric_.writes(tile)) check_tensor_range(w.to, w.bytes(), machine_, rows);
  });
  timeline.exchange([&](Tile tile) {
    return charges_[index_of(tile)].row = machine_.on_fabric(fabric_.effects(tile).end);
  });
  if (depth == Depth::kSomeRows) last = charges_;
  if (depth == Depth::kData) fabric_.deliver(sram_);
}

}  // namespace tw::ipu::sim
