#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "ipu/exchange/messages.h"

namespace tw::ipu::exchange {

/// One tile's part in a phase. Sends may go into any gap; receives are added in time order. It only
/// ever holds what a row can encode.
class TileSchedule {
 public:
  /// What happens at one time, and takes an instruction.
  struct Mark {
    enum Kind : std::uint8_t {
      kMux = 1,
      kPointer = 2,
      kSendStart = 4,
      kBothControls = kMux | kPointer
    };
    Time time;
    std::uint8_t kinds = 0;
    std::uint16_t mux = 0;
    Address pointer = 0;
  };

  struct Send {
    Time start;
    Time end;
    Address address;
    std::int32_t drift;
    std::uint8_t directions;
    ElementSet reads;
  };

  /// Tells which elements the tile will send from, so that only writes to those need remembering.
  void expect_reads(ElementSet elements) { expected_reads_ |= elements; }

  /// The first slot, from `slot` on, where the lane is free for the message and no write is in the
  /// way of its reads.
  Time first_send_slot(Time slot, const Message& message) const;
  /// The first time at which the mux may turn to another message.
  Time mux_free() const { return std::max(mux_end_, 1); }
  /// How much later writes to `elements` that start at `time` must come, to pass the next send
  /// that reads there. Zero if none is in the way.
  Time write_delay(Time time, std::int32_t words, ElementSet elements) const;

  // A message is added on all its tiles or on none: first each reserves its instructions, which may
  // fail, and then each confirms or cancels.
  bool reserve_send(Time slot, const Message& message);
  bool reserve_receive(Time mux_time, Time write_time, const Message& message, Address to);
  void cancel();
  void confirm_send(Time slot, const Message& message);
  void confirm_receive(Time mux_time, Time write_time, const Message& message, Address to);

  const std::vector<Mark>& marks() const { return marks_; }
  const std::vector<Send>& sends() const { return sends_; }
  /// When the row may return; 0 if the tile takes no part.
  Time end() const;

 private:
  struct Write {
    Time start;
    Time settled;
    ElementSet elements;
  };
  struct Reserved {
    Time time;
    std::uint8_t kind;
  };

  std::size_t first_mark_from(Time time) const;
  std::size_t first_send_ending_after(Time time) const;
  const Send* send_continued_by(Time slot, const Message& message) const;
  Mark* reserve(Time time, std::uint8_t kind, bool may_share);
  void unmark(Time time, std::uint8_t kind);
  bool reserve_pointer(Time write_time, Address to);

  std::vector<Mark> marks_;  // In time order, as are the next two.
  std::vector<Send> sends_;
  std::vector<Write> writes_;
  std::vector<Reserved> reserved_;
  ElementSet expected_reads_ = 0;
  Time mux_end_ = 0;  // When the mux returns to neutral.
  Tile mux_source_{};
  Time write_end_ = 0;
  Address pointer_ = 0;  // Where the next word would go.
};

}  // namespace tw::ipu::exchange
