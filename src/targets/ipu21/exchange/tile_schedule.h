#pragma once

#include <cstdint>
#include <vector>

#include "targets/ipu21/exchange/marks.h"
#include "targets/ipu21/exchange/messages.h"
#include "targets/ipu21/target/row_rules.h"

namespace tw::ipu::exchange {

/// The bytes of one item.
enum class Width : std::uint8_t { kWord = 4, kPaired = 8 };

inline Time items_of(const Message& message, Width width) {
  return width == Width::kPaired ? message.words / 2 : message.words;
}

/// Events from an item leaving `from` to its write on `to`.
inline Time flight(Tile from, Tile to, Width width) {
  if (width == Width::kWord) return route(from, to).to_mux + mux_to_write(to);
  return std::min(route(from, to).to_mux, route(from, partner_of(to)).to_mux) + mux_to_write(to) +
         1;
}

/// One tile's part in a phase. Sends may go into any gap; receives are added in time order.
class TileSchedule {
 public:
  struct Send {
    Time start;
    Time end;
    Address address = 0;
    std::int32_t drift = Transfer::kStationary;
    ElementSet reads = 0;
    std::uint8_t directions = 0;  // None while the partner borrows the lane.
    Width width = Width::kWord;
  };

  /// `reads` are the elements that it will send from. If it `switches_bases`, sends of `main_drift`
  /// and all others are kept a base write apart.
  TileSchedule(ElementSet reads, std::int32_t main_drift, bool switches_bases, Pointers pointers)
      : marks_(switches_bases),
        expected_reads_(reads),
        main_drift_(main_drift),
        switches_bases_(switches_bases),
        pointers_(pointers) {}

  /// The first slot, from `slot` on, where the lane is free for this many items.
  Time first_free_lane(Time slot, Time items) const;
  /// The same, where also no write is in the way of the message's reads.
  Time first_send_slot(Time slot, const Message& message, Width width) const;
  /// The first slot whose items would come after all that `self`, this tile, receives so far.
  Time first_receive_slot(const Message& message, Width width, Tile self) const;
  /// The first time at which `self`, this tile, could store another 32-bit word.
  Time first_write(Tile self) const { return std::max(write_end_, mux_to_write(self) + 1); }
  /// How much later than `slot` the message must leave to pass the sends that read where it lands.
  Time write_delay(Time slot, const Message& message, Width width, const Destination& to) const {
    return (elements_of(to.address, message.words * kWordBytes) & expected_reads_) == 0
               ? 0
               : hazard_delay(slot, message, width, to);
  }

  // A message is added on all its tiles or on none: first each reserves its instructions, which may
  // fail, and then each confirms or cancels.
  bool reserve_send(Time slot, const Message& message, Width width);
  bool reserve_receive(Time slot, const Message& message, Width width, const Destination& to);
  void cancel() { marks_.cancel(); }
  void confirm_send(Time slot, const Message& message, Width width);
  void confirm_receive(Time slot, const Message& message, Width width, const Destination& to);
  void lend_lane(Time slot, Time items);

  const std::vector<Mark>& marks() const { return marks_.all(); }
  const std::vector<Send>& sends() const { return sends_; }
  std::int32_t main_drift() const { return main_drift_; }
  bool switches_bases() const { return switches_bases_; }
  /// When the row may return; 0 if the tile takes no part.
  Time end() const;

 private:
  struct Write {
    Time start;
    Time settled;
    ElementSet elements;
  };

  std::size_t first_send_ending_after(Time time) const;
  Time hazard_delay(Time slot, const Message& message, Width width, const Destination& to) const;
  bool continues_a_send(Time slot, const Message& message, Width width) const;
  bool needs_base_write(const Message& message) const;
  bool reserve_base_write(Time slot, const Message& message);
  bool reserve_pointer(Time write_time, Address to);
  bool reserve_paired(Time slot, const Message& message, const Destination& to);

  Marks marks_;
  std::vector<Send> sends_;  // In time order, as are the writes.
  std::vector<Write> writes_;
  ElementSet expected_reads_;
  std::int32_t main_drift_;
  bool switches_bases_;
  Pointers pointers_;
  // On a tile that switches bases, sends are added in time order, and these describe the last.
  Time last_send_end_ = 0;
  /// Times tried in vain. A send that waits for a gap asks again for each later slot.
  std::pair<Time, Time> no_room_for_base_write_{0, -1};
  bool base_is_moving_ = false;
  Time mux_end_ = 0;  // When the mux returns to neutral.
  Tile mux_source_{};
  Time write_end_ = 0;
  Address pointer_ = 0;  // Where the next 32-bit word would go.
};

}  // namespace tw::ipu::exchange
