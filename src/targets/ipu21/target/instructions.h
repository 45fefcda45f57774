#pragma once

#include <cstdint>
#include <span>

#include "targets/ipu21/target/topology.h"

/// The bit layout of the instructions that may appear in an exchange row.
namespace tw::ipu::isa {

using Word = std::uint32_t;

struct Field {
  int shift;
  int bits;

  constexpr Word largest() const { return (1U << bits) - 1; }
  constexpr Word mask() const { return largest() << shift; }
  constexpr Word put(Word value) const { return value << shift; }
  constexpr Word get(Word word) const { return word >> shift & largest(); }
};

/// An instruction's fixed bits, and the field that holds its length in events, less one.
struct Format {
  Word opcode;
  Word opcode_mask;
  Field length;

  constexpr bool matches(Word word) const { return (word & opcode_mask) == opcode; }
  constexpr Time longest() const { return static_cast<Time>(length.largest()) + 1; }
  constexpr Word lasting(Time events) const { return opcode | length.put(events - 1); }
  constexpr Time events(Word word) const { return static_cast<Time>(length.get(word)) + 1; }
};

inline constexpr Format kDelay{0x40A00000, 0xFFF80000, {0, 19}};
inline constexpr Format kDelayPic{0x60000000, 0xFC000000, {19, 7}};
inline constexpr Format kDelayXpic{0x64000000, 0xFC000000, {14, 12}};
inline constexpr Format kSend{0x78000000, 0xF8000000, {21, 6}};
inline constexpr Format kSendOff{0x70000000, 0xF8100000, {21, 6}};
inline constexpr Format kSendPic{0x70100000, 0xF8100000, {21, 6}};
inline constexpr Format kSendPicp{0xF0000000, 0xF0000000, {21, 6}};

inline constexpr Field kSendAddress{3, 18};
inline constexpr Field kDirections{0, 2};
inline constexpr Field kWide{2, 1};  // 64-bit items.
inline constexpr Field kSendOffLengthHigh{14, 6};
inline constexpr Field kSendOffDelta{3, 11};
inline constexpr Time kLongestSendOff = 4096;

inline constexpr Field kPicValue{0, 18};
inline constexpr Field kXpicValue{0, 13};
inline constexpr Field kSelector{18, 1};  // Of delaypic and sendpic.
inline constexpr Field kDelayXpicSelector{13, 1};
inline constexpr Field kSendPicIsPic{19, 1};
inline constexpr Field kSendPicpPicSelector{27, 1};
inline constexpr Field kSecondXpicSelector{31, 1};  // In the second word of sendpicp.
inline constexpr Field kSecondXpicValue{18, 13};

inline constexpr Word kSetzi = 0x19000000;
inline constexpr Word kPutIncomingBase = 0x430080A4;
inline constexpr Word kPutOutgoingBase = 0x430080A7;
inline constexpr Field kRegister{20, 4};
inline constexpr Field kSetziValue{0, 20};
inline constexpr Time kPutEvents = 13;

inline constexpr Word kReturn = 0x43A00000;
inline constexpr Word kNeutralMux = 0x640;

/// Calls `visit(offset, field, is_send)` for each word of a row that holds a send address or a
/// pointer.
template <class Visit>
void for_each_address(std::span<const Word> row, Visit visit) {
  for (std::size_t at = 0; at < row.size(); ++at) {
    const Word word = row[at];
    const bool sets_pic =
        kDelayPic.matches(word) || (kSendPic.matches(word) && kSendPicIsPic.get(word) != 0);
    if (sets_pic && kSelector.get(word) == 0) visit(at, kPicValue, false);
    if ((kSend.matches(word) || kSendPicp.matches(word)) && kDirections.get(word) != 0)
      visit(at, kSendAddress, true);
    if (kSendPicp.matches(word) && ++at < row.size()) visit(at, kPicValue, false);
  }
}

}  // namespace tw::ipu::isa
