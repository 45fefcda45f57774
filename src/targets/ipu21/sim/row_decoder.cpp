#include "targets/ipu21/sim/row_decoder.h"

#include <algorithm>
#include <optional>

#include "support/error.h"

namespace tw::ipu::sim {
namespace {

using namespace isa;

constexpr Time kLongestRow = Time{1} << 30;

class Decoder {
 public:
  Decoder(const RowEntry& row, const Machine& machine, RowEffects& effects)
      : machine_(machine),
        row_(row),
        out_(effects),
        incoming_base_(row.incoming_base),
        outgoing_base_(row.outgoing_base),
        m6_(row.m6) {}

  void run() {
    require(row_.words.back() == kReturn, "the row does not end with a return");
    in_context([&] { return fmt::format("word {} ({:#010x})", pc_, row_.words[pc_]); },
               [&] {
                 for (; pc_ + 1 < row_.words.size(); ++pc_) {
                   execute(row_.words[pc_]);
                   require(now_ < kLongestRow, "the row lasts past the limit of {} events",
                           kLongestRow);
                 }
               });
    require(now_ == 0 || now_ >= kShortestRow, "an active row lasts {} events; the least is {}",
            now_, kShortestRow);
    for (const Patch& patch : row_.patches) {
      require(std::ranges::binary_search(address_words_, patch.offset),
              "word {} is patched, but holds no send address", patch.offset);
    }
    out_.end = now_;
  }

 private:
  /// What sendoff and sendpic would continue.
  enum class Sending : std::uint8_t { kNothing, kSilence, kStream };

  void execute(Word word) {
    if (kDelayPic.matches(word)) {
      now_ += kDelayPic.events(word);
      set_pic(now_, kSelector.get(word), kPicValue.get(word));
    } else if (kDelayXpic.matches(word)) {
      now_ += kDelayXpic.events(word);
      set_xpic(now_, kDelayXpicSelector.get(word), kXpicValue.get(word));
    } else if (kSendPic.matches(word)) {
      sendpic(word);
    } else if (kSend.matches(word)) {
      send(word);
    } else if (kSendPicp.matches(word)) {
      sendpicp(word);
    } else if (kSendOff.matches(word)) {
      sendoff(word);
    } else if (kDelay.matches(word)) {
      now_ += kDelay.events(word);
    } else {
      set_register(word);
    }
  }

  void set_pic(Time time, Word selector, Word value, bool by_sendpicp = false) {
    if (selector != 0) return out_.format.push_back({time, value});
    const std::int64_t address = std::int64_t{incoming_base_} + std::int64_t{kWordBytes} * value;
    out_.pointer.push_back(
        {time, static_cast<Address>(std::clamp<std::int64_t>(address, 1, kAddressLimit)),
         by_sendpicp});
  }

  void set_xpic(Time time, Word selector, Word value) {
    (selector != 0 ? out_.pair_mux : out_.mux).push_back({time, value});
  }

  void stay_silent(Word word, Time events) {
    require(kWide.get(word) == 0, "a 64-bit send drives no direction");
    sending_ = Sending::kSilence;
    now_ += events;
  }

  void transmit(std::int64_t address, int item_bytes, Word directions, Time items) {
    const std::int64_t bytes = std::int64_t{items} * item_bytes;
    require(machine_.in_sram(address, bytes) && address % item_bytes == 0,
            "a send from {:#x} is misaligned or leaves SRAM", address);
    Stream* last = out_.streams.empty() ? nullptr : &out_.streams.back();
    if (last && last->end == now_ && next_item_ == address && last->item_bytes == item_bytes &&
        last->directions == directions) {
      last->end += items;
    } else {
      out_.streams.push_back({now_, now_ + items, static_cast<Address>(address),
                              static_cast<std::uint8_t>(item_bytes),
                              static_cast<std::uint8_t>(directions)});
    }
    next_item_ = address + bytes;
    sending_ = Sending::kStream;
    now_ += items;
  }

  const Stream& open_stream() const {
    require(sending_ == Sending::kStream, "there is no stream to continue");
    return out_.streams.back();
  }

  static int item_bytes(Word word) { return kWide.get(word) != 0 ? 2 * kWordBytes : kWordBytes; }

  void send(Word word) {
    if (kDirections.get(word) == 0) return stay_silent(word, kSend.events(word));
    if (!row_.patches.empty()) address_words_.push_back(pc_);
    transmit(outgoing_base_ + std::int64_t{item_bytes(word)} * kSendAddress.get(word),
             item_bytes(word), kDirections.get(word), kSend.events(word));
  }

  void sendoff(Word word) {
    require(kSendOffDelta.get(word) == 0, "sendoff has a delta, whose meaning is unknown");
    const Time events = kSendOff.events(word) +
                        static_cast<Time>(kSendOffLengthHigh.get(word)) * kSendOff.longest();
    if (kDirections.get(word) == 0) return stay_silent(word, events);
    require(open_stream().item_bytes == item_bytes(word),
            "sendoff changes the width of the stream");
    transmit(next_item_, item_bytes(word), kDirections.get(word), events);
  }

  void sendpic(Word word) {
    if (kSendPicIsPic.get(word) != 0) {
      set_pic(now_ + 1, kSelector.get(word), kPicValue.get(word));
    } else {
      require(kPicValue.get(word) == kXpicValue.get(word), "sendpic has reserved bits set");
      set_xpic(now_ + 1, kSelector.get(word), kXpicValue.get(word));
    }
    if (sending_ == Sending::kSilence) return stay_silent(0, kSendPic.events(word));
    transmit(next_item_, open_stream().item_bytes, open_stream().directions, kSendPic.events(word));
  }

  void sendpicp(Word word) {
    require(pc_ % 2 == 0, "sendpicp is not on an 8-byte boundary");
    require(pc_ + 2 < row_.words.size(), "sendpicp has no second word");
    const Word second = row_.words[pc_ + 1];
    require(kSendPicpPicSelector.get(word) == 0 && kSecondXpicSelector.get(second) == 0,
            "sendpicp cannot set the pair mux or the format");
    set_xpic(now_ + 1, 0, kSecondXpicValue.get(second));
    set_pic(now_ + 1, 0, kPicValue.get(second), true);
    send(word);
    ++pc_;
  }

  void set_register(Word word) {
    const Word number = kRegister.get(word);
    const Word opcode = word & ~kRegister.mask();
    if ((opcode & ~kSetziValue.mask()) == kSetzi) {
      require(number == 6 || number == 8, "a row may set only m6 and m8");
      (number == 6 ? m6_ : m8_) = kSetziValue.get(word);
      ++now_;
      return;
    }
    require(opcode == kPutIncomingBase || opcode == kPutOutgoingBase,
            "this is no exchange instruction");
    const std::optional<Address> value = number == 6    ? m6_
                                         : number == 8  ? m8_
                                         : number == 15 ? std::optional<Address>(0)
                                                        : std::nullopt;
    require(value.has_value(), "register m{} has no known value", number);
    if (opcode == kPutOutgoingBase) {
      outgoing_base_ = *value;
      sending_ = Sending::kNothing;
    } else {
      incoming_base_ = *value;
      out_.pointer.push_back({now_, PointerSetting::kUndefined, false});
    }
    now_ += kPutEvents;
  }

  const Machine& machine_;
  const RowEntry& row_;
  RowEffects& out_;
  std::uint32_t pc_ = 0;
  Time now_ = 0;
  Sending sending_ = Sending::kNothing;
  std::int64_t next_item_ = 0;
  Address incoming_base_;
  Address outgoing_base_;
  std::optional<Address> m6_;
  std::optional<Address> m8_;
  std::vector<std::uint32_t> address_words_;
};

}  // namespace

void decode_row(const RowEntry& row, const Machine& machine, RowEffects& effects) {
  effects.end = 0;
  effects.streams.clear();
  effects.mux.clear();
  effects.pair_mux.clear();
  effects.format.clear();
  effects.pointer.clear();
  if (!row.words.empty()) Decoder(row, machine, effects).run();
}

void apply_patches(std::span<const Patch> patches, int iteration, std::span<Word> words) {
  for (const Patch& patch : patches) {
    require(((patch.value(iteration) ^ patch.value(0)) & ~kSendAddress.mask()) == 0,
            "the patch of word {} changes more than its address", patch.offset);
    words[patch.offset] = patch.value(iteration);
  }
}

}  // namespace tw::ipu::sim
