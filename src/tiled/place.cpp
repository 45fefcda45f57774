#include "tiled/place.h"

#include <map>

#include "support/arithmetic.h"

namespace tw::tiled {
namespace {

constexpr std::int64_t kCacheLine = 64;
/// A buffer takes over a freed one up to this many times its size, if there is none of its own.
constexpr std::int64_t kMostSlack = 2;
/// A buffer that just misses a freed one is taken to be growing, and gets this share more than it
/// needs. The slots of a tensor that grows step by step then add up to a few times the last.
constexpr std::int64_t kGrowthShare = 4;

/// A buffer takes over a whole freed one, of its own size if possible. A tile then overwrites only
/// its own rows of the old buffer, whose readers it mostly follows anyway; packing buffers tightly
/// would make it wait for other rows.
class Slots {
 public:
  struct Slot {
    std::int64_t bytes = 0;
    std::int64_t offset = 0;
  };

  explicit Slots(std::int64_t unshared_bytes) : unshared_bytes_(unshared_bytes) {}

  Slot take(std::int64_t bytes) {
    if (end_ + bytes <= unshared_bytes_) return {bytes, std::exchange(end_, end_ + bytes)};
    const auto fit = freed_.lower_bound(bytes);
    if (fit != freed_.end() && fit->first <= kMostSlack * bytes) {
      const Slot slot{fit->first, fit->second};
      freed_.erase(fit);
      return slot;
    }
    const std::int64_t spare = round_up(bytes / kGrowthShare, kCacheLine);
    if (fit != freed_.begin() && std::prev(fit)->first + spare > bytes) bytes += spare;
    return {bytes, std::exchange(end_, end_ + bytes)};
  }
  void free(const Slot& slot) { freed_.emplace(slot.bytes, slot.offset); }
  std::int64_t end() const { return end_; }

 private:
  std::int64_t unshared_bytes_;
  std::multimap<std::int64_t, std::int64_t> freed_;  // Size and offset, the oldest of a size first.
  std::int64_t end_ = 0;
};

/// The two directions of a recurrent layer are each one chain of tasks. They run side by side only
/// if the second overwrites nothing of the first's. So it counts as a user of all since the first.
void keep_directions_apart(const Program& program, std::vector<std::vector<BufferId>>& used) {
  std::optional<std::size_t> forward;
  for (const OperatorId id : program.operators.ids()) {
    const auto* recurrence = std::get_if<Recurrence>(&program.operators[id].whole.work);
    if (recurrence == nullptr) continue;
    const std::size_t op = index_of(id);
    const bool backwards = recurrence->form.backwards;
    for (std::size_t earlier = forward.value_or(op); backwards && earlier < op; ++earlier)
      used[op].insert(used[op].begin(), used[earlier].begin(), used[earlier].end());
    forward = backwards ? std::nullopt : std::optional(op);
  }
}

}  // namespace

Placement place(const Program& program, std::int64_t unshared_bytes) {
  std::vector<std::vector<BufferId>> used;  // By each operator, with its result last.
  for (const Operator& op : program.operators) {
    std::vector<BufferId>& buffers = used.emplace_back();
    for_each_read(op.whole, {}, [&](const View& view) { buffers.push_back(view.buffer); });
    buffers.push_back(op.whole.out.buffer);
  }
  keep_directions_apart(program, used);
  IdVector<BufferId, std::size_t> last_user(program.buffers.size());
  for (std::size_t op = 0; op < used.size(); ++op) {
    for (const BufferId id : used[op]) last_user[id] = op;
  }

  Placement placement{IdVector<BufferId, std::int64_t>(program.buffers.size())};
  IdVector<BufferId, Slots::Slot> live(program.buffers.size());
  Slots slots(unshared_bytes);
  for (std::size_t op = 0; op < used.size(); ++op) {
    const BufferId result = used[op].back();
    if (program.buffers[result].kind == Buffer::Kind::kTemporary && live[result].bytes == 0) {
      live[result] = slots.take(round_up(program.buffers[result].bytes(), kCacheLine));
      placement.offsets[result] = live[result].offset;
    }
    for (const BufferId id : used[op]) {
      if (last_user[id] == op && live[id].bytes > 0) slots.free(std::exchange(live[id], {}));
    }
  }
  std::int64_t end = placement.bytes = slots.end();
  for (const BufferId id : program.buffers.ids()) {
    if (program.buffers[id].is_written() && program.buffers[id].kind != Buffer::Kind::kTemporary)
      placement.offsets[id] =
          std::exchange(end, end + round_up(program.buffers[id].bytes(), kCacheLine));
  }
  return placement;
}

}  // namespace tw::tiled
