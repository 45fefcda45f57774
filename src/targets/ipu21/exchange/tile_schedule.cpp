#include "targets/ipu21/exchange/tile_schedule.h"

namespace tw::ipu::exchange {
namespace {

/// Past this many sends in the way, a message goes after them all. Bounds the time of a search.
constexpr int kMostGapsTried = 32;
constexpr Time kEarlyPointerTries = 6;
constexpr Time kEarlyBaseWriteTries = 256;

}  // namespace

std::size_t TileSchedule::first_send_ending_after(Time time) const {
  return first_late(sends_, [=](const Send& send) { return send.end > time; });
}

Time TileSchedule::first_free_lane(Time slot, Time items) const {
  int tried = 0;
  for (auto i = first_send_ending_after(slot); i < sends_.size() && sends_[i].start < slot + items;
       ++i) {
    if (++tried == kMostGapsTried) return sends_.back().end;
    slot = sends_[i].end;
  }
  return slot;
}

bool TileSchedule::needs_base_write(const Message& message) const {
  return switches_bases_ && last_send_end_ > 0 && base_is_moving_ != (message.drift == main_drift_);
}

Time TileSchedule::first_send_slot(Time slot, const Message& message, Width width) const {
  const Time items = items_of(message, width);
  if (switches_bases_)
    slot = std::max(slot, last_send_end_ + (needs_base_write(message) ? isa::kPutEvents : 0));
  for (Time before = -1; slot != before;) {
    before = slot = first_free_lane(slot, items);
    for (auto i = first_late(writes_, [=](const Write& write) { return write.settled > slot; });
         i < writes_.size() && writes_[i].start < slot + items; ++i) {
      if ((writes_[i].elements & message.reads) != 0) slot = std::max(slot, writes_[i].settled);
    }
  }
  return slot;
}

Time TileSchedule::first_receive_slot(const Message& message, Width width, Tile self) const {
  // No control can fall before time 1, and the format must be set after the last earlier write.
  const Time write = width == Width::kWord
                         ? first_write(self)
                         : std::max(write_end_ + kFormatLead, mux_to_write(self) + 2);
  return write - flight(message.source, self, width);
}

Time TileSchedule::hazard_delay(Time slot, const Message& message, Width width,
                                const Destination& to) const {
  const ElementSet elements = elements_of(to.address, message.words * kWordBytes);
  const Time time = slot + flight(message.source, to.tile, width);
  const Time busy = items_of(message, width) - 1 + kWriteSettles;
  Time start = time;
  for (auto i = first_send_ending_after(time); i < sends_.size() && sends_[i].start < start + busy;
       ++i) {
    if ((sends_[i].reads & elements) != 0) start = sends_[i].end;
  }
  return start - time;
}

bool TileSchedule::continues_a_send(Time slot, const Message& message, Width width) const {
  const std::size_t next = first_send_ending_after(slot);
  if (next == 0) return false;
  const Send& last = sends_[next - 1];
  return last.end == slot && last.width == width && last.drift == message.drift &&
         last.address + (last.end - last.start) * index_of(width) == message.address;
}

bool TileSchedule::reserve_base_write(Time slot, const Message& message) {
  // A tile that listens to itself needs the events before its send for the mux.
  const Time latest = slot - isa::kPutEvents +
                      (message.loops_back ? route(message.source, message.source).to_mux - 1 : 0);
  const Time earliest = std::max(last_send_end_, latest - kEarlyBaseWriteTries);
  auto& [crowded_from, crowded_to] = no_room_for_base_write_;
  for (Time time = latest; time >= earliest; --time) {
    if (crowded_from <= time && time <= crowded_to) {
      time = crowded_from;
    } else if (marks_.reserve(time, Mark::kBaseWrite)) {
      return true;
    }
  }
  no_room_for_base_write_ = {earliest, latest};
  return false;
}

bool TileSchedule::reserve_send(Time slot, const Message& message, Width width) {
  if (continues_a_send(slot, message, width)) return true;
  return marks_.reserve(slot, Mark::kSendStart) != nullptr &&
         (!needs_base_write(message) || reserve_base_write(slot, message));
}

void TileSchedule::confirm_send(Time slot, const Message& message, Width width) {
  marks_.confirm();
  last_send_end_ = slot + items_of(message, width);
  base_is_moving_ = message.drift == main_drift_;
  const auto next = sends_.begin() + first_send_ending_after(slot);
  Send& send = continues_a_send(slot, message, width)
                   ? next[-1]
                   : *sends_.insert(next, {.start = slot,
                                           .end = slot,
                                           .address = message.address,
                                           .drift = message.drift,
                                           .width = width});
  send.end = last_send_end_;
  send.directions |= message.directions;
  send.reads |= message.reads;
}

void TileSchedule::lend_lane(Time slot, Time items) {
  sends_.insert(sends_.begin() + first_send_ending_after(slot), {slot, slot + items});
}

bool TileSchedule::reserve_pointer(Time write_time, Address to) {
  // It may be set any time after the previous word is written, and alone it takes half the space.
  const Time earliest = std::max(
      {write_end_, write_time - (pointers_ == Pointers::kEarly ? kEarlyPointerTries : 0), 1});
  for (const bool may_share : {false, true}) {
    for (Time time = write_time; time >= earliest; --time) {
      if (Mark* mark = marks_.reserve(time, Mark::kPointer, may_share)) {
        mark->pic = to / kWordBytes;
        return true;
      }
    }
  }
  return false;
}

bool TileSchedule::reserve_paired(Time slot, const Message& message, const Destination& to) {
  const auto set = [&](Time time, Mark::Kind kind, std::uint32_t value) {
    Mark* mark = marks_.reserve(time, kind);
    if (mark && kind == Mark::kPairMux) mark->xpic = value;
    if (mark && kind != Mark::kPairMux) mark->pic = value;
    return mark != nullptr;
  };
  const Route own = route(message.source, to.tile);
  const Route partner = route(message.source, partner_of(to.tile));
  const bool early = own.to_mux < partner.to_mux;
  const Time items = items_of(message, Width::kPaired);
  const Time write = slot + flight(message.source, to.tile, Width::kPaired);
  const std::uint32_t selection =
      index_of(physical_of(message.source)) ^ (index_of(physical_of(to.tile)) & 2);
  return (!early || (set(slot + own.to_mux, Mark::kPairMux, selection) &&
                     set(slot + own.to_mux + items, Mark::kPairMux, isa::kNeutralMux))) &&
         set(write - kFormatLead, Mark::kFormat, (early ? own : partner).direction) &&
         set(write, Mark::kPairedPointer, to.address / kWordBytes) &&
         set(write - kFormatLead + items, Mark::kFormat, 0);
}

bool TileSchedule::reserve_receive(Time slot, const Message& message, Width width,
                                   const Destination& to) {
  if (width == Width::kPaired) return reserve_paired(slot, message, to);
  const auto reserve_mux = [&](Time time) {
    Mark* mark = marks_.reserve(time, Mark::kMux, true);
    if (mark) mark->xpic = isa::kNeutralMux;
    return mark != nullptr;
  };
  const Time mux_time = slot + route(message.source, to.tile).to_mux;
  // Straight after another message, its return to neutral becomes the turn to this one.
  return (mux_time == mux_end_ || reserve_mux(mux_time)) && reserve_mux(mux_time + message.words) &&
         (to.address == pointer_ || reserve_pointer(mux_time + mux_to_write(to.tile), to.address));
}

void TileSchedule::confirm_receive(Time slot, const Message& message, Width width,
                                   const Destination& to) {
  marks_.confirm();
  const Address bytes = message.words * kWordBytes;
  const Time write_time = slot + flight(message.source, to.tile, width);
  write_end_ = write_time + items_of(message, width);
  pointer_ = width == Width::kWord ? to.address + bytes : 0;
  if (const ElementSet elements = elements_of(to.address, bytes) & expected_reads_; elements != 0) {
    writes_.push_back({write_time, write_end_ - 1 + kWriteSettles, elements});
  }
  if (width == Width::kPaired) return;
  const Time mux_time = write_time - mux_to_write(to.tile);
  if (mux_time == mux_end_ && message.source == mux_source_) {
    marks_.remove(mux_time, Mark::kMux);
  } else {
    marks_.at(mux_time).xpic = index_of(physical_of(message.source));
  }
  mux_end_ = mux_time + message.words;
  mux_source_ = message.source;
}

Time TileSchedule::end() const {
  if (sends_.empty() && write_end_ == 0) return 0;
  return std::max(
      {kShortestRow, sends_.empty() ? 0 : sends_.back().end, write_end_ - 1 + kWriteSettles});
}

}  // namespace tw::ipu::exchange
