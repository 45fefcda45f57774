#include "targets/ipu21/low/load.h"

#include <algorithm>
#include <cmath>

#include "targets/ipu21/target/topology.h"

namespace tw::ipu::low {
namespace {

/// `heard` is scratch, with an entry for each tile that is not yet `stamp`.
bool is_pairable(const Program& program, const Transfer& transfer,
                 std::span<const Ref> destinations, std::vector<std::size_t>& heard,
                 std::size_t stamp) {
  if (transfer.words < kShortestPaired || transfer.words % 2 != 0 || destinations.size() % 2 != 0)
    return false;
  for (const Ref& to : destinations) heard[index_of(program.buffers[to.buffer].tile)] = stamp;
  const bool loops_back = heard[index_of(program.buffers[transfer.source.buffer].tile)] == stamp;
  return (!loops_back || transfer.words >= kShortestPairedLoopback) &&
         std::ranges::all_of(destinations, [&](const Ref& to) {
           return heard[index_of(partner_of(program.buffers[to.buffer].tile))] == stamp;
         });
}

// The fractions below are fitted to our own scheduler.

/// Multicasts need all their listeners at once, so the scheduler sends them before the rest.
double multicast_cycles(const Load& load, bool paired) {
  double in = 0;
  double out = 0;
  for (std::size_t tile = 0; tile < load.size(); ++tile) {
    const Lanes& plain = load[tile].multicast;
    const Lanes& pairable = load[tile].pairable;
    // A paired send takes the partner's lane too.
    const double lent = (tile ^ 1) < load.size() ? load[tile ^ 1].pairable.words_out : 0;
    in = std::max(in, plain.words_in + 1.5 * plain.senders +
                          (paired ? 0.5 * pairable.words_in + 3.25 * pairable.receives
                                  : pairable.words_in + 1.5 * pairable.senders));
    out = std::max(
        out, plain.words_out + (paired ? (pairable.words_out + lent) / 2 : pairable.words_out));
  }
  return std::max(in, out) + 0.15 * std::min(in, out);
}

/// The busiest lane, and the time lost where senders and receivers are both busy, so that a
/// receiver often finds every sender that it needs taken.
double unicast_cycles(const Load& load) {
  double in = 0;
  double out = 0;
  double senders = 1;
  for (const Endpoint& endpoint : load) {
    const Lanes& own = endpoint.unicast;
    in = std::max(in, own.words_in + 0.5 * own.senders);
    out = std::max(out, own.words_out + 0.5 * own.sends);
    senders = std::max<double>(senders, own.senders);
  }
  const auto [less, more] = std::minmax(in, out);
  if (more == 0) return 0;
  const double waiting = 0.04 * less + 0.625 * less / senders + 1.25 * std::sqrt(less);
  return more + (less / more) * (less / more) * (1 - 1 / senders) * waiting;
}

/// The longest way from a mux into SRAM, and the end of the row after it.
Cycles latency(std::size_t tiles) {
  Time longest = 0;
  for (std::size_t tile = 0; tile < tiles; ++tile)
    longest = std::max(longest, mux_to_write(static_cast<Tile>(tile)));
  return longest + kWriteSettles + 2;
}

Cycles per_fragment_cycles(const Load& load) {
  constexpr Cycles kOverhead = 600;
  constexpr Cycles kEachFragment = 160;
  Cycles words = 0;
  for (std::size_t tile = 0; tile < load.size(); ++tile) {
    const Cycles neighbour = (tile ^ 1) < load.size() ? load[tile ^ 1].total().words_out : 0;
    const Lanes own = load[tile].total();
    words = std::max({words, own.words_out + neighbour, Cycles{own.words_in}});
  }
  return std::max(words + kOverhead, kEachFragment * most_fragments(load));
}

}  // namespace

Lanes& Lanes::operator+=(const Lanes& other) {
  words_out += other.words_out;
  words_in += other.words_in;
  sends += other.sends;
  receives += other.receives;
  senders += other.senders;
  return *this;
}

Endpoint& Endpoint::operator+=(const Endpoint& other) {
  unicast += other.unicast;
  multicast += other.multicast;
  pairable += other.pairable;
  return *this;
}

Lanes Endpoint::total() const { return (Lanes(unicast) += multicast) += pairable; }

Load load_of(const Program& program, const Exchange& exchange) {
  Load load(program.target.tiles);
  std::vector<int> last_sender(load.size(), -1);
  std::vector<std::size_t> heard(load.size() + 1);
  std::size_t stamp = 0;
  for (const Transfer& transfer : exchange.transfers) {
    const auto destinations = exchange.destinations_of(transfer);
    const auto source = static_cast<int>(program.buffers[transfer.source.buffer].tile);
    const auto is_source = [&](const Ref& to) {
      return static_cast<int>(program.buffers[to.buffer].tile) == source;
    };
    // A message that only its sender and one more tile hear holds no group of listeners up.
    const bool is_narrow =
        destinations.size() == 1 ||
        (destinations.size() == 2 && std::ranges::any_of(destinations, is_source));
    const auto kind = is_pairable(program, transfer, destinations, heard, ++stamp)
                          ? &Endpoint::pairable
                      : is_narrow ? &Endpoint::unicast
                                  : &Endpoint::multicast;
    load[source].*kind += {.words_out = transfer.words, .sends = 1};
    for (const Ref& to : destinations) {
      const std::size_t tile = index_of(program.buffers[to.buffer].tile);
      load[tile].*kind += {.words_in = transfer.words,
                           .receives = 1,
                           .senders = last_sender[tile] != source ? 1 : 0};
      last_sender[tile] = source;
    }
  }
  return load;
}

Cycles phase_cycles(const Load& load, const Machine& machine, CostModel model) {
  if (model == CostModel::kPerFragment) return per_fragment_cycles(load);
  const double payload =
      std::min(multicast_cycles(load, false), multicast_cycles(load, true)) + unicast_cycles(load);
  return machine.barrier_cycles +
         machine.on_fabric(latency(load.size()) + static_cast<Cycles>(payload));
}

std::int64_t largest_payload_bytes(const Load& load) {
  std::int64_t words = 0;
  for (const Endpoint& e : load)
    words = std::max<std::int64_t>({words, e.total().words_in, e.total().words_out});
  return words * kWordBytes;
}

std::int64_t most_fragments(const Load& load) {
  std::int32_t most = 0;
  for (const Endpoint& e : load) most = std::max({most, e.total().sends, e.total().receives});
  return most;
}

std::int64_t row_bytes(const Endpoint& endpoint) {
  const Lanes all = endpoint.total();
  if (all.sends + all.receives == 0) return 0;
  // Besides its sends and controls, a row has delays, neutral mux settings, an end and a return. In
  // paired mode, each message sets the format twice.
  const std::int64_t quarter_words = 16 + 3 * all.sends + 5 * all.receives + 6 * all.senders +
                                     4 * endpoint.unicast.senders + 32 * endpoint.pairable.sends +
                                     6 * endpoint.pairable.receives;
  return quarter_words * kWordBytes / 4;
}

}  // namespace tw::ipu::low
