#include "targets/ipu21/exchange/encode_row.h"

#include <optional>
#include <utility>

#include "support/error.h"

namespace tw::ipu::exchange {
namespace {

using namespace isa;
using Send = TileSchedule::Send;

constexpr Format kPut{kPutOutgoingBase, ~kRegister.mask(), {0, 0}};
constexpr Word kMovingBaseRegister = 6;
constexpr Word kZeroRegister = 15;

struct Instruction {
  const Format* format;
  Time events;
  Word fields = 0;
  const Send* send = nullptr;  // If it transmits.
  Time first_item = 0;         // Of that send.
  Word second_word = 0;        // Of a sendpicp.

  bool has_address() const { return send && (format == &kSend || format == &kSendPicp); }
};

Word send_control(const Send& send) {
  return send.directions | kWide.put(send.width == Width::kPaired ? 1 : 0);
}

/// Lays instructions end to end, each covering [now, now + events).
class Sequencer {
 public:
  explicit Sequencer(const TileSchedule& schedule) {
    std::ranges::copy_if(schedule.marks(), std::back_inserter(controls_), &Mark::is_control);
    auto send = schedule.sends().begin();
    for (const Mark& mark : schedule.marks()) {
      if (mark.is_control()) continue;
      while (send->directions == 0 || send->start < mark.time) ++send;
      idle_until(mark.time);
      if (mark.kinds == Mark::kSendStart) {
        transmit(*send);
      } else {
        append({&kPut, kPutEvents,
                kRegister.put(send->drift == schedule.main_drift() ? kMovingBaseRegister
                                                                   : kZeroRegister)});
      }
    }
    idle_until(schedule.end());
  }

  std::vector<Instruction> take() && { return std::move(program_); }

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

  void append(Instruction instruction) {
    invariant(instruction.events >= 1, "an instruction at time {} would take no time", now_);
    if (instruction.send) instruction.first_item = now_ - instruction.send->start;
    program_.push_back(instruction);
    words_ += instruction.format == &kSendPicp ? 2 : 1;
    now_ += instruction.events;
  }

  /// Adds a word without moving anything in time, by splitting the latest instruction that is long.
  void split_an_instruction() {
    const auto found = std::find_if(program_.rbegin(), program_.rend(), [](const Instruction& i) {
      return (i.events > 1 && i.format != &kPut) || i.format == &kSendPicp;
    });
    invariant(found != program_.rend() && found->events > 1,
              "the sendpicp at time {} cannot be aligned", now_);
    --found->events;
    const bool acts_at_end = found->format == &kDelayPic || found->format == &kDelayXpic;
    const Instruction filler =
        found->send ? Instruction{&kSendOff, 1, send_control(*found->send), found->send}
                    : Instruction{&kDelay, 1};
    program_.insert(acts_at_end ? std::prev(found.base()) : found.base(), filler);
    ++words_;
  }

  /// Transmits, if there is a `send` to continue.
  void append_sendpicp(const Mark& control, Time until, const Send* send) {
    if (words_ % 2 != 0) split_an_instruction();
    append({&kSendPicp, events_until(until, kSendPicp.longest()), send ? send_control(*send) : 0,
            send, 0, kSecondXpicValue.put(control.xpic) | kPicValue.put(control.pic)});
  }

  void delay_until(Time time) {
    while (now_ < time) append({&kDelay, std::min(time - now_, kDelay.longest())});
  }

  static bool is_xpic(const Mark& control) {
    return control.kinds == Mark::kMux || control.kinds == Mark::kPairMux;
  }
  static Word selector(const Mark& control) {
    return control.kinds == Mark::kPairMux || control.kinds == Mark::kFormat ? 1 : 0;
  }

  void idle_until(Time time) {
    while (const Mark* control = control_before(time)) {
      ++next_;
      if (control->kinds == Mark::kBothControls) {
        delay_until(control->time - 1);
        append_sendpicp(*control, time, nullptr);
        continue;
      }
      const Format& format = is_xpic(*control) ? kDelayXpic : kDelayPic;
      delay_until(control->time - format.longest());
      append({&format, control->time - now_,
              is_xpic(*control) ? kDelayXpicSelector.put(selector(*control)) | control->xpic
                                : kSelector.put(selector(*control)) | control->pic});
    }
    delay_until(time);
  }

  void transmit(const Send& send) {
    append({&kSend, events_until(send.end, kSend.longest()), send_control(send), &send});
    while (now_ < send.end) {
      const Mark* control = control_before(now_ + 1);
      if (!control) {
        append({&kSendOff, events_until(send.end, kLongestSendOff), send_control(send), &send});
        continue;
      }
      ++next_;
      if (control->kinds == Mark::kBothControls) {
        append_sendpicp(*control, send.end, &send);
      } else {
        const Word value = is_xpic(*control) ? control->xpic : kSendPicIsPic.put(1) | control->pic;
        append({&kSendPic, events_until(send.end, kSendPic.longest()),
                kSelector.put(selector(*control)) | value, &send});
      }
    }
  }

  std::vector<Mark> controls_;
  std::size_t next_ = 0;
  Time now_ = 0;
  std::vector<Instruction> program_;
  std::size_t words_ = 0;
};

/// Turns instructions into words, given which sends are made under the moving base.
class Assembler {
 public:
  enum class Base : std::uint8_t { kNever, kAlways, kForMainDrift };

  Assembler(const Traffic& traffic, std::int32_t main_drift, Base use)
      : traffic_(traffic), main_drift_(main_drift), use_(use) {
    if (use == Base::kNever) return;
    // The base is only the distance moved, not an address, so that fixed words stay above it.
    const std::vector<std::int32_t>& drift = traffic.drifts[main_drift];
    const std::int32_t lowest = std::ranges::min(drift);
    for (const std::int32_t moved : drift) base_.push_back(moved - lowest);
  }

  /// Nothing if an address field cannot hold its word's distance from the base.
  std::optional<Row> assemble(const std::vector<Instruction>& program) && {
    row_.words.clear();
    bool first_send = true;
    for (const Instruction& i : program) {
      const Time longest = i.format->longest();  // Only a sendoff lasts longer.
      const Word length = i.format == &kPut ? kPut.opcode
                                            : i.format->lasting((i.events - 1) % longest + 1) |
                                                  kSendOffLengthHigh.put((i.events - 1) / longest);
      row_.words.push_back(length | i.fields);
      if (i.has_address() && !set_address(i)) return {};
      if (i.has_address() && std::exchange(first_send, false) && under_base(*i.send))
        row_.outgoing_base = base_;
      if (i.format == &kSendPicp) row_.words.push_back(i.second_word);
    }
    row_.words.push_back(kReturn);
    if (use_ != Base::kNever) row_.m6 = base_;
    return std::move(row_);
  }

 private:
  bool under_base(const Send& send) const {
    return use_ == Base::kAlways || (use_ == Base::kForMainDrift && send.drift == main_drift_);
  }

  /// Each instruction with an address holds that of its own first item.
  bool set_address(const Instruction& instruction) {
    const Send& send = *instruction.send;
    const std::int64_t size = index_of(send.width);
    const bool moves = send.drift != Transfer::kStationary;
    values_.clear();
    for (int i = 0; i < (moves || under_base(send) ? traffic_.iterations : 1); ++i) {
      const std::int64_t distance = send.address + instruction.first_item * size +
                                    (moves ? traffic_.drifts[send.drift][i] : 0) -
                                    (under_base(send) ? base_[i] : 0);
      if (distance < 0 || distance % size != 0) return false;
      values_.push_back(row_.words.back() | kSendAddress.put(distance / size));
    }
    row_.words.back() = values_[0];
    if (std::ranges::count(values_, values_[0]) == std::ssize(values_)) return true;
    Patch& patch = row_.patches.emplace_back(
        Patch{static_cast<std::uint32_t>(row_.words.size() - 1), values_[0],
              static_cast<std::int32_t>(values_[1] - values_[0])});
    for (int i = 0; i < std::ssize(values_); ++i) {
      if (patch.value(i) != values_[i]) patch.values = values_;
    }
    return true;
  }

  const Traffic& traffic_;
  std::int32_t main_drift_;
  Base use_;
  std::vector<Address> base_;
  std::vector<Word> values_;
  Row row_;
};

}  // namespace

Row encode_row(const TileSchedule& schedule, const Traffic& traffic, bool moving_base) {
  using Base = Assembler::Base;
  const std::vector<Instruction> program = Sequencer(schedule).take();
  const auto assemble = [&](Base use) {
    return Assembler(traffic, schedule.main_drift(), use).assemble(program);
  };
  if (schedule.switches_bases()) return assemble(Base::kForMainDrift).value();
  Row patched = assemble(Base::kNever).value();
  if (!moving_base || patched.patches.empty()) return patched;
  std::optional<Row> based = assemble(Base::kAlways);
  return based && based->patches.size() < patched.patches.size() ? std::move(*based)
                                                                 : std::move(patched);
}

}  // namespace tw::ipu::exchange
