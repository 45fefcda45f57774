#include "targets/ipu21/package/package.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "support/arithmetic.h"
#include "support/error.h"
#include "support/f143.h"
#include "support/overloaded.h"

namespace tw::ipu {
namespace {

/// Steps that run, times tiles. A profile holds a charge for each.
constexpr std::int64_t kMostTileSteps = 1 << 27;

/// Values rounded, which take the simulator a few milliseconds.
constexpr std::int64_t kSmallInference = 1 << 20;

bool is_device_type(DType dtype) { return dtype == DType::kF32 || dtype == DType::kF16; }

void check_binding(const Binding& binding, const Target& target) {
  require(is_device_type(binding.dtype) && index_of(binding.order) < kOrderCount,
          "a tensor has an unknown format");
  std::int64_t uncovered = element_count(binding.shape);
  require(uncovered * size_of(binding.dtype) <= target.machine.tile_bytes * target.tiles,
          "a tensor is larger than all the tiles' SRAM");
  for (const Binding::Shard& shard : binding.shards) {
    for (const Axis axis : {kMatrix, kRow, kColumn}) {
      require(shard.origin[axis] >= 0 && shard.extent[axis] > 0 &&
                  shard.origin[axis] + shard.extent[axis] <= binding.shape[axis],
              "a shard lies outside its tensor");
    }
    require(static_cast<int>(shard.tile) < target.tiles && shard.address % kWordBytes == 0 &&
                target.machine.in_sram(shard.address, binding.format(shard).bytes()),
            "a shard on tile {} at {:#x} lies outside SRAM", index_of(shard.tile), shard.address);
    uncovered -= element_count(shard.extent);
  }
  require(uncovered == 0, "a tensor's shards do not cover it");
}

void check_step(const ComputeStep& step, const Target& target) {
  const int tiles = target.tiles;
  require(std::ranges::is_sorted(step.calls, {}, &TileCall::tile) &&
              (step.calls.empty() || static_cast<int>(step.calls.back().tile) < tiles),
          "its calls are out of order, or on a tile that is not in use");
  for (const TileCall& entry : step.calls) check_signature(entry.call);
  for (const std::int8_t scale : step.scales) {
    require(scale >= f143::kLowestScale && scale <= f143::kHighestScale, "it has a scale of {}",
            scale);
  }
}

/// Half of a fused kernel is cheaper than any real one, so each must come with its other half.
void check_fusions(const Program& program) {
  const auto calls = [&](std::size_t i) -> std::span<const TileCall> {
    const auto* step =
        i < program.steps.size() ? std::get_if<ComputeStep>(&program.steps[i].work) : nullptr;
    return step ? step->calls : std::span<const TileCall>();
  };
  const auto pair_up = [](const TileCall& a, const TileCall& b) {
    return a.tile == b.tile && !a.call.ends_fusion && b.call.ends_fusion &&
           a.call.fusion == b.call.fusion && a.call.fusion == fusion_of(a.call, b.call);
  };
  for (std::uint32_t i = 0; i < program.steps.size(); ++i) {
    if (calls(i).empty() || calls(i)[0].call.fusion == Fusion::kNone) continue;
    require(std::ranges::equal(calls(i), calls(i + 1), pair_up) &&
                loop_around(program.loops, i).count == loop_around(program.loops, i + 1).count,
            "step {}: half of a fused kernel lacks the other half", i);
    ++i;
  }
}

void check_step(const ExchangeStep& step, const Target& target) {
  const int tiles = target.tiles;
  require(std::ssize(step.rows) == tiles, "it has {} rows for {} tiles", step.rows.size(), tiles);
  for (const ExchangeStep::RowSite& row : step.rows) {
    for (const auto* list : {&row.patches, &row.sharing_patches}) {
      for (const Patch& patch : *list)
        require(patch.offset < row.words, "a patch lies outside its row");
    }
  }
  check(step.traffic, target);
}

void check_program(const Program& program, const Target& target) {
  for (const Binding& input : program.inputs) check_binding(input, target);
  for (std::size_t i = 0; i < program.steps.size(); ++i) {
    in_context(
        [&] { return fmt::format("step {}", i); },
        [&] { match(program.steps[i].work, [&](const auto& step) { check_step(step, target); }); });
  }
  std::int64_t steps_run = 0;
  for (const Loop& loop : with_straight_stretches(program.loops, program.steps.size())) {
    require(
        loop.first <= loop.end && loop.count >= 1 && loop.count <= static_cast<int>(kMostTileBytes),
        "loops overlap, pass the last step or have an invalid count");
    steps_run += std::max<std::int64_t>(1, loop.end - loop.first) * loop.count;
    const std::int64_t most = kMostTileSteps / std::max(target.tiles, kFewestTiles);
    require(steps_run <= most, "the package runs more than the limit of {} steps on {} tiles", most,
            target.tiles);
  }
  check_fusions(program);
}

void check_decoding(const Package::Decoding& decoding, const Target& target) {
  check_binding(decoding.choices, target);
  require(decoding.cache.capacity >= 1 && decoding.chunk_tokens >= 1 &&
              decoding.choices.shape == Index3{1, decoding.cache.sequences, 2},
          "the sizes of the decoder's cache are invalid");
  in_context([] { return "the program for prompts"; },
             [&] { check_program(decoding.prompt, target); });
}

void check_segment(const Package::Segment& segment, const Package& package) {
  require(segment.weight < std::ssize(package.weight_names) && segment.layers >= 1,
          "a segment names no weight, or has no layers");
  require(static_cast<int>(segment.tile) < package.target.tiles &&
              package.target.machine.in_sram(segment.address, segment.bytes) &&
              (segment.address | segment.bytes) % kWordBytes == 0 &&
              segment.offset <= package.image.size() &&
              segment.bytes <= package.image.size() - segment.offset,
          "a segment for tile {} at {:#x} lies outside SRAM or the image", index_of(segment.tile),
          segment.address);
}

}  // namespace

std::vector<Loop> with_straight_stretches(const std::vector<Loop>& loops, std::size_t steps) {
  std::vector<Loop> all;
  std::uint32_t next = 0;
  for (const Loop& loop : loops) {
    all.push_back({next, loop.first});
    all.push_back(loop);
    next = loop.end;
  }
  all.push_back({next, static_cast<std::uint32_t>(steps)});
  return all;
}

Loop loop_around(const std::vector<Loop>& loops, std::uint32_t step) {
  const auto loop = std::ranges::upper_bound(loops, step, {}, &Loop::end);
  return loop != loops.end() && loop->first <= step ? *loop : Loop{step, step + 1};
}

std::int64_t roundings_in(const ComputeStep& step) {
  std::int64_t count = 0;
  for (const auto& [tile, call] : step.calls) {
    const std::int64_t strips =
        streams_panels(call.kernel)
            ? call.window.taps() *
                  ceil_div(call.window.filter_depth(call.inner) * size_of(call.dtype), kPanelBytes)
            : 1;
    count += std::int64_t{call.rows} * call.columns * strips;
  }
  return count;
}

bool is_small_inference(const Package& package) {
  std::int64_t roundings = 0;
  for_each_execution(package.loops, package.steps.size(), [&](std::uint32_t i, int) {
    const auto* step = std::get_if<ComputeStep>(&package.steps[i].work);
    if (step != nullptr && roundings <= kSmallInference) roundings += roundings_in(*step);
  });
  return roundings <= kSmallInference;
}

void check(const Package& package) {
  const int tiles = package.target.tiles;
  require(tiles >= 1 && tiles <= kChipTiles && std::ssize(package.tile_bytes) == tiles &&
              is_device_type(vector_type(package.precision)),
          "the tile count or the precision is invalid");
  for (const Package::Output& output : package.outputs) {
    require(is_model_type(output.type.dtype), "output '{}' has an unknown type", output.name);
    if (output.host_index >= 0) continue;
    check_binding(output.binding, package.target);
    require(output.type.count() == element_count(output.binding.shape),
            "output '{}' has the wrong size", output.name);
  }
  for (const Package::Probe& probe : package.probes) {
    check_binding(probe.binding, package.target);
    require(probe.images == 0 || (probe.images > 0 && probe.binding.shape[kMatrix] == 1 &&
                                  probe.binding.shape[kRow] % probe.images == 0),
            "a tensor does not hold whole images");
  }
  require(std::isfinite(package.multiplies.value_or(0)), "the count of multiplies is invalid");
  check_program(package, package.target);
  if (package.decoding) check_decoding(*package.decoding, package.target);
  if (package.notes) check(*package.notes, package.steps.size(), package.target);
  for (const Package::Segment& segment : package.segments) check_segment(segment, package);
  for (const Package::TinyWeight& weight : package.tiny_weights) {
    require(weight.step < package.steps.size() && weight.iteration >= 0 &&
                weight.iteration < loop_around(package.loops, weight.step).count,
            "a weight that underflows is read by no step");
    for (const Package::Segment& segment : weight.misrounded) check_segment(segment, package);
  }
}

ExchangeExport export_exchanges(const Package& package) {
  std::vector<std::vector<Package::Segment>> loaded(package.target.tiles);
  for (const Package::Segment& segment : package.segments)
    loaded[index_of(segment.tile)].push_back(segment);

  ExchangeExport result{{package.target.tiles, {}}, {}};
  std::vector<const ExchangeStep*> exchanges;
  const auto add_exchanges = [&](const Program& program) {
    for (const Step& step : program.steps) {
      if (const auto* found = std::get_if<ExchangeStep>(&step.work)) exchanges.push_back(found);
    }
  };
  add_exchanges(package);
  if (package.decoding) add_exchanges(package.decoding->prompt);
  for (const ExchangeStep* exchange : exchanges) {
    result.problem.phases.push_back(exchange->traffic);
    result.problem.phases.back().phase = result.rows.size();  // Each program counts from zero.
    PhaseRows& rows = result.rows.emplace_back(package.target.tiles);
    for (std::size_t tile = 0; tile < rows.size(); ++tile) {
      const ExchangeStep::RowSite& site = exchange->rows[tile];
      if (site.words == 0) continue;
      const std::uint64_t bytes = std::uint64_t{site.words} * kWordBytes;
      const auto segment = std::ranges::find_if(loaded[tile], [&](const Package::Segment& s) {
        return s.address <= site.address && site.address - s.address + bytes <= s.bytes;
      });
      require(segment != loaded[tile].end(),
              "tile {}, phase {}: nothing is loaded at row address {:#x}", tile,
              exchange->traffic.phase, site.address);
      rows[tile].words.resize(site.words);
      std::memcpy(rows[tile].words.data(),
                  &package.image[segment->offset + site.address - segment->address], bytes);
      for (const auto* list : {&site.sharing_patches, &site.patches}) {
        for (const Patch& patch : *list) rows[tile].words[patch.offset] = patch.initial;
      }
      rows[tile].patches = site.patches;
      for (int i = 1; site.base_step != 0 && i < exchange->traffic.iterations; ++i)
        rows[tile].m6.push_back(site.moving_base(i));
      if (site.enters_moving) rows[tile].outgoing_base = rows[tile].m6;
    }
  }
  return result;
}

}  // namespace tw::ipu
