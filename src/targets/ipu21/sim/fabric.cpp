#include "targets/ipu21/sim/fabric.h"

#include <algorithm>

#include "support/error.h"
#include "support/parallel.h"

namespace tw::ipu::sim {
namespace {

struct Slots {
  Time start = 0;
  Time end = 0;
};

/// Items that touch one element at times [start, end).
struct Visit {
  int element;
  Time start;
  Time end;
  Address address;
  Address end_address;
};

void add_visits(Time start, Address address, Address bytes, int item_bytes, ElementSet among,
                std::vector<Visit>& visits) {
  if ((elements_of(address, bytes) & among) == 0) return;
  for (const Address end = address + bytes; address < end;) {
    const Address until = std::min(end, element_end(address));
    const auto items = static_cast<Time>((until - address) / item_bytes);
    visits.push_back({element_of(address), start, start + items, address, until});
    start += items;
    address = until;
  }
}

/// Throws on a hazard. Returns whether any address is both read and written.
bool check_hazards(std::span<const Stream> streams, std::span<const Write> writes) {
  ElementSet read = 0;
  ElementSet written = 0;
  for (const Stream& s : streams) read |= elements_of(s.address, s.bytes());
  for (const Write& w : writes) written |= elements_of(w.to, w.bytes());
  const ElementSet shared = read & written;
  if (shared == 0) return false;

  std::vector<Visit> loads;
  std::vector<Visit> stores;
  for (const Stream& s : streams)
    add_visits(s.start, s.address, s.bytes(), s.item_bytes, shared, loads);
  for (const Write& w : writes) add_visits(w.start, w.to, w.bytes(), w.item_bytes, shared, stores);
  for (const Visit& store : stores) {
    for (auto load = std::ranges::upper_bound(loads, store.start, {}, &Visit::end);
         load != loads.end() && load->start < store.end - 1 + kWriteSettles; ++load) {
      require(
          load->element != store.element,
          "hazard at time {}: a send reads {:#x} while a receive writes {:#x} in the same element",
          std::max(load->start, store.start), load->address, store.address);
    }
  }

  std::ranges::sort(loads, {}, &Visit::address);
  for (std::size_t i = 1; i < loads.size(); ++i)
    loads[i].end_address = std::max(loads[i].end_address, loads[i - 1].end_address);
  return std::ranges::any_of(stores, [&](const Visit& store) {
    const auto load = std::ranges::upper_bound(loads, store.address, {}, &Visit::end_address);
    return load != loads.end() && load->address < store.end_address;
  });
}

template <class Work>
void on_tile(std::int64_t tile, const std::string& phase, Work work) {
  in_context([&] { return fmt::format("tile {}, {}", tile, phase); },
             [&] { work(static_cast<Tile>(tile)); });
}

}  // namespace

void Fabric::execute(const std::string& phase, const std::function<RowEntry(Tile)>& row_of,
                     const std::function<void(Tile)>& inspect) {
  parallel_for(std::ssize(rows_), [&](std::int64_t i) {
    on_tile(i, phase, [&](Tile tile) { decode_row(row_of(tile), machine_, rows_[i]); });
  });
  parallel_for(std::ssize(rows_), [&](std::int64_t i) {
    on_tile(i, phase, [&](Tile tile) {
      check_borrowed_lane(tile);
      receive(tile, rows_, machine_, writes_[i]);
      relays_[i] = check_hazards(rows_[i].streams, writes_[i]);
      inspect(tile);
    });
  });
  check_loopback(phase);
}

Time Fabric::horizon() const { return std::ranges::max_element(rows_, {}, &RowEffects::end)->end; }

void Fabric::check_borrowed_lane(Tile tile) const {
  const std::size_t partner = index_of(partner_of(tile));
  for (const Stream& stream : effects(tile).streams) {
    if (stream.item_bytes == kWordBytes) continue;
    require(partner < rows_.size() && rows_[partner].end >= stream.end,
            "the paired send from {:#x} outlasts the row of its partner", stream.address);
    const auto& theirs = rows_[partner].streams;
    const auto clash = std::ranges::upper_bound(theirs, stream.start, {}, &Stream::end);
    require(clash == theirs.end() || clash->start >= stream.end,
            "the partner sends while the paired send from {:#x} borrows its lane", stream.address);
  }
}

void Fabric::check_loopback(const std::string& phase) const {
  const auto is_loopback = [](const Write& w, std::size_t tile) {
    return index_of(w.source) == tile && w.item_bytes == kWordBytes;
  };
  std::vector<Slots> looped(rows_.size());
  parallel_for(std::ssize(rows_), [&](std::int64_t tile) {
    for (const Write& w : writes_[tile]) {
      if (!is_loopback(w, tile)) continue;
      if (looped[tile].end == 0) looped[tile].start = w.slot;
      looped[tile].end = w.slot + w.items;
    }
  });
  if (std::ranges::all_of(looped, [](const Slots& slots) { return slots.end == 0; })) return;

  // What other tiles hear of each one, around the slots in which it hears itself.
  std::vector<std::vector<Slots>> heard(rows_.size());
  for (std::size_t tile = 0; tile < rows_.size(); ++tile) {
    for (const Write& w : writes_[tile]) {
      const std::size_t source = index_of(w.source);
      if (w.slot < looped[source].end && w.slot + w.items > looped[source].start &&
          source != tile) {
        heard[source].push_back({w.slot, w.slot + w.items});
      }
    }
  }
  parallel_for(std::ssize(rows_), [&](std::int64_t tile) {
    if (looped[tile].end == 0) return;
    std::ranges::sort(heard[tile], {}, &Slots::start);
    auto next = heard[tile].begin();
    Time covered = 0;
    for (const Write& w : writes_[tile]) {
      if (!is_loopback(w, tile)) continue;
      covered = std::max(covered, w.slot);
      for (; next != heard[tile].end() && next->start <= covered; ++next)
        covered = std::max(covered, next->end);
      require(covered >= w.slot + w.items,
              "tile {}, {}: no other tile receives what it sends to itself from {:#x}", tile, phase,
              w.from);
    }
  });
}

void Fabric::deliver(Sram& sram) const {
  if (std::ranges::count(relays_, 1) > 0) return deliver_in_time_order(sram);
  parallel_for(std::ssize(rows_), [&](std::int64_t tile) {
    for (const Write& w : writes_[tile])
      sram.copy_words(w.source, w.from, static_cast<Tile>(tile), w.to, w.bytes() / kWordBytes);
  });
}

void Fabric::deliver_in_time_order(Sram& sram) const {
  // The hazard rule keeps reads and writes of one element apart in time. So a piece that stays in
  // one element at both ends can be read whole when it starts to leave, and stored likewise.
  struct Event {
    Time time;
    bool stores;
    Tile tile;
    Address address;
    Address bytes;
    std::size_t piece;
  };
  std::vector<Event> events;
  for (std::size_t tile = 0; tile < writes_.size(); ++tile) {
    for (const Write& w : writes_[tile]) {
      for (Address done = 0, bytes = 0; done < w.bytes(); done += bytes) {
        bytes = std::min({w.bytes(), element_end(w.from + done) - w.from,
                          element_end(w.to + done) - w.to}) -
                done;
        const auto skipped = static_cast<Time>(done / w.item_bytes);
        const std::size_t piece = events.size() / 2;
        events.push_back({w.slot + skipped, false, w.source, w.from + done, bytes, piece});
        events.push_back(
            {w.start + skipped, true, static_cast<Tile>(tile), w.to + done, bytes, piece});
      }
    }
  }
  std::ranges::sort(events, {}, &Event::time);
  std::vector<std::vector<std::byte>> in_flight(events.size() / 2);  // The data, then its marks.
  for (const Event& event : events) {
    std::byte* data = sram.at(event.tile, event.address);
    std::byte* marks = sram.marks(event.tile, event.address);
    std::vector<std::byte>& piece = in_flight[event.piece];
    if (event.stores) {
      std::copy(piece.begin(), piece.begin() + event.bytes, data);
      std::copy(piece.begin() + event.bytes, piece.end(), marks);
      piece = std::vector<std::byte>();
    } else {
      piece.assign(data, data + event.bytes);
      piece.insert(piece.end(), marks, marks + event.bytes / kWordBytes);
    }
  }
}

}  // namespace tw::ipu::sim
