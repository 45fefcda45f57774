#include "ipu/exchange/tile_schedule.h"

namespace tw::ipu::exchange {
namespace {

using Mark = TileSchedule::Mark;

/// Marks further apart than this never get in each other's way.
constexpr Time kReach = 3;
/// Past this many sends in the way, a message goes after them all. Bounds the time of a search.
constexpr int kMostGapsTried = 32;
constexpr Time kEarlyPointerTries = 6;

/// A control at time t is an instruction in event t - 1, which a `send` may need for itself. Two
/// controls at once are a sendpicp, which must lie on an 8-byte boundary; keeping the two events
/// before it clear leaves an instruction there that can be split to fix the parity.
bool can_follow(const Mark& earlier, const Mark& later) {
  const Time distance = later.time - earlier.time;
  const bool starts_send = earlier.kinds == Mark::kSendStart;
  if (later.kinds == Mark::kBothControls) return distance > (starts_send ? 3 : 2);
  return !starts_send || later.kinds == Mark::kSendStart || distance > 1;
}

/// The first item that `is_late`, in a list that is usually searched near its end.
template <class Item, class IsLate>
std::size_t first_late(const std::vector<Item>& items, IsLate is_late) {
  std::size_t end = items.size();
  std::size_t step = 2;
  for (; step <= end && is_late(items[end - step]); step *= 2) end -= step;
  const auto first = items.begin() + (step <= end ? end - step : 0);
  return std::partition_point(first, items.begin() + end,
                              [&](const Item& item) { return !is_late(item); }) -
         items.begin();
}

}  // namespace

std::size_t TileSchedule::first_mark_from(Time time) const {
  return first_late(marks_, [=](const Mark& mark) { return mark.time >= time; });
}

std::size_t TileSchedule::first_send_ending_after(Time time) const {
  return first_late(sends_, [=](const Send& send) { return send.end > time; });
}

Time TileSchedule::first_send_slot(Time slot, const Message& message) const {
  for (Time before = -1; slot != before;) {
    before = slot;
    int tried = 0;
    for (auto i = first_send_ending_after(slot);
         i < sends_.size() && sends_[i].start < slot + message.words; ++i) {
      slot = ++tried < kMostGapsTried ? sends_[i].end : sends_.back().end;
      if (tried >= kMostGapsTried) break;
    }
    if (writes_.empty()) break;
    for (auto i = first_late(writes_, [=](const Write& write) { return write.settled > slot; });
         i < writes_.size() && writes_[i].start < slot + message.words; ++i) {
      if ((writes_[i].elements & message.reads) != 0) slot = std::max(slot, writes_[i].settled);
    }
  }
  return slot;
}

Time TileSchedule::write_delay(Time time, std::int32_t words, ElementSet elements) const {
  if ((elements & expected_reads_) == 0) return 0;
  Time start = time;
  for (auto i = first_send_ending_after(time);
       i < sends_.size() && sends_[i].start < start + words - 1 + kWriteSettles; ++i) {
    if ((sends_[i].reads & elements) != 0) start = sends_[i].end;
  }
  return start - time;
}

TileSchedule::Mark* TileSchedule::reserve(Time time, std::uint8_t kind, bool may_share) {
  const std::size_t at = first_mark_from(time);
  const bool shares = at < marks_.size() && marks_[at].time == time;
  const Mark mark{time, static_cast<std::uint8_t>(shares ? marks_[at].kinds | kind : kind)};
  if (shares && (!may_share || mark.kinds != Mark::kBothControls || time < kReach)) return nullptr;
  for (std::size_t i = at; i > 0 && marks_[i - 1].time >= time - kReach; --i) {
    if (!can_follow(marks_[i - 1], mark)) return nullptr;
  }
  for (std::size_t i = shares ? at + 1 : at; i < marks_.size() && marks_[i].time <= time + kReach;
       ++i) {
    if (!can_follow(mark, marks_[i])) return nullptr;
  }
  if (shares) {
    marks_[at].kinds = mark.kinds;
  } else {
    marks_.insert(marks_.begin() + at, mark);
  }
  reserved_.push_back({time, kind});
  return &marks_[at];
}

void TileSchedule::unmark(Time time, std::uint8_t kind) {
  const auto mark = marks_.begin() + first_mark_from(time);
  mark->kinds &= ~kind;
  if (mark->kinds == 0) marks_.erase(mark);
}

void TileSchedule::cancel() {
  for (const Reserved& entry : reserved_) unmark(entry.time, entry.kind);
  reserved_.clear();
}

const TileSchedule::Send* TileSchedule::send_continued_by(Time slot, const Message& message) const {
  const std::size_t next = first_send_ending_after(slot);
  if (next == 0) return nullptr;
  const Send& last = sends_[next - 1];
  const bool continues = last.end == slot &&
                         last.address + (last.end - last.start) * kWordBytes == message.address &&
                         last.drift == message.drift;
  return continues ? &last : nullptr;
}

bool TileSchedule::reserve_send(Time slot, const Message& message) {
  return send_continued_by(slot, message) != nullptr ||
         reserve(slot, Mark::kSendStart, false) != nullptr;
}

void TileSchedule::confirm_send(Time slot, const Message& message) {
  reserved_.clear();
  const std::size_t next = first_send_ending_after(slot);
  if (!send_continued_by(slot, message)) {
    sends_.insert(sends_.begin() + next, {slot, slot + message.words, message.address,
                                          message.drift, message.directions, message.reads});
    return;
  }
  Send& send = sends_[next - 1];
  send.end += message.words;
  send.directions |= message.directions;
  send.reads |= message.reads;
}

bool TileSchedule::reserve_pointer(Time write_time, Address to) {
  // It may be set any time after the previous word is written, and alone it takes half the space.
  const Time earliest = std::max({write_end_, write_time - kEarlyPointerTries, 1});
  for (const bool may_share : {false, true}) {
    for (Time time = write_time; time >= earliest; --time) {
      if (Mark* mark = reserve(time, Mark::kPointer, may_share)) {
        mark->pointer = to;
        return true;
      }
    }
  }
  return false;
}

bool TileSchedule::reserve_receive(Time mux_time, Time write_time, const Message& message,
                                   Address to) {
  const auto reserve_mux = [&](Time time) {
    Mark* mark = reserve(time, Mark::kMux, true);
    if (mark) mark->mux = isa::kNeutralMux;
    return mark != nullptr;
  };
  // Straight after another message, its return to neutral becomes the turn to this one.
  return (mux_time == mux_end_ || reserve_mux(mux_time)) && reserve_mux(mux_time + message.words) &&
         (to == pointer_ || reserve_pointer(write_time, to));
}

void TileSchedule::confirm_receive(Time mux_time, Time write_time, const Message& message,
                                   Address to) {
  reserved_.clear();
  if (mux_time == mux_end_ && message.source == mux_source_) {
    unmark(mux_time, Mark::kMux);
  } else {
    marks_[first_mark_from(mux_time)].mux = index_of(physical_of(message.source));
  }
  mux_end_ = mux_time + message.words;
  mux_source_ = message.source;
  write_end_ = write_time + message.words;
  const Address bytes = message.words * kWordBytes;
  pointer_ = to + bytes;
  if (const ElementSet elements = elements_of(to, bytes) & expected_reads_; elements != 0) {
    writes_.push_back({write_time, write_end_ - 1 + kWriteSettles, elements});
  }
}

Time TileSchedule::end() const {
  if (marks_.empty()) return 0;
  return std::max({kShortestRow, sends_.empty() ? 0 : sends_.back().end,
                   write_end_ == 0 ? 0 : write_end_ - 1 + kWriteSettles});
}

}  // namespace tw::ipu::exchange
