#include "tiled/schedule.h"

#include <algorithm>
#include <map>

#include "tiled/touches.h"

namespace tw::tiled {
namespace {

/// So many tasks that each wait for the same so many others get a join between them.
constexpr std::size_t kFewestJoined = 8;

/// Which buffer last had each byte.
class Occupants {
 public:
  /// Gives the bytes to a buffer, and returns those that lose some.
  std::vector<BufferId> replace(std::int64_t first, std::int64_t end, BufferId buffer) {
    std::vector<BufferId> former;
    auto at = by_end_.upper_bound(first);
    while (at != by_end_.end() && at->second.first < end) {
      former.push_back(at->second.buffer);
      if (at->second.first < first) by_end_.emplace_hint(at, first, at->second);
      if (at->first > end) {
        at->second.first = end;
        break;
      }
      at = by_end_.erase(at);
    }
    by_end_.emplace_hint(at, end, Stretch{first, buffer});
    return former;
  }

 private:
  struct Stretch {
    std::int64_t first;
    BufferId buffer;
  };
  std::map<std::int64_t, Stretch> by_end_;
};

class Scheduler {
 public:
  Scheduler(const Program& program, const Placement& placement)
      : program_(program), placement_(placement), buffers_(program.buffers.size()) {
    schedule_.steps.reserve(program.tasks.size());
  }

  Schedule run() && {
    for (std::size_t task = 0; task < program_.tasks.size();) {
      const OperatorId op = program_.tasks[task].op;
      const Tile& whole = program_.operators[op].whole;
      move_in(whole.out.buffer);
      for (; task < program_.tasks.size() && program_.tasks[task].op == op; ++task)
        add(whole, task);
      // Only now, since the tasks of one operator never wait for one another.
      for (const auto& [touches, bytes, step] : pending_) touches->add(bytes, step);
      pending_.clear();
      crowds_.clear();
    }
    return std::move(schedule_);
  }

 private:
  using Steps = std::vector<std::size_t>;
  struct History {
    Touches reads, writes;
    /// The buffers that had its bytes before. Their tasks follow those of still earlier ones.
    std::optional<std::vector<BufferId>> former;
  };
  struct Pending {
    Touches* touches;
    Footprint bytes;
    std::size_t step;
  };
  struct Crowd {
    std::size_t consumers = 0;
    std::size_t join = 0;
  };

  void move_in(BufferId id) {
    const std::int64_t first = placement_.offsets[id];
    if (!buffers_[id].former)
      buffers_[id].former = occupants_.replace(first, first + program_.buffers[id].bytes(), id);
  }

  Footprint bytes_of(const View& view) const {
    const Footprint at = footprint_of(view.layout);
    const std::int64_t size = size_of(program_.dtype(view));
    return {placement_.offsets[view.buffer] + at.first * size, at.length * size, at.rows,
            at.pitch * size};
  }

  void add(const Tile& whole, std::size_t task) {
    const Box& box = program_.tasks[task].box;
    const std::size_t first_pending = pending_.size();
    producers_.clear();
    for_each_read(whole, box, [this](const View& view) {
      if (!program_.buffers[view.buffer].is_written()) return;
      History& history = buffers_[view.buffer];
      pending_.push_back({&history.reads, bytes_of(view), 0});
      history.writes.find(pending_.back().bytes, found_);
      wait_for_found();
    });

    History& own = buffers_[whole.out.buffer];
    pending_.push_back({&own.writes, bytes_of(whole.out.within(box)), 0});
    find_users(own, pending_.back().bytes);
    for (const BufferId id : own.former.value()) find_users(buffers_[id], pending_.back().bytes);

    drop_implied(producers_);
    for (Pending& touch : std::span(pending_).subspan(first_pending))
      touch.step = schedule_.steps.size();
    schedule_.steps.push_back({task, producers_});
  }

  void find_users(History& history, const Footprint& bytes) {
    history.reads.find(bytes, found_);
    history.writes.find(bytes, found_);
    drop_implied(found_);
    wait_for_found();
  }

  /// N writers and M readers of all that they wrote need N * M edges, or N + M with a join.
  void wait_for_found() {
    Crowd* crowd = found_.size() >= kFewestJoined ? &crowds_[found_] : nullptr;
    if (crowd != nullptr && ++crowd->consumers == kFewestJoined) {
      crowd->join = schedule_.steps.size();
      schedule_.steps.push_back({{}, found_});
    }
    if (crowd != nullptr && crowd->consumers >= kFewestJoined) found_.assign(1, crowd->join);
    producers_.insert(producers_.end(), found_.begin(), found_.end());
    found_.clear();
  }

  /// Leaves each step once, and none that another of them waits for itself.
  void drop_implied(Steps& steps) {
    if (steps.size() < 2) return;
    marks_.resize(schedule_.steps.size());
    ++mark_;
    for (const std::size_t step : steps) {
      for (const std::size_t earlier : schedule_.steps[step].producers) marks_[earlier] = mark_;
    }
    std::erase_if(steps,
                  [&](std::size_t step) { return std::exchange(marks_[step], mark_) == mark_; });
  }

  const Program& program_;
  const Placement& placement_;
  Schedule schedule_;
  IdVector<BufferId, History> buffers_;
  Occupants occupants_;
  std::vector<Pending> pending_;
  std::map<Steps, Crowd> crowds_;
  // These keep their memory from one task to the next.
  Steps found_, producers_;
  std::vector<std::size_t> marks_;
  std::size_t mark_ = 0;
};

}  // namespace

Schedule schedule(const Program& program, const Placement& placement) {
  return Scheduler(program, placement).run();
}

}  // namespace tw::tiled
