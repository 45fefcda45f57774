#include "report/swimlane_file.h"

#include <limits>
#include <set>

#include "support/error.h"
#include "support/files.h"
#include "support/json.h"

namespace tw::trace {
namespace {

constexpr std::int64_t kLargestFile = std::int64_t{256} << 20;
constexpr std::int64_t kLargestId = std::numeric_limits<std::int64_t>::max();
constexpr std::int64_t kLargestIndex = std::numeric_limits<std::uint32_t>::max();
constexpr std::int64_t kLatestTime = std::int64_t{1} << 62;

bool has_text(const Json& object, const char* key, std::string_view text) {
  const auto found = object.find(key);
  return found != object.end() && found->is_string() &&
         found->get_ref<const std::string&>() == text;
}

SwimlaneRecord read_record(const Json& event, std::int64_t cores) {
  const Json& args = member(event, "args");
  const auto time = [&](const char* key, std::int64_t earliest = 0) {
    return integer_member(args, key, earliest, kLatestTime);
  };
  require(member(event, "name").is_string(), "'name' must be text");
  require(member(args, "gated").is_boolean(), "'gated' must be true or false");
  const std::int64_t task = integer_member(args, "task", 0, kLargestId);
  SwimlaneRecord record{
      .task = static_cast<TaskId>(task),
      .name = member(event, "name"),
      .block = static_cast<std::uint32_t>(integer_member(args, "block", 0, kLargestIndex)),
      .core = static_cast<std::uint32_t>(integer_member(args, "core", 0, cores - 1)),
      .gated = member(args, "gated"),
      .submitted = time("submitted"),
      .dispatched = time("dispatched"),
      .received = time("received"),
      .released = time("released"),
      .started = time("started"),
      .finished = time("finished", time("started")),
      .producers = {},
  };
  for (const Json& value : list_member(args, "producers")) {
    const std::int64_t producer = as_integer(value, "producers", 0, kLargestId);
    require(producer < task, "task {} has the producer {}, which is not an earlier task", task,
            producer);
    record.producers.push_back(static_cast<TaskId>(producer));
  }
  return record;
}

Swimlane read_document(const Json& document) {
  require(document.contains("otherData") &&
              has_text(document["otherData"], "format", "tilewright-swimlane"),
          "this is not a swimlane of the task runtime");
  const Json& header = document["otherData"];
  const std::int64_t version = integer_member(header, "version", 1, kLargestId);
  require(version <= kSwimlaneTraceVersion, "it has version {}, and this tilewright reads up to {}",
          version, kSwimlaneTraceVersion);

  Swimlane swimlane{static_cast<std::uint32_t>(integer_member(header, "cores", 0, kLargestIndex)),
                    {}};
  std::set<std::pair<TaskId, std::uint32_t>> seen;
  const Json& events = list_member(document, "traceEvents");
  for (std::size_t i = 0; i < events.size(); ++i) {
    if (!has_text(events[i], "cat", "task")) continue;
    in_context([i] { return fmt::format("event {}", i); },
               [&] {
                 const SwimlaneRecord& record =
                     swimlane.records.emplace_back(read_record(events[i], swimlane.cores));
                 require(seen.emplace(record.task, record.block).second,
                         "block {} of task {} appears twice", record.block,
                         static_cast<std::uint64_t>(record.task));
               });
  }
  return swimlane;
}

}  // namespace

Swimlane read_swimlane(const std::filesystem::path& path) {
  const std::string text = read_gzip_or_plain(path, kLargestFile);
  return in_context([&] { return path.string(); }, [&] { return read_document(parse_json(text)); });
}

}  // namespace tw::trace
