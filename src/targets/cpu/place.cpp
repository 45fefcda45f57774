#include "targets/cpu/place.h"

#include <map>

#include "support/arithmetic.h"

namespace tw::cpu {
namespace {

constexpr std::int64_t kCacheLine = 64;
/// A buffer takes over a freed one up to this many times its size, if there is none of its own.
constexpr std::int64_t kMostSlack = 2;

}  // namespace

/// A buffer takes over a whole freed one, of its own size if possible. A tile then overwrites only
/// its own rows of the old buffer, whose readers it mostly follows anyway; packing buffers tightly
/// would make it wait for other rows.
Placement place(const Program& program) {
  IdVector<BufferId, const Task*> last_user(program.buffers.size());
  for (const Task& task : program.tasks) {
    last_user[task.writes.buffer] = &task;
    for (const View& view : task.reads) last_user[view.buffer] = &task;
  }

  Placement placement{IdVector<BufferId, std::int64_t>(program.buffers.size())};
  IdVector<BufferId, std::int64_t> room(program.buffers.size());  // Zero unless it is live.
  std::multimap<std::int64_t, std::int64_t> freed;  // Size and offset, the oldest of a size first.
  for (const Task& task : program.tasks) {
    const BufferId result = task.writes.buffer;
    if (program.buffers[result].kind == Buffer::Kind::kTemporary && room[result] == 0) {
      const std::int64_t bytes = round_up(program.buffers[result].bytes(), kCacheLine);
      auto slot = freed.lower_bound(bytes);
      if (slot == freed.end() || slot->first > kMostSlack * bytes)
        slot = freed.emplace(bytes, std::exchange(placement.bytes, placement.bytes + bytes));
      std::tie(room[result], placement.offsets[result]) = *slot;
      freed.erase(slot);
    }
    const auto release = [&](BufferId buffer) {
      if (last_user[buffer] == &task && room[buffer] > 0)
        freed.emplace(std::exchange(room[buffer], 0), placement.offsets[buffer]);
    };
    for (const View& view : task.reads) release(view.buffer);
    release(result);
  }
  return placement;
}

}  // namespace tw::cpu
