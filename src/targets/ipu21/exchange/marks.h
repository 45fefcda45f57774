#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "targets/ipu21/target/instructions.h"

namespace tw::ipu::exchange {

/// The first item that `is_late`, in a list that is usually searched near its end.
template <class Item, class IsLate>
std::size_t first_late(const std::vector<Item>& items, IsLate is_late) {
  std::size_t end = items.size();
  std::size_t step = 1;
  for (; step <= end && is_late(items[end - step]); step *= 2) end -= step;
  const auto first = items.begin() + (step <= end ? end - step + 1 : 0);
  return std::partition_point(first, items.begin() + end,
                              [&](const Item& item) { return !is_late(item); }) -
         items.begin();
}

/// What happens on a tile at one time, and takes an instruction.
struct Mark {
  enum Kind : std::uint8_t {
    kMux = 1,
    kPointer = 2,
    kBothControls = kMux | kPointer,  // The only kinds that can share a time.
    kPairMux = 4,
    kPairedPointer = 8,
    kFormat = 16,
    kSendStart = 32,
    kBaseWrite = 64,
  };
  Time time;
  std::uint8_t kinds = 0;
  std::uint16_t xpic = 0;  // The value of either mux.
  std::uint32_t pic = 0;   // The pointer in words, or the format.

  bool is_control() const { return kinds < kSendStart; }
};

/// One tile's marks, which only ever form a sequence that a row can encode.
class Marks {
 public:
  /// `with_base_writes` only widens the checks, since those take 13 events.
  explicit Marks(bool with_base_writes)
      : reach_(with_base_writes ? isa::kPutEvents + kParityRoom : kParityRoom) {}

  /// Adds a mark if it fits, until the next `confirm` or `cancel`. The caller sets its value.
  Mark* reserve(Time time, Mark::Kind kind, bool may_share = false);
  void confirm() { reserved_.clear(); }
  void cancel();

  Mark& at(Time time) { return marks_[first_from(time)]; }
  void remove(Time time, Mark::Kind kind);
  const std::vector<Mark>& all() const { return marks_; }

 private:
  static constexpr Time kParityRoom = 3;

  std::size_t first_from(Time time) const {
    return first_late(marks_, [=](const Mark& mark) { return mark.time >= time; });
  }

  std::vector<Mark> marks_;  // In time order.
  std::vector<std::pair<Time, Mark::Kind>> reserved_;
  Time reach_;  // Marks further apart than this never get in each other's way.
};

}  // namespace tw::ipu::exchange
