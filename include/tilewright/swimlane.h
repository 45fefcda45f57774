#pragma once

#include <tilewright/access.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace tw {

/// One block of one task on one core. Times are nanoseconds from an origin that a swimlane shares.
struct SwimlaneRecord {
  TaskId task{};
  std::string name;
  std::uint32_t block = 0;
  std::uint32_t core = 0;
  bool gated = false;
  std::int64_t submitted = 0;   // In a replay, when the replay began.
  std::int64_t dispatched = 0;  // The dispatcher began to write the payload.
  std::int64_t received = 0;    // The worker saw the payload.
  std::int64_t released = 0;    // Nothing held it back any more. For a gated task, its doorbell.
  std::int64_t started = 0;
  std::int64_t finished = 0;
  std::vector<TaskId> producers;  // Earlier tasks. Listed with block 0 only.
};

struct Swimlane {
  std::uint32_t cores = 0;
  std::vector<SwimlaneRecord> records;
};

/// The version of the layout that `write_chrome_trace` writes.
inline constexpr int kSwimlaneTraceVersion = 1;

/// Writes a trace for Perfetto and `tilewright swimlane`. If it fails, it throws RuntimeError and
/// leaves any earlier file whole.
void write_chrome_trace(const Swimlane& swimlane, const std::filesystem::path& path);

}  // namespace tw
