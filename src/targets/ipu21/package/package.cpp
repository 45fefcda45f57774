#include "targets/ipu21/package/package.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "support/arithmetic.h"
#include "support/error.h"
#include "support/f143.h"
#include "support/overloaded.h"
#include "targets/ipu21/target/pipeline.h"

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
  for (const Binding& sent : program.sent) check_binding(sent, target);
  require(program.from_host.size() <= program.inputs.size() &&
              std::ranges::all_of(program.from_host, [](std::int32_t index) { return index >= 0; }),
          "the list of inputs that the host writes is invalid");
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
}

/// A link only copies, so it changes no type.
void check_link(std::span<const Binding> sent, const Program& receiver) {
  const auto is_same = [](const Binding& a, const Binding& b) {
    return a.dtype == b.dtype && element_count(a.shape) == element_count(b.shape);
  };
  require(std::ranges::equal(sent, std::span(receiver.inputs).first(receiver.received()), is_same),
          "a chip does not receive what the one before it sends");
}

void check_links(const Package& package) {
  std::span<const Binding> sent;
  std::span<const Binding> sent_of_prompt;
  for (const Chip& chip : package.chips) {
    check_link(std::exchange(sent, chip.sent), chip);
    require(chip.prompt.has_value() == package.decoding.has_value(),
            "only a decoder has programs for prompts, and on every chip");
    if (chip.prompt) check_link(std::exchange(sent_of_prompt, chip.prompt->sent), *chip.prompt);
  }
  require(sent.empty() && sent_of_prompt.empty(), "the last chip sends to no other");
}

void check_segment(const Chip::Segment& segment, const Chip& chip) {
  require(segment.weight < std::ssize(chip.weight_names) && segment.layers >= 1,
          "a segment names no weight, or has no layers");
  require(static_cast<int>(segment.tile) < chip.target.tiles &&
              chip.target.machine.in_sram(segment.address, segment.bytes) &&
              (segment.address | segment.bytes) % kWordBytes == 0 &&
              segment.offset <= chip.image.size() &&
              segment.bytes <= chip.image.size() - segment.offset,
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

bool is_small_inference(const Program& program) {
  std::int64_t roundings = 0;
  for_each_execution(program.loops, program.steps.size(), [&](std::uint32_t i, int) {
    const auto* step = std::get_if<ComputeStep>(&program.steps[i].work);
    if (step != nullptr && roundings <= kSmallInference) roundings += roundings_in(*step);
  });
  return roundings <= kSmallInference;
}

std::int64_t bytes_of(std::span<const Binding> bindings) {
  std::int64_t bytes = 0;
  for (const Binding& binding : bindings) {
    for (const Binding::Shard& shard : binding.shards) bytes += binding.format(shard).bytes();
  }
  return bytes;
}

Cycles estimated_cycles(const Package& package) {
  Cycles total = 0;
  for (const Chip& chip : package.chips) {
    total += chip.estimated_cycles;
    if (&chip != &package.chips.back())
      total += link_cycles(chip.target.machine, std::ssize(package.chips), bytes_of(chip.sent));
  }
  return total;
}

void check(const Chip& chip) {
  const int tiles = chip.target.tiles;
  require(tiles >= 1 && tiles <= kChipTiles && std::ssize(chip.tile_bytes) == tiles,
          "the tile count is invalid");
  for (const Chip::Probe& probe : chip.probes) {
    check_binding(probe.binding, chip.target);
    require(probe.images == 0 || (probe.images > 0 && probe.binding.shape[kMatrix] == 1 &&
                                  probe.binding.shape[kRow] % probe.images == 0),
            "a tensor does not hold whole images");
  }
  check_program(chip, chip.target);
  if (chip.prompt) {
    in_context([] { return "the program for prompts"; },
               [&] { check_program(*chip.prompt, chip.target); });
  }
  if (chip.notes) check(*chip.notes, chip.steps.size(), chip.target);
  for (const Chip::Segment& segment : chip.segments) check_segment(segment, chip);
  for (const Chip::TinyWeight& weight : chip.tiny_weights) {
    require(weight.step < chip.steps.size() && weight.iteration >= 0 &&
                weight.iteration < loop_around(chip.loops, weight.step).count,
            "a weight that underflows is read by no step");
    for (const Chip::Segment& segment : weight.misrounded) check_segment(segment, chip);
  }
}

void check(const Package& package) {
  require(!package.chips.empty() && is_device_type(vector_type(package.precision)),
          "the package has no chip, or its precision is invalid");
  for (const Chip& chip : package.chips) check(chip);
  check_links(package);
  for (const Package::Output& output : package.outputs) {
    require(is_model_type(output.type.dtype), "output '{}' has an unknown type", output.name);
    if (output.host_index >= 0) continue;
    require(output.chip >= 0 && output.chip < std::ssize(package.chips),
            "output '{}' is on no chip", output.name);
    check_binding(output.binding, package.target());
    require(output.type.count() == element_count(output.binding.shape),
            "output '{}' has the wrong size", output.name);
  }
  require(std::isfinite(package.multiplies.value_or(0)), "the count of multiplies is invalid");
  if (package.decoding) check_decoding(*package.decoding, package.target());
}

}  // namespace tw::ipu
