#pragma once

#include <tilewright/access.h>

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <vector>

namespace tw::runtime {

/// Infers read-after-write, write-after-read and write-after-write order, exactly to the byte.
///
///   add(0, {write [0, 8)})  -> {}
///   add(1, {read  [4, 12)}) -> {0}
///   add(2, {write [0, 6)})  -> {0, 1}
///
/// An edge that others imply may be left out. One thread uses a tracker.
class DependencyTracker {
 public:
  /// Makes an empty task that follows `producers`, and returns its id.
  using MakeJoin = std::function<TaskId(std::span<const TaskId> producers)>;

  /// A view of more rows is refused, since each row is tracked by itself.
  static constexpr std::size_t kMostRows = std::size_t{1} << 24;

  DependencyTracker();
  DependencyTracker(const DependencyTracker&) = delete;
  DependencyTracker& operator=(const DependencyTracker&) = delete;

  /// Returns the tasks that `task` must follow, `after` among them: each once, in no set order,
  /// valid until the next call. Ids must rise. Throws RuntimeError, and changes nothing, for an
  /// access that wraps around the address space or has too many rows.
  std::span<const TaskId> add(TaskId task, std::span<const Access> accesses,
                              std::span<const TaskId> after = {});

  /// N writers of the parts of a buffer and M readers of all of it need N * M edges, or N + M with
  /// an empty task between them. A back end that wants the latter calls `add_joins` between tasks
  /// whenever this is true. The order that results is the same.
  bool wants_joins() const { return !crowded_.empty() || !often_read_.empty(); }
  void add_joins(const MakeJoin& make_join);

  /// Tasks before `task` have ended. They are no longer returned, and their memory is reused.
  void retire_before(TaskId task) { horizon_ = task; }

  /// A failed task is still returned once retired, so that what follows it can be cancelled.
  /// Ids must rise.
  void mark_failed(TaskId task);
  bool has_failed(TaskId task) const;
  void clear_failures() { failed_.clear(); }

  /// Drops the history of bytes that now hold something new. Their tasks must have retired.
  void forget(std::uintptr_t address, std::size_t bytes);

  /// Counts the ranges now tracked, which is what the memory use follows.
  std::size_t size() const;

 private:
  struct Range {
    std::uintptr_t begin;
    std::uintptr_t end;
  };

  /// Bytes with one history. A segment with `parts` is a group: it stands in for them while they
  /// are only read together, and its writer is a join of theirs.
  struct Segment {
    Range range{};
    TaskId writer{};
    std::vector<TaskId> readers;   // Since the writer.
    std::uint32_t wide_reads = 0;  // Since the writer, reads that walked over many segments.
    std::uint32_t leaves = 1;      // Plain segments inside it, at any depth.
    std::vector<Segment> parts;
    TaskId newest_inside{};  // No part names a later task.
  };
  using Segments = std::map<std::uintptr_t, Segment>;  // Disjoint, and keyed by their ends.
  using Position = Segments::iterator;

  bool remembers(TaskId task) const;
  bool is_stale(const Segment& segment) const;
  void depend_on(TaskId producer);
  void add_slowly(const Access& access, Position& finger);
  void read(Range range, Position& finger);
  void write(Range range, Position& finger);
  void read(Segment& segment);
  void write(Segment& segment);
  void make_room_for_reader(std::vector<TaskId>& readers) const;

  Position seek(std::uintptr_t address, Position finger);
  Position carve(Position at, Range range, bool writes);
  Position split(Position at, std::uintptr_t address);
  void merge_into(Position last, std::uintptr_t begin);
  Position dissolve(Position group);
  Position insert(Position before, Range range);
  Position erase(Position at);
  Position& shortcut(std::uintptr_t begin);
  void tidy();
  void sweep();

  /// Returns one id that stands for all of `tasks`.
  using Join = std::function<TaskId(std::vector<TaskId> tasks)>;
  void join_readers(Range range, const Join& join);
  void group_segments(Range range, const Join& join);
  void adopt(Segment& whole, Segment part) const;
  Position group(Position first, Position after, const Join& join);

  Segments segments_;
  std::vector<Segments::node_type> spare_nodes_;
  std::size_t sweep_at_;
  std::size_t tidy_at_ = 0;
  std::vector<Range> crowded_;     // Where the last task copied long lists of readers.
  std::vector<Range> often_read_;  // Where it walked over many segments, as others had.

  // Two ways around the tree search: by a hash of a segment's first address, and from where the
  // previous task's argument in the same place ended. Unset entries hold segments_.end().
  std::vector<Position> shortcuts_;
  int shortcut_shift_ = 0;
  std::array<Position, 8> fingers_;

  TaskId horizon_{};
  TaskId first_failed_{};
  std::vector<bool> failed_;  // From first_failed_ on.

  // The task being added.
  TaskId task_{};
  std::vector<TaskId> producers_;  // The first producer_count_ of them.
  std::uint32_t producer_count_ = 0;
  std::array<std::uint32_t, 256> place_by_low_byte_{};  // Into producers_; may be stale.
  bool may_repeat_ = false;
};

}  // namespace tw::runtime
