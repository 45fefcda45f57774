#include "targets/ipu21/low/lower_move.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

#include "support/parallel.h"
#include "targets/ipu21/target/topology.h"

namespace tw::ipu::low {
namespace {

/// For the controls of a piece that a tile sends to itself.
constexpr Cycles kCyclesToLoopBack = 4;

class MoveLowering {
 public:
  MoveLowering(const PieceSources& sources, IdVector<BufferId, Buffer>& buffers)
      : sources_(sources), buffers_(buffers), exchanged_(sources.plan.values.size()) {}

  void add(const mid::Conversion& conversion, const Options& options) {
    const mid::Layout& layout = sources_.plan.values[conversion.to].layout;
    std::vector<CellFill> fills(layout.cells());
    parallel_for(layout.cells(), [&](std::int64_t cell) {
      fills[cell] = plan_fill(sources_, conversion, static_cast<int>(cell), options);
    });
    std::size_t count = deliveries_.size();
    for (const CellFill& fill : fills) count += fill.deliveries.size();
    deliveries_.reserve(count);
    for (int cell = 0; cell < layout.cells(); ++cell)
      add_cell(fills[cell], replicas(conversion.to, cell));
  }

  void add(const mid::Fetch& fetch) {
    const auto& homes = sources_.plan.values[fetch.from].weight->homes;
    for (std::size_t i = 0; i < homes.size(); ++i) {
      const Piece piece{
          {sources_.shards[fetch.from][i], static_cast<std::uint32_t>(homes[i].share_offset)},
          static_cast<std::uint32_t>(homes[i].offset),
          static_cast<std::uint32_t>(homes[i].bytes)};
      std::vector<BufferId> targets = replicas(fetch.to, homes[i].cell);
      if (fetch.skips_own_shares)
        std::erase_if(targets, [&](BufferId to) { return buffers_[to].tile == homes[i].tile; });
      deliver({piece}, std::move(targets));
    }
  }

  MoveSteps finish() && {
    const auto message = [](const Delivery& d) {
      return std::tie(d.piece.from, d.piece.bytes, d.occurrence);
    };
    sort_deliveries();
    steps_.exchange.transfers.reserve(deliveries_.size());
    steps_.exchange.destinations.reserve(deliveries_.size());
    for (auto first = deliveries_.begin(); first != deliveries_.end();) {
      const auto last = std::find_if(first, deliveries_.end(), [&](const Delivery& d) {
        return message(d) != message(*first);
      });
      add_message({first, last});
      first = last;
    }
    for (const auto& [to, pieces] : local_) add_local(pieces, to);
    return std::move(steps_);
  }

 private:
  /// A piece for every buffer of a group.
  struct Delivery {
    Piece piece;
    std::uint32_t group;
    /// A tile hears a message once, so the nth request for it shares a send only with other nth
    /// ones.
    std::uint32_t occurrence = 0;
  };

  int tiles() const { return sources_.plan.target.tiles; }

  std::vector<BufferId> replicas(mid::ValueId value, int cell) const {
    const std::int64_t count = sources_.plan.values[value].layout.replicas;
    const auto first = sources_.shards[value].begin() + cell * count;
    return {first, first + count};
  }

  void add_cell(const CellFill& fill, std::vector<BufferId> targets) {
    const std::vector<Call> copies = copy_calls(fill.rearrangements, {}, {});
    for (BufferId& target : targets) {
      const Buffer cell = buffers_[target];
      if (fill.zero_bytes > 0) {
        const Operand range{.form = Operand::Form::kFull, .address = fill.zero_offset};
        steps_.before.calls.push_back({cell.tile,
                                       {.kernel = Kernel::kZero,
                                        .columns = static_cast<std::int32_t>(fill.zero_bytes),
                                        .operands = {range}},
                                       {target}});
      }
      if (copies.empty()) continue;
      const BufferId staging = buffers_.add({.kind = Buffer::Kind::kStaging,
                                             .tile = cell.tile,
                                             .value = cell.value,
                                             .bytes = fill.staging_bytes});
      for (const Call& copy : copies)
        steps_.after.calls.push_back({cell.tile, copy.call, {target, staging}});
      target = staging;
    }
    deliver(fill.deliveries, std::move(targets));
  }

  void deliver(const std::vector<Piece>& pieces, std::vector<BufferId> targets) {
    for (const Piece& piece : pieces)
      deliveries_.push_back({piece, static_cast<std::uint32_t>(groups_.size())});
    groups_.push_back(std::move(targets));
  }

  /// By source, length and occurrence. There may be millions, so they are first dealt out by
  /// buffer.
  void sort_deliveries() {
    std::vector<std::size_t> ends(buffers_.size());
    for (const Delivery& d : deliveries_) ++ends[index_of(d.piece.from.buffer)];
    std::exclusive_scan(ends.begin(), ends.end(), ends.begin(), std::size_t{0});
    std::vector<Delivery> dealt(deliveries_.size());
    for (const Delivery& d : deliveries_) dealt[ends[index_of(d.piece.from.buffer)]++] = d;
    deliveries_ = std::move(dealt);
    const auto bytes = [](const Delivery& d) {
      return std::uint64_t{d.piece.from.offset} << 32 | d.piece.bytes;
    };
    parallel_for(std::ssize(ends), [&](std::int64_t buffer) {
      const std::size_t first = buffer == 0 ? 0 : ends[buffer - 1];
      const auto own = std::span(deliveries_).subspan(first, ends[buffer] - first);
      if (!std::ranges::is_sorted(own, {}, bytes)) std::ranges::stable_sort(own, {}, bytes);
      bool repeats = false;
      for (std::size_t i = 1; i < own.size(); ++i) {
        if (bytes(own[i]) != bytes(own[i - 1]) || own[i].group != own[i - 1].group) continue;
        own[i].occurrence = own[i - 1].occurrence + 1;
        repeats = true;
      }
      if (repeats)
        std::ranges::stable_sort(
            own, {}, [&](const Delivery& d) { return std::pair(bytes(d), d.occurrence); });
    });
  }

  /// Deliveries of the same bytes become one multicast.
  void add_message(std::span<const Delivery> same) {
    const Piece& piece = same[0].piece;
    const Tile sender = buffers_[piece.from.buffer].tile;
    std::vector<Ref>& destinations = steps_.exchange.destinations;
    const std::size_t first = destinations.size();
    std::vector<Ref> own;
    for (const Delivery& delivery : same) {
      for (const BufferId buffer : groups_[delivery.group]) {
        (buffers_[buffer].tile == sender ? own : destinations)
            .push_back({buffer, delivery.piece.to});
      }
    }
    if (destinations.size() > first) {
      exchanged_[buffers_[destinations[first].buffer].value] = true;
      if (!own.empty()) {  // Loopback is free, but only beside another listener.
        destinations.push_back(own.back());
        own.pop_back();
      }
      complete_pair(piece, first);
      add_transfer(piece, first);
    }
    for (const Ref& to : own) local_[to.buffer].push_back({piece.from, to.offset, piece.bytes});
  }

  /// To the destinations from `first` on.
  void add_transfer(const Piece& piece, std::size_t first) {
    Exchange& exchange = steps_.exchange;
    const auto words = static_cast<std::int32_t>(piece.bytes / kWordBytes);
    exchange.transfers.push_back(
        {piece.from, words, static_cast<std::uint32_t>(first),
         static_cast<std::uint32_t>(exchange.destinations.size() - first)});
  }

  /// Room on a tile for words that it hears and throws away.
  Ref discard_on(Tile tile, mid::ValueId value, std::int64_t bytes) {
    const auto [entry, fresh] = discards_.try_emplace({value, tile});
    if (fresh) entry->second = buffers_.add({Buffer::Kind::kStaging, tile, value});
    std::int64_t& size = buffers_[entry->second].bytes;
    const auto offset = static_cast<std::uint32_t>(size);
    size += round_up(bytes, kVectorAlignment);
    return {entry->second, offset};
  }

  /// Paired mode needs whole pairs of listeners. If one lacks only an idle partner, that joins in.
  void complete_pair(const Piece& piece, std::size_t first) {
    std::vector<Ref>& destinations = steps_.exchange.destinations;
    const auto listeners = std::span(destinations).subspan(first);
    if (listeners.size() == 1 || listeners.size() % 2 == 0 ||
        piece.bytes < kShortestPaired * kWordBytes)
      return;
    std::vector<bool> hears(kChipTiles);
    for (const Ref& to : listeners) hears[index_of(buffers_[to.buffer].tile)] = true;
    std::vector<Tile> missing;
    for (const Ref& to : listeners) {
      const Tile partner = partner_of(buffers_[to.buffer].tile);
      if (!hears[index_of(partner)]) missing.push_back(partner);
      if (missing.size() > 1) return;
    }
    const mid::ValueId value = buffers_[listeners[0].buffer].value;
    if (!missing.empty() && static_cast<int>(missing[0]) < tiles() &&
        std::ranges::count(sources_.plan.values[value].layout.owners, missing[0]) == 0)
      destinations.push_back(discard_on(missing[0], value, piece.bytes));
  }

  /// A tile gets its own pieces by a copy, whose launch holds the barrier back. A few words come
  /// sooner through the exchange, where another tile has to hear them too.
  void add_local(const std::vector<Piece>& pieces, BufferId to) {
    const Buffer target = buffers_[to];
    const std::vector<Call> copies = copy_calls(pieces, target.tile, to);
    Cycles looping = 0;
    for (const Piece& piece : pieces) looping += 2 * piece.bytes / kWordBytes + kCyclesToLoopBack;
    if (!exchanged_[target.value] ||
        cycles_on(sources_.plan.target.machine, Family::kCopy, total_price(copies)) <= looping) {
      std::ranges::copy(copies, std::back_inserter(steps_.before.calls));
      return;
    }
    // The partner, since the scheduler serves the same two listeners in one go.
    const int own = static_cast<int>(target.tile);
    const auto witness = static_cast<Tile>((own ^ 1) < tiles() ? own ^ 1 : own - 1);
    std::vector<Ref>& destinations = steps_.exchange.destinations;
    for (const Piece& piece : pieces) {
      destinations.insert(destinations.end(),
                          {{to, piece.to}, discard_on(witness, target.value, piece.bytes)});
      add_transfer(piece, destinations.size() - 2);
    }
  }

  const PieceSources& sources_;
  IdVector<BufferId, Buffer>& buffers_;
  std::vector<std::vector<BufferId>> groups_;
  std::vector<Delivery> deliveries_;
  std::map<BufferId, std::vector<Piece>> local_;
  IdVector<mid::ValueId, bool> exchanged_;  // The values that need the phase anyway.
  std::map<std::pair<mid::ValueId, Tile>, BufferId> discards_;
  MoveSteps steps_;
};

}  // namespace

MoveSteps lower_move(const mid::Move& move, const PieceSources& sources, const Options& options,
                     IdVector<BufferId, Buffer>& buffers) {
  MoveLowering lowering(sources, buffers);
  for (const mid::Conversion& conversion : move.conversions) lowering.add(conversion, options);
  for (const mid::Fetch& fetch : move.fetches) lowering.add(fetch);
  return std::move(lowering).finish();
}

}  // namespace tw::ipu::low
