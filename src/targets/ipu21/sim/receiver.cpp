#include "targets/ipu21/sim/receiver.h"

#include <algorithm>

#include "support/error.h"

namespace tw::ipu::sim {
namespace {

constexpr int kPairedBytes = 2 * kWordBytes;

/// A register holds `value` during [start, end).
struct Window {
  Time start;
  Time end;
  std::uint32_t value;
  bool operator==(const Window&) const = default;
};

template <class Visit>
void for_each_window(const std::vector<Setting>& settings, std::uint32_t idle, const char* name,
                     Visit visit) {
  Setting held{0, idle};
  for (const Setting& next : settings) {
    if (next.value == held.value) continue;
    if (held.value != idle) visit(Window{held.time, next.time, held.value});
    held = next;
  }
  require(held.value == idle, "the {} still holds {:#x} when the row returns", name, held.value);
}

class Receiver {
 public:
  Receiver(Tile tile, std::span<const RowEffects> rows, const Machine& machine,
           std::vector<Write>& writes)
      : tile_(tile), rows_(rows), own_(rows[index_of(tile)]), machine_(machine), writes_(writes) {}

  void run() {
    // Paired data reaches both tiles of a pair, through the pair mux of either.
    for (const Tile selector : {tile_, partner_of(tile_)}) {
      if (!exists(selector)) continue;
      for_each_window(rows_[index_of(selector)].pair_mux, isa::kNeutralMux, "pair mux",
                      [&](const Window& window) {
                        paired_.push_back({window, selector});
                      });
    }
    std::ranges::sort(paired_, {}, [](const PairWindow& p) { return p.window.start; });

    auto next_paired = paired_.begin();
    const auto listen_paired_until = [&](Time time) {
      for (; next_paired != paired_.end() && next_paired->window.start < time; ++next_paired)
        listen_paired(*next_paired);
    };
    for_each_window(own_.mux, isa::kNeutralMux, "mux", [&](const Window& window) {
      listen_paired_until(window.start);
      const Tile source = selected(window.value, window.start);
      listen(source, window, route(source, tile_), kWordBytes, source == tile_);
    });
    listen_paired_until(std::numeric_limits<Time>::max());

    check_format();
    if (!writes_.empty() && own_.end < writes_.back().end() - 1 + kWriteSettles) {
      fail("the row returns at time {}, before its write to {:#x} has settled", own_.end,
           writes_.back().to);
    }
  }

 private:
  struct PairWindow {
    Window window;
    Tile selector;
  };

  bool exists(Tile tile) const { return index_of(tile) < rows_.size(); }

  Tile selected(std::uint32_t physical, Time time) const {
    const auto source = logical_of(static_cast<PhysicalTile>(physical));
    require(source && exists(*source), "at time {} a mux selects {:#x}, which is no tile in use",
            time, physical);
    return *source;
  }

  void listen_paired(const PairWindow& pair) {
    const Tile other = partner_of(pair.selector);
    const Tile source =
        selected(pair.window.value ^ (index_of(physical_of(pair.selector)) & 2), pair.window.start);
    const Route early = route(source, pair.selector);
    require(exists(other) && early.to_mux < route(source, other).to_mux,
            "tile {} sets the pair mux at time {}, but is not the early tile of a whole pair",
            index_of(pair.selector), pair.window.start);
    listen(source, pair.window, early, kPairedBytes, source == pair.selector || source == other);

    const Time shift = mux_to_write(tile_) + 1 - kFormatLead;
    const Window format{pair.window.start + shift, pair.window.end + shift,
                        static_cast<std::uint32_t>(early.direction)};
    if (!formats_needed_.empty() && formats_needed_.back().end == format.start &&
        formats_needed_.back().value == format.value) {
      formats_needed_.back().end = format.end;
    } else {
      formats_needed_.push_back(format);
    }
  }

  /// Follows the source's streams through the slots that pass the mux during `window`.
  void listen(Tile source, const Window& window, Route path, int item_bytes, bool loopback) {
    const Time flight = path.to_mux + mux_to_write(tile_) + (item_bytes == kPairedBytes ? 1 : 0);
    const int needed = loopback ? kBothDirections : path.direction;
    const std::vector<Stream>& streams = rows_[index_of(source)].streams;
    Time slot = window.start - path.to_mux;
    const Time stop = window.end - path.to_mux;
    for (auto stream = std::ranges::upper_bound(streams, slot, {}, &Stream::end); slot < stop;
         ++stream) {
      const char* fault = stream == streams.end() || stream->start > slot ? "sends nothing"
                          : stream->item_bytes != item_bytes ? "sends items of the other width"
                          : (stream->directions & needed) != needed
                              ? "does not drive this direction"
                              : nullptr;
      if (fault) {
        load_pointer(slot + flight);
        fail(
            "mistimed receive for address {:#x}: at time {} the mux selects tile {}, which {} in "
            "slot {}",
            pointer_, slot + path.to_mux, index_of(source), fault, slot);
      }
      const Time items = std::min(stop, stream->end) - slot;
      store({slot + flight, items, slot, stream->address + (slot - stream->start) * item_bytes, 0,
             source, static_cast<std::uint8_t>(item_bytes)});
      slot += items;
    }
  }

  /// Applies the pointer settings up to `time`, and returns the last of them if there is one.
  const PointerSetting* load_pointer(Time time) {
    const PointerSetting* loaded = nullptr;
    while (next_pointer_ < own_.pointer.size() && own_.pointer[next_pointer_].time <= time) {
      loaded = &own_.pointer[next_pointer_++];
      pointer_ = loaded->address;
    }
    return loaded;
  }

  void store(Write rest) {
    if (!writes_.empty()) {
      const Write& last = writes_.back();
      require(rest.start >= last.end() + (rest.item_bytes > last.item_bytes ? kFormatLead : 0),
              "mistimed receive for address {:#x}: at time {} data from tile {} runs into data "
              "from tile {}",
              pointer_, rest.start, index_of(rest.source), index_of(last.source));
    }
    while (rest.items > 0) {
      const PointerSetting* loaded = load_pointer(rest.start);
      Write piece = rest;
      piece.to = pointer_;
      if (next_pointer_ < own_.pointer.size())
        piece.items = std::min(rest.items, own_.pointer[next_pointer_].time - rest.start);
      require(pointer_ != PointerSetting::kUndefined,
              "mistimed receive: data from tile {} address {:#x} arrives at time {} with no "
              "pointer set",
              index_of(rest.source), rest.from, rest.start);
      require(machine_.in_sram(pointer_, piece.bytes()) && (pointer_ & (rest.item_bytes - 1)) == 0,
              "at time {} a write to {:#x} is misaligned or leaves SRAM", rest.start, pointer_);
      require(!loaded || !loaded->by_sendpicp || rest.item_bytes == kWordBytes,
              "sendpicp sets the pointer for paired data at {:#x}", pointer_);
      writes_.push_back(piece);
      pointer_ += piece.bytes();
      rest.start += piece.items;
      rest.slot += piece.items;
      rest.from += piece.bytes();
      rest.items -= piece.items;
    }
  }

  void check_format() const {
    std::vector<Window> held;
    for_each_window(own_.format, 0, "format",
                    [&](const Window& window) { held.push_back(window); });
    const auto [set, needed] = std::ranges::mismatch(held, formats_needed_);
    if (needed != formats_needed_.end()) {
      fail("paired data needs format {} from time {} to {}", needed->value, needed->start,
           needed->end);
    }
    if (set != held.end())
      fail("format {} is set at time {}, but no paired data follows", set->value, set->start);
  }

  Tile tile_;
  std::span<const RowEffects> rows_;
  const RowEffects& own_;
  const Machine& machine_;
  std::vector<Write>& writes_;
  std::vector<PairWindow> paired_;
  std::vector<Window> formats_needed_;
  std::size_t next_pointer_ = 0;
  Address pointer_ = PointerSetting::kUndefined;
};

}  // namespace

void receive(Tile tile, std::span<const RowEffects> rows, const Machine& machine,
             std::vector<Write>& writes) {
  writes.clear();
  Receiver(tile, rows, machine, writes).run();
}

}  // namespace tw::ipu::sim
