#include "ipu/exchange/encode_row.h"

#include "support/error.h"

namespace tw::ipu::exchange {
namespace {

using namespace isa;
using Mark = TileSchedule::Mark;
using Send = TileSchedule::Send;

struct Instruction {
  const Format* format;
  Time events;
  Word fields = 0;
  const Send* send = nullptr;  // If it transmits.
  Word second_word = 0;        // Of a sendpicp.
};

/// Lays instructions end to end, each covering [now, now + events).
class Encoder {
 public:
  Encoder(const TileSchedule& schedule, const Traffic& traffic) : traffic_(traffic) {
    for (const Mark& mark : schedule.marks()) {
      if (mark.kinds != Mark::kSendStart) controls_.push_back(mark);
    }
    for (const Send& send : schedule.sends()) {
      idle_until(send.start);
      transmit(send);
    }
    idle_until(schedule.end());
  }

  Row assemble() && {
    row_.words.clear();
    row_.words.reserve(words_ + 1);
    for (const Instruction& i : program_) {
      const Time longest = i.format->longest();  // Only a sendoff lasts longer.
      row_.words.push_back(i.format->lasting((i.events - 1) % longest + 1) |
                           kSendOffLengthHigh.put((i.events - 1) / longest) | i.fields);
      if (i.send && (i.format == &kSend || i.format == &kSendPicp))
        follow_drift(row_.words.size() - 1, *i.send);
      if (i.format == &kSendPicp) row_.words.push_back(i.second_word);
    }
    row_.words.push_back(kReturn);
    return std::move(row_);
  }

 private:
  /// The next control, if its instruction starts before `time`.
  const Mark* control_before(Time time) const {
    return next_ < controls_.size() && controls_[next_].time - 1 < time ? &controls_[next_]
                                                                        : nullptr;
  }

  /// Events until the next control's instruction or until `time`, and at most `longest`.
  Time events_until(Time time, Time longest) const {
    const Mark* control = control_before(time);
    return std::min(longest, (control ? control->time - 1 : time) - now_);
  }

  void append(const Instruction& instruction) {
    invariant(instruction.events >= 1, "an instruction at time {} would take no time", now_);
    program_.push_back(instruction);
    words_ += instruction.format == &kSendPicp ? 2 : 1;
    now_ += instruction.events;
  }

  /// Adds a word without moving anything in time, by splitting the latest instruction that is long.
  void split_an_instruction() {
    const auto found = std::find_if(program_.rbegin(), program_.rend(), [](const Instruction& i) {
      return i.events > 1 || i.format == &kSendPicp;
    });
    invariant(found != program_.rend() && found->events > 1,
              "the sendpicp at time {} cannot be aligned", now_);
    --found->events;
    const bool acts_at_end = found->format == &kDelayPic || found->format == &kDelayXpic;
    const Instruction filler = found->send
                                   ? Instruction{&kSendOff, 1, found->send->directions, found->send}
                                   : Instruction{&kDelay, 1};
    program_.insert(acts_at_end ? std::prev(found.base()) : found.base(), filler);
    ++words_;
  }

  /// Transmits, if there is a `send` to continue.
  void append_sendpicp(const Mark& control, Time until, const Send* send) {
    if (words_ % 2 != 0) split_an_instruction();
    append({&kSendPicp, events_until(until, kSendPicp.longest()), send ? address_fields(*send) : 0,
            send, kSecondXpicValue.put(control.mux) | kPicValue.put(control.pointer / kWordBytes)});
  }

  void delay_until(Time time) {
    while (now_ < time) append({&kDelay, std::min(time - now_, kDelay.longest())});
  }

  void idle_until(Time time) {
    while (const Mark* control = control_before(time)) {
      ++next_;
      if (control->kinds == Mark::kBothControls) {
        delay_until(control->time - 1);
        append_sendpicp(*control, time, nullptr);
        continue;
      }
      const bool mux = control->kinds == Mark::kMux;
      const Format& format = mux ? kDelayXpic : kDelayPic;
      delay_until(control->time - format.longest());
      append({&format, control->time - now_, mux ? control->mux : control->pointer / kWordBytes});
    }
    delay_until(time);
  }

  /// Each instruction with an address holds that of its own first item.
  Word address_fields(const Send& send) const {
    return kSendAddress.put(send.address / kWordBytes + now_ - send.start) | send.directions;
  }

  void transmit(const Send& send) {
    append({&kSend, events_until(send.end, kSend.longest()), address_fields(send), &send});
    while (now_ < send.end) {
      const Mark* control = control_before(now_ + 1);
      if (!control) {
        append({&kSendOff, events_until(send.end, kLongestSendOff), send.directions, &send});
        continue;
      }
      ++next_;
      if (control->kinds == Mark::kBothControls) {
        append_sendpicp(*control, send.end, &send);
      } else {
        const Word fields = control->kinds == Mark::kMux
                                ? control->mux
                                : kSendPicIsPic.put(1) | control->pointer / kWordBytes;
        append({&kSendPic, events_until(send.end, kSendPic.longest()), fields, &send});
      }
    }
  }

  void follow_drift(std::size_t offset, const Send& send) {
    if (send.drift == Transfer::kStationary) return;
    const std::vector<std::int32_t>& drift = traffic_.drifts[send.drift];
    const auto moved = [&](std::int32_t bytes) {
      return kSendAddress.put(static_cast<Word>(bytes / kWordBytes));
    };
    Patch patch{static_cast<std::uint32_t>(offset), row_.words[offset],
                static_cast<std::int32_t>(moved(drift[1]))};
    std::vector<Word> values;
    bool stepped = true;
    for (int i = 0; i < std::ssize(drift); ++i)
      stepped &= values.emplace_back(patch.initial + moved(drift[i])) == patch.value(i);
    if (!stepped) patch.values = std::move(values);
    row_.patches.push_back(std::move(patch));
  }

  const Traffic& traffic_;
  std::vector<Mark> controls_;
  std::size_t next_ = 0;
  Time now_ = 0;
  std::vector<Instruction> program_;
  std::size_t words_ = 0;
  Row row_;
};

}  // namespace

Row encode_row(const TileSchedule& schedule, const Traffic& traffic) {
  return Encoder(schedule, traffic).assemble();
}

}  // namespace tw::ipu::exchange
