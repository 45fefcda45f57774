#include "targets/ipu21/audit/audit.h"

#include <algorithm>
#include <map>

#include "support/arithmetic.h"
#include "support/error.h"
#include "targets/ipu21/sim/line.h"

namespace tw::ipu::audit {
namespace {

using namespace isa;
using RowSite = ExchangeStep::RowSite;

class RowAuditor {
 public:
  RowAuditor(const Chip& chip, const std::vector<Chip::Segment>& weights, const RowSite& site,
             int runs)
      : chip_(chip), weights_(weights), site_(site), runs_(runs) {}

  RowAudit run(Tile tile, std::span<const Word> words) && {
    row_ = {.tile = tile, .uses_base = site_.base_step != 0};
    bool base_moves = site_.enters_moving;
    std::size_t scanned = 0;
    for_each_address(words, [&](std::size_t at, Field, bool is_send) {
      for (; scanned <= at; ++scanned) {
        if ((words[scanned] & ~kRegister.mask()) != kPutOutgoingBase || (scanned == at && !is_send))
          continue;
        base_moves = kRegister.get(words[scanned]) == 6;
        ++row_.base_switches;
      }
      if (is_send) add_send(at, words[at], base_moves ? site_.base_step : 0);
    });
    if (!row_.uses_base) row_.why_no_base = reason_for_no_base();
    return std::move(row_);
  }

 private:
  void add_send(std::size_t at, Word word, std::int32_t base_step) {
    const std::int64_t size = kWide.get(word) != 0 ? 2 * kWordBytes : kWordBytes;
    const auto found = std::ranges::find(site_.patches, at, &Patch::offset);
    const bool patched = found != site_.patches.end();
    const std::int64_t address = size * kSendAddress.get(word);
    const auto moves = static_cast<std::int32_t>(
        base_step + (patched ? size * (found->step >> kSendAddress.shift) : 0));
    const std::string tensor = trace(at, address, moves);

    if (row_.moving_words + row_.stationary_words > 0 && last_moved_ != (moves != 0))
      ++row_.transitions;
    last_moved_ = moves != 0;
    ++(moves != 0 ? row_.moving_words : row_.stationary_words);
    if (moves == 0) lowest_fixed_ = std::min(lowest_fixed_, address);
    if (moves != 0) ++words_by_step_[moves];
    if (kSend.matches(word)) {
      ++row_.messages;
      row_.moving_messages += moves != 0 ? 1 : 0;
      row_.patched_messages += patched ? 1 : 0;
    }
    if (patched) row_.patches.push_back({*found, moves, tensor});
  }

  /// The weight that a send reads if it moves, which must step through that weight's layers.
  std::string trace(std::size_t at, std::int64_t address, std::int32_t moves) const {
    const auto weight = std::ranges::find_if(weights_, [&](const Chip::Segment& s) {
      return s.address <= address && address < s.address + s.bytes;
    });
    const bool layered = weight != weights_.end() && weight->layers > 1;
    if (moves == 0 && !layered) return {};
    require(layered, "word {} moves by {} bytes from {:#x}, where no layer's weight lies", at,
            moves, address);
    const std::int64_t stride = round_up(ceil_div(weight->bytes, weight->layers), kPanelBytes);
    const std::string& name = chip_.weight_names[weight->weight];
    require(
        weight->layers == runs_ && moves == stride && address < weight->address + stride,
        "word {} moves by {} bytes from {:#x}, but the {} layers of '{}' lie {} apart from {:#x}",
        at, moves, address, weight->layers, name, stride, weight->address);
    return name;
  }

  std::string_view reason_for_no_base() const {
    if (words_by_step_.empty()) return "nothing moves";
    const auto [step, words] = *std::ranges::max_element(
        words_by_step_, {}, [](const auto& entry) { return entry.second; });
    if (lowest_fixed_ < std::int64_t{step} * (runs_ - 1))
      return "a fixed address lies below the base";
    if (row_.stationary_words >= words) return "no fewer fixed words would need patches";
    return words_by_step_.size() > 1 ? "its weights move by different steps"
                                     : "patching was forced";
  }

  const Chip& chip_;
  const std::vector<Chip::Segment>& weights_;
  const RowSite& site_;
  int runs_;
  RowAudit row_{};
  bool last_moved_ = false;
  std::int64_t lowest_fixed_ = kAddressLimit;
  std::map<std::int32_t, int> words_by_step_;
};

void add_totals(const RowSite& site, PhaseAudit& phase) {
  phase.repeat_patch_words += std::ssize(site.patches);
  phase.longest_repeat_list = std::max(phase.longest_repeat_list, std::ssize(site.patches));
  phase.sharing_patch_words += std::ssize(site.sharing_patches);
  phase.longest_sharing_list =
      std::max(phase.longest_sharing_list, std::ssize(site.sharing_patches));
  phase.tiles_patching += site.patches.empty() && site.sharing_patches.empty() ? 0 : 1;
  phase.tiles_with_base += site.base_step != 0 ? 1 : 0;
}

/// `rows` has those of all phases, of which `phases` has the earlier chips'.
void add_phases(const Chip& chip, const Timing& timing, const std::vector<PhaseRows>& rows,
                std::vector<PhaseAudit>& phases) {
  std::vector<std::vector<Chip::Segment>> weights(chip.target.tiles);
  for (const Chip::Segment& segment : chip.segments) {
    if (segment.weight >= 0) weights[index_of(segment.tile)].push_back(segment);
  }
  std::vector<int> phase_of(chip.steps.size(), -1);
  for (std::uint32_t step = 0; step < chip.steps.size(); ++step) {
    const auto* exchange = std::get_if<ExchangeStep>(&chip.steps[step].work);
    if (!exchange) continue;
    const int number = phase_of[step] = static_cast<int>(phases.size());
    PhaseAudit& phase = phases.emplace_back(
        PhaseAudit{chip.steps[step].origin, loop_around(chip.loops, step).count});
    phase.barrier = chip.target.machine.barrier_cycles;
    for (std::size_t tile = 0; tile < weights.size(); ++tile) {
      add_totals(exchange->rows[tile], phase);
      RowAudit row =
          in_context([&] { return fmt::format("tile {}, phase {}", tile, number); },
                     [&] {
                       return RowAuditor(chip, weights[tile], exchange->rows[tile], phase.runs)
                           .run(static_cast<Tile>(tile), rows[number][tile].words);
                     });
      phase.base_switches += row.base_switches;
      phase.sends.add(row);
      if (row.moving_words > 0) phase.rows.push_back(std::move(row));
    }
  }
  auto run = timing.phases.begin();
  for_each_execution(chip.loops, chip.steps.size(), [&](std::uint32_t step, int) {
    if (phase_of[step] < 0) return;
    phases[phase_of[step]].horizon = run->horizon;
    phases[phase_of[step]].patch_delays.push_back(run++->patch_delay);
  });
}

}  // namespace

void SendTotals::add(const RowAudit& row) {
  if (row.messages == 0) return;
  moving_words += row.moving_words;
  fixed_words += row.stationary_words;
  moving_messages += row.moving_messages;
  fixed_messages += row.messages - row.moving_messages;
  ++rows_by_transitions[row.transitions];
}

Audit audit(const Package& package) { return audit(package, sim::Line(package).time()); }

Audit audit(const Package& package, const PipelineTiming& timing) {
  const std::vector<PhaseRows> rows = export_exchanges(package).rows;
  Audit result{timing.total, package.target().machine, package.chips.size(), {}};
  for (std::size_t chip = 0; chip < result.chips; ++chip) {
    const std::size_t first = result.phases.size();
    add_phases(package.chips[chip], timing.chips[chip], rows, result.phases);
    for (PhaseAudit& phase : std::span(result.phases).subspan(first)) phase.chip = chip;
  }
  return result;
}

}  // namespace tw::ipu::audit
