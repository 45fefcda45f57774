#include "targets/ipu21/audit/audit.h"

#include <algorithm>
#include <map>

#include "support/arithmetic.h"
#include "support/error.h"
#include "targets/ipu21/sim/simulator.h"

namespace tw::ipu::audit {
namespace {

using namespace isa;
using RowSite = ExchangeStep::RowSite;

class RowAuditor {
 public:
  RowAuditor(const Package& package, const std::vector<Package::Segment>& weights,
             const RowSite& site, int runs)
      : package_(package), weights_(weights), site_(site), runs_(runs) {}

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
      row_.patched_messages += patched ? 1 : 0;
    }
    if (patched) row_.patches.push_back({*found, moves, tensor});
  }

  /// The weight that a send reads if it moves, which must step through that weight's layers.
  std::string trace(std::size_t at, std::int64_t address, std::int32_t moves) const {
    const auto weight = std::ranges::find_if(weights_, [&](const Package::Segment& s) {
      return s.address <= address && address < s.address + s.bytes;
    });
    const bool layered = weight != weights_.end() && weight->layers > 1;
    if (moves == 0 && !layered) return {};
    require(layered, "word {} moves by {} bytes from {:#x}, where no layer's weight lies", at,
            moves, address);
    const std::int64_t stride = round_up(ceil_div(weight->bytes, weight->layers), kPanelBytes);
    const std::string& name = package_.weight_names[weight->weight];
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

  const Package& package_;
  const std::vector<Package::Segment>& weights_;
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

}  // namespace

Audit audit(const Package& package) { return audit(package, sim::Simulator(package).time()); }

Audit audit(const Package& package, const Timing& timing) {
  const std::vector<PhaseRows> rows = export_exchanges(package).rows;
  std::vector<std::vector<Package::Segment>> weights(package.target.tiles);
  for (const Package::Segment& segment : package.segments) {
    if (segment.weight >= 0) weights[index_of(segment.tile)].push_back(segment);
  }

  Audit result{timing.total, package.target.machine, {}};
  std::vector<int> phase_of(package.steps.size(), -1);
  for (std::uint32_t step = 0; step < package.steps.size(); ++step) {
    const auto* exchange = std::get_if<ExchangeStep>(&package.steps[step].work);
    if (!exchange) continue;
    const int number = phase_of[step] = static_cast<int>(result.phases.size());
    PhaseAudit& phase = result.phases.emplace_back(
        PhaseAudit{package.steps[step].origin, loop_around(package.loops, step).count});
    phase.barrier = package.target.machine.barrier_cycles;
    for (std::size_t tile = 0; tile < weights.size(); ++tile) {
      add_totals(exchange->rows[tile], phase);
      RowAudit row =
          in_context([&] { return fmt::format("tile {}, phase {}", tile, number); },
                     [&] {
                       return RowAuditor(package, weights[tile], exchange->rows[tile], phase.runs)
                           .run(static_cast<Tile>(tile), rows[number][tile].words);
                     });
      phase.base_switches += row.base_switches;
      if (row.moving_words > 0) phase.rows.push_back(std::move(row));
    }
  }
  auto run = timing.phases.begin();
  for_each_execution(package.loops, package.steps.size(), [&](std::uint32_t step, int) {
    if (phase_of[step] < 0) return;
    result.phases[phase_of[step]].horizon = run->horizon;
    result.phases[phase_of[step]].patch_delays.push_back(run++->patch_delay);
  });
  return result;
}

}  // namespace tw::ipu::audit
