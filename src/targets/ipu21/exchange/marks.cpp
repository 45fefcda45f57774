#include "targets/ipu21/exchange/marks.h"

namespace tw::ipu::exchange {
namespace {

/// A control at time t is an instruction in event t - 1, which a `send` or a base write may need
/// for itself. Two controls at once are a sendpicp, which must lie on an 8-byte boundary; keeping
/// the two events before it clear leaves an instruction there that can be split to fix the parity.
bool can_follow(const Mark& earlier, const Mark& later) {
  const Time busy_until = earlier.time + (earlier.kinds == Mark::kBaseWrite   ? isa::kPutEvents
                                          : earlier.kinds == Mark::kSendStart ? 1
                                                                              : 0);
  const Time needed_from = later.time - (later.kinds == Mark::kBothControls ? 3
                                         : later.is_control()               ? 1
                                                                            : 0);
  return needed_from >= busy_until;
}

}  // namespace

Mark* Marks::reserve(Time time, Mark::Kind kind, bool may_share) {
  const std::size_t at = first_from(time);
  const bool shares = at < marks_.size() && marks_[at].time == time;
  const Mark mark{time, static_cast<std::uint8_t>(shares ? marks_[at].kinds | kind : kind)};
  if (shares && (!may_share || mark.kinds != Mark::kBothControls || time < kParityRoom))
    return nullptr;
  for (std::size_t i = at; i > 0 && marks_[i - 1].time >= time - reach_; --i) {
    if (!can_follow(marks_[i - 1], mark)) return nullptr;
  }
  for (std::size_t i = shares ? at + 1 : at; i < marks_.size() && marks_[i].time <= time + reach_;
       ++i) {
    if (!can_follow(mark, marks_[i])) return nullptr;
  }
  if (shares) {
    marks_[at].kinds = mark.kinds;
  } else {
    marks_.insert(marks_.begin() + at, mark);
  }
  reserved_.emplace_back(time, kind);
  return &marks_[at];
}

void Marks::remove(Time time, Mark::Kind kind) {
  const auto mark = marks_.begin() + first_from(time);
  mark->kinds &= ~kind;
  if (mark->kinds == 0) marks_.erase(mark);
}

void Marks::cancel() {
  for (const auto& [time, kind] : reserved_) remove(time, kind);
  reserved_.clear();
}

}  // namespace tw::ipu::exchange
