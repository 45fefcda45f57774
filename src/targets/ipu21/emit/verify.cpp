#include <fmt/ostream.h>

#include <algorithm>
#include <map>

#include "support/overloaded.h"
#include "targets/ipu21/emit/emit.h"

namespace tw::ipu::emit {
namespace {

std::string summary(const ComputeStep& step) {
  std::map<std::string, int> counts;
  for (const TileCall& entry : step.calls) ++counts[name_of(entry.call)];
  std::string text = "calls:";
  for (const auto& [name, count] : counts) text += fmt::format(" {} {}", count, name);
  return text;
}

std::string summary(const ExchangeStep& step) {
  std::size_t active = 0;
  std::size_t words = 0;
  std::size_t patches = 0;
  for (const ExchangeStep::RowSite& row : step.rows) {
    active += row.words > 0 ? 1 : 0;
    words += row.words;
    patches += row.patches.size();
  }
  return fmt::format("phase {}: {} rows, {} words, {} patches", step.traffic.phase, active, words,
                     patches);
}

}  // namespace

void verify(const Emitted& emitted) {
  const Chip& chip = emitted.chip;
  try {
    check(chip);
  } catch (const Error& error) {
    throw InternalError(error.what());
  }
  auto segments = chip.segments;
  std::ranges::sort(segments, {},
                    [](const Chip::Segment& s) { return std::pair(s.tile, s.address); });
  const auto clash =
      std::ranges::adjacent_find(segments, [](const Chip::Segment& a, const Chip::Segment& b) {
        return a.tile == b.tile && a.address + a.bytes > b.address;
      });
  if (clash != segments.end())
    invariant(false, "segments overlap at {:#x} on tile {}", clash->address, index_of(clash->tile));
}

void print(std::ostream& out, const Emitted& emitted) {
  const Chip& chip = emitted.chip;
  fmt::print(out, "{} tiles, image of {} bytes\n", chip.target.tiles, chip.image.size());
  for (const Loop& loop : chip.loops)
    fmt::print(out, "repeat steps {} to {}, {} times\n", loop.first, loop.end - 1, loop.count);
  for (std::size_t i = 0; i < chip.steps.size(); ++i) {
    const Step& step = chip.steps[i];
    fmt::print(out, "step {}: {}  # {}\n", i,
               match(step.work, [](const auto& work) { return summary(work); }), step.origin);
  }
  for (const Chip::Segment& s : chip.segments) {
    fmt::print(out, "load tile {} at {:#x}: {} bytes from {}\n", index_of(s.tile), s.address,
               s.bytes, s.offset);
  }
}

}  // namespace tw::ipu::emit
