#include <algorithm>
#include <cstring>

#include "support/error.h"
#include "targets/ipu21/package/package.h"

namespace tw::ipu {
namespace {

/// `loaded` are the tile's segments.
Row row_at(const ExchangeStep::RowSite& site, int iterations, const Chip& chip,
           std::span<const Chip::Segment> loaded) {
  Row row;
  if (site.words == 0) return row;
  const std::uint64_t bytes = std::uint64_t{site.words} * kWordBytes;
  const auto segment = std::ranges::find_if(loaded, [&](const Chip::Segment& s) {
    return s.address <= site.address && site.address - s.address + bytes <= s.bytes;
  });
  require(segment != loaded.end(), "nothing is loaded at row address {:#x}", site.address);
  row.words.resize(site.words);
  std::memcpy(row.words.data(), &chip.image[segment->offset + site.address - segment->address],
              bytes);
  for (const auto* list : {&site.sharing_patches, &site.patches}) {
    for (const Patch& patch : *list) row.words[patch.offset] = patch.initial;
  }
  row.patches = site.patches;
  for (int i = 1; site.base_step != 0 && i < iterations; ++i) row.m6.push_back(site.moving_base(i));
  if (site.enters_moving) row.outgoing_base = row.m6;
  return row;
}

void add_phases(const Program& program, const Chip& chip, ExchangeExport& result) {
  std::vector<std::vector<Chip::Segment>> loaded(chip.target.tiles);
  for (const Chip::Segment& segment : chip.segments)
    loaded[index_of(segment.tile)].push_back(segment);
  for (const Step& step : program.steps) {
    const auto* exchange = std::get_if<ExchangeStep>(&step.work);
    if (exchange == nullptr) continue;
    Traffic& traffic = result.problem.phases.emplace_back(exchange->traffic);
    traffic.phase = result.rows.size();  // Each program counts from zero.
    PhaseRows& rows = result.rows.emplace_back();
    for (std::size_t tile = 0; tile < loaded.size(); ++tile) {
      rows.push_back(in_context(
          [&] { return fmt::format("tile {}, phase {}", tile, traffic.phase); },
          [&] { return row_at(exchange->rows[tile], traffic.iterations, chip, loaded[tile]); }));
    }
  }
}

}  // namespace

ExchangeExport export_exchanges(const Package& package) {
  ExchangeExport result{{package.target().tiles, {}}, {}};
  for (const Chip& chip : package.chips) add_phases(chip, chip, result);
  for (const Chip& chip : package.chips) {
    if (chip.prompt) add_phases(*chip.prompt, chip, result);
  }
  return result;
}

}  // namespace tw::ipu
