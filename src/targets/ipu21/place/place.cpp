#include "targets/ipu21/place/place.h"

#include <algorithm>
#include <optional>

#include "support/parallel.h"
#include "targets/ipu21/place/needs.h"

namespace tw::ipu::place {
namespace {

using low::BufferId;

constexpr Address kUnplaced = 0;
constexpr std::int64_t kAlignment = kPanelBytes;

struct Range {
  std::int64_t start;
  std::int64_t end;
};

/// Weights fill a tile from the bottom, and everything else from the top.
class TilePlacer {
 public:
  TilePlacer(const low::Program& program, const IdVector<BufferId, Needs>& needs,
             std::vector<BufferId> buffers, Address floor, IdVector<BufferId, Address>& addresses)
      : program_(program),
        needs_(needs),
        buffers_(std::move(buffers)),
        floor_(floor),
        addresses_(addresses) {}

  /// Returns a buffer for which there is no room, if there is one.
  std::optional<BufferId> place_all() {
    std::ranges::stable_sort(buffers_, std::greater(), [&](BufferId id) {
      return std::pair(is_weight(id), needs_[id].bytes);
    });
    const auto is_loaded_weight = [&](BufferId id) {
      return is_weight(id) && needs_[id].better_interleaved;
    };
    if (std::ranges::any_of(buffers_, is_loaded_weight) && !place_in_order(true, kInterleavedStart))
      return {};
    // Keeping senders and receivers apart wastes memory, so a tight tile does without.
    if (!place_in_order(true, floor_) || !place_in_order(false, floor_)) return {};
    // Where interleaved memory is scarce, those that have to be in it must choose first.
    std::ranges::stable_sort(buffers_, std::greater(), [&](BufferId id) {
      return std::pair(is_weight(id), needs_[id].interleaved);
    });
    return place_in_order(false, floor_);
  }

  /// The buffers that are alive at the step where they take the most.
  std::vector<BufferId> fullest() const {
    std::vector<std::int64_t> change(program_.steps.size() + 3);
    for (const BufferId id : buffers_) {
      change[needs_[id].first + 1] += needs_[id].bytes;
      change[needs_[id].last + 2] -= needs_[id].bytes;
    }
    for (std::size_t i = 1; i < change.size(); ++i) change[i] += change[i - 1];
    const auto step = std::ranges::max_element(change) - change.begin() - 1;
    std::vector<BufferId> alive;
    std::ranges::copy_if(buffers_, std::back_inserter(alive), [&](BufferId id) {
      return needs_[id].first <= step && step <= needs_[id].last;
    });
    return alive;
  }

 private:
  bool is_weight(BufferId id) const {
    return program_.buffers[id].kind == low::Buffer::Kind::kWeight;
  }
  Range range(BufferId id) const { return {addresses_[id], addresses_[id] + needs_[id].bytes}; }

  std::optional<BufferId> place_in_order(bool separate, Address floor) {
    for (const BufferId id : buffers_) addresses_[id] = kUnplaced;
    std::int64_t weights_end = floor;
    std::vector<BufferId> placed;
    for (const BufferId id : buffers_) {
      if (is_weight(id)) {
        if (weights_end + needs_[id].bytes > program_.target.machine.tensors_end()) return id;
        addresses_[id] = weights_end;
        weights_end = round_up(range(id).end, kAlignment);
        continue;
      }
      std::vector<Range> taken{{0, needs_[id].interleaved
                                       ? std::max<std::int64_t>(weights_end, kInterleavedStart)
                                       : weights_end}};
      for (const BufferId other : placed) {
        if (needs_[id].overlaps_in_time(needs_[other])) taken.push_back(range(other));
      }
      add_elements(needs_[id].apart, taken);
      auto address = highest_gap(taken, needs_[id].bytes);
      if (!address) return id;
      if (separate) {
        add_elements(needs_[id].better_apart, taken);
        address = highest_gap(taken, needs_[id].bytes).value_or(*address);
      }
      addresses_[id] = *address;
      placed.push_back(id);
    }
    return {};
  }

  void add_elements(const std::vector<BufferId>& others, std::vector<Range>& taken) const {
    for (const BufferId other : others) {
      if (addresses_[other] != kUnplaced)
        taken.push_back({element_start(range(other).start), element_end(range(other).end - 1)});
    }
  }

  /// One of the ranges starts at 0.
  std::optional<Address> highest_gap(std::vector<Range>& taken, std::int64_t bytes) const {
    std::ranges::sort(taken, std::greater(), &Range::end);
    std::int64_t top = program_.target.machine.tensors_end();
    for (const Range& next : taken) {
      if (top >= bytes && round_down(top - bytes, kAlignment) >= next.end)
        return round_down(top - bytes, kAlignment);
      top = std::min(top, next.start);
    }
    return {};
  }

  const low::Program& program_;
  const IdVector<BufferId, Needs>& needs_;
  std::vector<BufferId> buffers_;
  Address floor_;
  IdVector<BufferId, Address>& addresses_;
};

std::size_t steps_outside_loops(const low::Program& program) {
  std::size_t steps = program.steps.size();
  for (const Loop& loop : program.loops) steps -= loop.end - loop.first;
  return steps;
}

}  // namespace

Placement place(const low::Program& program, const mid::Program& plan,
                const std::vector<std::int64_t>& row_bytes) {
  const auto longest = std::ranges::max_element(row_bytes);
  if (rows_end_for(*longest) > kInterleavedStart) {
    throw RowsDoNotFit(fmt::format(
        "the model does not fit: tile {} needs {} bytes of executable memory for its code and the "
        "rows of its exchanges, but has {}\n"
        "  note: {} of the program's {} steps are outside any Repeat; only identical layers share "
        "rows",
        longest - row_bytes.begin(), *longest, kMostRowBytes, steps_outside_loops(program),
        program.steps.size()));
  }

  const auto needs = find_needs(program, plan);
  const auto tiles = buffers_by_tile(program);
  Placement placement{decltype(Placement::addresses)(program.buffers.size()),
                      std::vector<Address>(tiles.size()), std::vector<std::int64_t>(tiles.size()),
                      std::vector<std::uint8_t>(tiles.size())};
  parallel_for(std::ssize(tiles), [&](std::int64_t tile) {
    const Address floor = placement.rows_end[tile] = rows_end_for(row_bytes[tile]);
    placement.could_spare_element[tile] =
        floor < kInterleavedStart &&
        !TilePlacer(program, needs, tiles[tile], floor + kElementBytes, placement.addresses)
             .place_all();
    TilePlacer placer(program, needs, tiles[tile], floor, placement.addresses);
    const auto homeless = placer.place_all();
    std::vector<BufferId> alive = placer.fullest();
    for (const BufferId id : alive) placement.peak_bytes[tile] += needs[id].bytes;
    if (!homeless) return;

    const auto name = [&](BufferId id) { return plan.values[program.buffers[id].value].name; };
    std::string message = fmt::format(
        "the model does not fit: tile {} has no room for the {} bytes of '{}'\n"
        "  its tensors need {} bytes at once, and {} are left after code and rows",
        tile, needs[*homeless].bytes, name(*homeless), placement.peak_bytes[tile],
        program.target.machine.tensors_end() - floor);
    mid::BytesByName sizes;
    for (const BufferId id : alive) sizes[name(id)] += needs[id].bytes;
    throw mid::DoesNotFit(message + mid::notes_on_largest(sizes, " there"));
  });
  return placement;
}

KernelCall with_addresses(const low::Call& entry, const low::Program& program,
                          const Placement& placement) {
  KernelCall call = entry.call;
  for (int i = 0; i < kMostOperands; ++i) {
    if (!call.operands[i].in_memory()) continue;
    call.operands[i].address += placement.addresses[entry.buffers[i]];
    call.operands[i].step =
        static_cast<std::int32_t>(program.buffers[entry.buffers[i]].layer_stride());
  }
  return call;
}

}  // namespace tw::ipu::place
