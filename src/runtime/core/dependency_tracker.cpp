#include "runtime/core/dependency_tracker.h"

#include <tilewright/runtime_error.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <string>
#include <utility>

namespace tw::runtime {
namespace {

constexpr TaskId kNoTask{std::numeric_limits<std::uint64_t>::max()};

constexpr std::size_t kFewestShortcuts = 1024;
/// Retired segments stay until there are this many, since programs return to the same ranges.
constexpr std::size_t kFewestToSweep = 16384;
/// An access that leaves more segments than this with one history merges them. Fewer are cheaper to
/// keep than to cut again.
constexpr std::size_t kMostKeptApart = 8;
/// A read is wide if it walks over more segments than this.
constexpr std::size_t kWideRead = 48;
/// Wide reads of a segment before it is grouped, which costs about as much as that many walks.
constexpr std::uint32_t kReadsBeforeGrouping = 32;
constexpr std::size_t kFewestParts = 8;
constexpr std::size_t kMostParts = 3 * kFewestParts;
/// A longer list of readers is replaced by a join once it has been copied.
constexpr std::size_t kMostCopiedReaders = 16;

std::uint64_t number(TaskId task) { return static_cast<std::uint64_t>(task); }

bool is_contiguous(const Access& access) {
  return access.rows == 1 || access.pitch <= access.row_bytes;
}

void check(const Access& access) {
  if (access.rows == 0 || access.row_bytes == 0) return;
  const std::uintptr_t room = std::numeric_limits<std::uintptr_t>::max() - access.address;
  if (access.row_bytes > room ||
      (access.rows > 1 && access.pitch > (room - access.row_bytes) / (access.rows - 1))) {
    throw RuntimeError("a view runs past the end of the address space");
  }
  if (!is_contiguous(access) && access.rows > DependencyTracker::kMostRows) {
    throw RuntimeError("a strided view has " + std::to_string(access.rows) +
                       " rows, and the limit is " + std::to_string(DependencyTracker::kMostRows));
  }
}

void sort_and_drop_repeats(std::vector<TaskId>& tasks) {
  std::sort(tasks.begin(), tasks.end());
  tasks.erase(std::unique(tasks.begin(), tasks.end()), tasks.end());
}

}  // namespace

DependencyTracker::DependencyTracker() : sweep_at_(kFewestToSweep) {
  tidy();
  fingers_.fill(segments_.end());
}

std::span<const TaskId> DependencyTracker::add(TaskId task, std::span<const Access> accesses,
                                               std::span<const TaskId> after) {
  for (const Access& access : accesses) {
    if (access.rows != 1 || access.address + access.row_bytes < access.address) check(access);
  }
  if (segments_.size() >= tidy_at_) tidy();
  task_ = task;
  producer_count_ = 0;
  crowded_.clear();
  often_read_.clear();
  may_repeat_ = false;

  for (const TaskId producer : after) depend_on(producer);
  for (std::size_t i = 0; i < accesses.size(); ++i) {
    const Access& access = accesses[i];
    // Most accesses are to just the bytes of an earlier one.
    const auto at = shortcut(access.address);
    if (at == segments_.end() || access.rows != 1 || at->second.range.begin != access.address ||
        at->second.range.end != access.address + access.row_bytes || at->second.leaves != 1) {
      add_slowly(access, fingers_[i % fingers_.size()]);
    } else if (access.writes) {
      write(at->second);
    } else {
      read(at->second);
    }
  }
  if (!may_repeat_) return {producers_.data(), producer_count_};
  producers_.resize(producer_count_);
  sort_and_drop_repeats(producers_);
  return producers_;
}

void DependencyTracker::mark_failed(TaskId task) {
  if (failed_.empty()) first_failed_ = task;
  failed_.resize(number(task) - number(first_failed_) + 1);
  failed_.back() = true;
}

bool DependencyTracker::has_failed(TaskId task) const {
  const std::uint64_t index = number(task) - number(first_failed_);
  return index < failed_.size() && failed_[index];
}

void DependencyTracker::forget(std::uintptr_t address, std::size_t bytes) {
  const std::uintptr_t end = address + bytes;
  auto at = segments_.upper_bound(address);
  while (address < end) {
    at = carve(at, {address, end}, true);
    address = at->first;
    at = erase(at);
  }
}

std::size_t DependencyTracker::size() const {
  std::size_t leaves = 0;
  for (const auto& entry : segments_) leaves += entry.second.leaves;
  return leaves;
}

// Hazards.

inline bool DependencyTracker::remembers(TaskId task) const {
  return task >= horizon_ ? task != kNoTask : !failed_.empty() && has_failed(task);
}

bool DependencyTracker::is_stale(const Segment& segment) const {
  // The newest reader is the likeliest to be live.
  return !remembers(segment.writer) &&
         std::none_of(segment.readers.rbegin(), segment.readers.rend(),
                      [this](TaskId reader) { return remembers(reader); });
}

inline void DependencyTracker::depend_on(TaskId producer) {
  // One comparison rules out retired tasks, this one, and kNoTask.
  const bool live = number(producer) - number(horizon_) < number(task_) - number(horizon_);
  if (!live && (failed_.empty() || !has_failed(producer))) return;
  const auto low_byte = [](TaskId task) { return static_cast<std::uint8_t>(task); };
  std::uint32_t& place = place_by_low_byte_[low_byte(producer)];
  if (place < producer_count_) {
    if (producers_[place] == producer) return;
    may_repeat_ |= low_byte(producers_[place]) == low_byte(producer);
  }
  if (producer_count_ == producers_.size()) [[unlikely]]
    producers_.resize(2 * producers_.size() + 16);
  place = producer_count_++;
  producers_[place] = producer;
}

inline void DependencyTracker::read(Segment& segment) {
  depend_on(segment.writer);
  std::vector<TaskId>& readers = segment.readers;
  if (readers.size() == readers.capacity()) make_room_for_reader(readers);
  readers.push_back(task_);
}

inline void DependencyTracker::write(Segment& segment) {
  // Each reader follows the writer already.
  if (segment.readers.empty()) depend_on(segment.writer);
  for (const TaskId reader : segment.readers) depend_on(reader);
  segment.readers.clear();
  segment.writer = task_;
  segment.wide_reads = 0;
}

[[gnu::noinline]] void DependencyTracker::add_slowly(const Access& access, Position& finger) {
  if (access.rows == 0 || access.row_bytes == 0) return;
  const bool whole = is_contiguous(access);
  const std::size_t runs = whole ? 1 : access.rows;
  const std::size_t bytes = access.row_bytes + (whole ? (access.rows - 1) * access.pitch : 0);
  for (std::size_t run = 0; run < runs; ++run) {
    const std::uintptr_t begin = access.address + run * access.pitch;
    access.writes ? write({begin, begin + bytes}, finger) : read({begin, begin + bytes}, finger);
  }
}

void DependencyTracker::read(Range range, Position& finger) {
  std::size_t walked = 0;
  std::size_t often_walked = 0;
  bool all_stale = true;
  auto at = seek(range.begin, finger);
  for (std::uintptr_t from = range.begin;; from = at->first, ++at) {
    at = carve(at, {from, range.end}, false);
    Segment& segment = at->second;
    all_stale = all_stale && segment.leaves == 1 && is_stale(segment);
    read(segment);
    if (++walked > kWideRead && ++segment.wide_reads >= kReadsBeforeGrouping) ++often_walked;
    if (at->first == range.end) break;
  }
  finger = at;
  if (all_stale && walked > kMostKeptApart) {
    merge_into(at, range.begin);
  } else if (often_walked > 0 && 2 * often_walked > walked - kWideRead) {
    often_read_.push_back(range);
  }
}

void DependencyTracker::write(Range range, Position& finger) {
  std::size_t walked = 0;
  auto at = seek(range.begin, finger);
  for (std::uintptr_t from = range.begin;; from = at->first, ++at) {
    at = carve(at, {from, range.end}, true);
    write(at->second);
    ++walked;
    if (at->first == range.end) break;
  }
  if (walked > kMostKeptApart) merge_into(at, range.begin);
  finger = at;
}

void DependencyTracker::make_room_for_reader(std::vector<TaskId>& readers) const {
  // One failed reader cancels the next writer as well as many do.
  bool have_failed = false;
  std::erase_if(readers, [&](TaskId reader) {
    return reader < horizon_ && (!has_failed(reader) || std::exchange(have_failed, true));
  });
  readers.reserve(std::max<std::size_t>(4, 2 * readers.size()));
}

// The map of segments.

inline DependencyTracker::Position& DependencyTracker::shortcut(std::uintptr_t begin) {
  // Neighbouring lines of a page get neighbouring entries, which suits a sweep over an array.
  constexpr std::uint64_t kLineInPage = 0xFC0;
  const std::uint64_t hash = (begin & ~kLineInPage) * 0x9E3779B97F4A7C15 >> shortcut_shift_;
  return shortcuts_[hash ^ (begin & kLineInPage) >> 6];
}

/// The first segment that ends after `address`.
inline DependencyTracker::Position DependencyTracker::seek(std::uintptr_t address,
                                                           Position finger) {
  const auto end = segments_.end();
  Position& known = shortcut(address);
  if (known != end && known->second.range.begin == address) return known;

  auto at = end;
  const bool ahead = finger != end && finger->first <= address;
  if (ahead && finger != std::prev(end)) at = std::next(finger);
  if (!ahead || (at != end && at->first <= address)) at = segments_.upper_bound(address);
  if (at != end && at->second.range.begin == address) known = at;
  return at;
}

/// Returns a segment that starts where `range` does and lies inside it. `at` is the first segment
/// that ends after that start.
inline DependencyTracker::Position DependencyTracker::carve(Position at, Range range, bool writes) {
  for (;;) {
    if (at == segments_.end()) return insert(at, range);
    const Range found = at->second.range;
    if (found.begin > range.begin) {
      return insert(at, {range.begin, std::min(range.end, found.begin)});
    }
    const bool inside = found.begin == range.begin && found.end <= range.end;
    if (!at->second.parts.empty() && (writes || !inside)) {
      at = dissolve(at);
      while (at->first <= range.begin) ++at;
      continue;
    }
    if (found.begin < range.begin) split(at, range.begin);
    return found.end > range.end ? split(at, range.end) : at;
  }
}

/// `at` keeps the bytes from `address` on. Returns the segment for those before.
DependencyTracker::Position DependencyTracker::split(Position at, std::uintptr_t address) {
  Segment& right = at->second;
  if (right.readers.size() > kMostCopiedReaders) crowded_.push_back(right.range);
  const auto left = insert(at, {right.range.begin, address});
  left->second.writer = right.writer;
  left->second.readers = right.readers;
  right.range.begin = address;
  return left;
}

/// Extends `last` back to `begin`, over segments with the same history.
void DependencyTracker::merge_into(Position last, std::uintptr_t begin) {
  for (bool done = false; !done;) {
    const auto previous = std::prev(last);
    done = previous->second.range.begin == begin;
    erase(previous);
  }
  shortcut(last->second.range.begin) = segments_.end();
  last->second.range.begin = begin;
}

/// Puts a group's parts back in its place, and returns the first.
DependencyTracker::Position DependencyTracker::dissolve(Position group) {
  Segment whole = std::move(group->second);
  auto at = erase(group);
  bool crowded = false;
  for (auto part = whole.parts.rbegin(); part != whole.parts.rend(); ++part) {
    part->readers.insert(part->readers.end(), whole.readers.begin(), whole.readers.end());
    crowded |= part->readers.size() > kMostCopiedReaders;
    at = insert(at, part->range);
    at->second = std::move(*part);
  }
  if (crowded) crowded_.push_back(whole.range);
  return at;
}

/// Adds a segment with no history.
DependencyTracker::Position DependencyTracker::insert(Position before, Range range) {
  Position at;
  if (spare_nodes_.empty()) {
    at = segments_.try_emplace(before, range.end);
  } else {
    spare_nodes_.back().key() = range.end;
    at = segments_.insert(before, std::move(spare_nodes_.back()));
    spare_nodes_.pop_back();
  }
  at->second.range = range;
  at->second.writer = kNoTask;
  return shortcut(range.begin) = at;
}

DependencyTracker::Position DependencyTracker::erase(Position at) {
  Segment& segment = at->second;
  shortcut(segment.range.begin) = segments_.end();
  std::replace(fingers_.begin(), fingers_.end(), at, segments_.end());
  segment.readers.clear();
  segment.parts.clear();
  segment.newest_inside = {};
  segment.leaves = 1;
  segment.wide_reads = 0;
  spare_nodes_.push_back(segments_.extract(at++));
  return at;
}

void DependencyTracker::tidy() {
  if (segments_.size() >= sweep_at_) sweep();
  const std::size_t wanted = std::bit_ceil(std::max(kFewestShortcuts, 2 * segments_.size() + 1));
  if (wanted > shortcuts_.size()) {
    shortcuts_.assign(wanted, segments_.end());
    shortcut_shift_ = std::countl_zero(std::uint64_t{wanted} - 1);
  }
  tidy_at_ = std::min(sweep_at_, shortcuts_.size() / 2);
}

void DependencyTracker::sweep() {
  for (auto at = segments_.begin(); at != segments_.end();) {
    if (!is_stale(at->second)) {
      ++at;
    } else {
      // A group's parts may have readers that it does not list.
      at = at->second.parts.empty() ? erase(at) : dissolve(at);
    }
  }
  sweep_at_ = std::max(kFewestToSweep, 2 * segments_.size());
}

// Joins.

void DependencyTracker::add_joins(const MakeJoin& make_join) {
  // Neighbouring segments often have the same tasks, as the rows of strided views do.
  std::map<std::vector<TaskId>, TaskId> made;
  const Join join = [&](std::vector<TaskId> tasks) {
    sort_and_drop_repeats(tasks);
    if (tasks.size() <= 1) return tasks.empty() ? kNoTask : tasks[0];
    const auto found = made.find(tasks);
    return found != made.end() ? found->second : made[tasks] = make_join(tasks);
  };
  for (const Range range : std::exchange(crowded_, {})) join_readers(range, join);
  for (const Range range : std::exchange(often_read_, {})) group_segments(range, join);
}

void DependencyTracker::join_readers(Range range, const Join& join) {
  for (auto at = segments_.upper_bound(range.begin);
       at != segments_.end() && at->first <= range.end; ++at) {
    std::vector<TaskId>& readers = at->second.readers;
    if (readers.size() > kMostCopiedReaders) readers = std::vector{join(readers)};
  }
}

/// Builds one more layer of a tree over the segments of `range`. No part may hold over
/// half of its group's leaves, which keeps the tree shallow.
void DependencyTracker::group_segments(Range range, const Join& join) {
  const auto inside = [&](Position at) { return at != segments_.end() && at->first <= range.end; };
  for (auto first = segments_.upper_bound(range.begin); inside(first); ++first) {
    std::uint32_t leaves = 0;
    std::uint32_t heaviest = 0;
    auto at = first;
    for (std::size_t parts = 1; parts <= kMostParts && inside(at); ++parts) {
      const Segment& segment = at->second;
      leaves += segment.leaves;
      heaviest = std::max(heaviest, segment.leaves);
      ++at;
      if (parts >= kFewestParts && 2 * heaviest <= leaves) {
        first = group(first, at, join);
        break;
      }
      if (inside(at) && at->second.range.begin != segment.range.end) break;
    }
  }
}

void DependencyTracker::adopt(Segment& whole, Segment part) const {
  // Or a stream that appends to a buffer and reads all of it would keep its whole history.
  if (part.newest_inside < horizon_ && failed_.empty()) {
    part.parts = std::vector<Segment>();
    part.leaves = 1;
  }
  TaskId& newest = whole.newest_inside;
  newest = std::max(newest, part.newest_inside);
  if (part.writer != kNoTask) newest = std::max(newest, part.writer);
  for (const TaskId reader : part.readers) newest = std::max(newest, reader);
  whole.leaves += part.leaves;
  whole.parts.push_back(std::move(part));
}

DependencyTracker::Position DependencyTracker::group(Position first, Position after,
                                                     const Join& join) {
  std::vector<TaskId> writers;
  for (auto at = first; at != after; ++at) {
    if (remembers(at->second.writer)) writers.push_back(at->second.writer);
  }

  Segment whole;
  whole.leaves = 0;
  whole.range = {first->second.range.begin, std::prev(after)->first};
  whole.writer = join(std::move(writers));
  whole.wide_reads = kReadsBeforeGrouping;
  for (auto at = first; at != after; at = erase(at)) adopt(whole, std::move(at->second));
  const auto at = insert(after, whole.range);
  at->second = std::move(whole);
  return at;
}

}  // namespace tw::runtime
