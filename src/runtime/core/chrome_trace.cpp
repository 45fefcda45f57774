// Written by hand, because the runtime may depend on no JSON library.

#include "runtime/core/chrome_trace.h"

#include <tilewright/runtime_error.h>

#include <iomanip>
#include <sstream>
#include <string_view>
#include <system_error>
#include <unordered_map>

#include "os/draft.h"

namespace tw {
namespace {

/// The length of the well-formed UTF-8 sequence that starts `text`, or 0 if there is none.
std::size_t sequence_length(std::string_view text) {
  const auto byte = [&](std::size_t i) { return static_cast<unsigned char>(text[i]); };
  if (byte(0) < 0x80) return 1;
  const std::size_t length = byte(0) < 0xE0 ? 2 : byte(0) < 0xF0 ? 3 : 4;
  if (byte(0) < 0xC2 || byte(0) > 0xF4 || text.size() < length) return 0;
  std::uint32_t code = byte(0) & (0x7F >> length);
  for (std::size_t i = 1; i < length; ++i) {
    if ((byte(i) & 0xC0) != 0x80) return 0;
    code = code << 6 | (byte(i) & 0x3F);
  }
  const bool overlong = (length == 3 && code < 0x800) || (length == 4 && code < 0x10000);
  return overlong || (code >= 0xD800 && code < 0xE000) || code > 0x10FFFF ? 0 : length;
}

std::string json_string(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string quoted = "\"";
  while (!text.empty()) {
    const std::size_t length = sequence_length(text);
    const auto first = static_cast<unsigned char>(text[0]);
    if (length == 0) {
      quoted += "\\ufffd";
    } else if (first < 0x20 || first == '"' || first == '\\') {
      quoted.append("\\u00").append({kDigits[first >> 4], kDigits[first & 15]});
    } else {
      quoted += text.substr(0, length);
    }
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return quoted + '"';
}

double microseconds(std::int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1000; }

class TraceWriter {
 public:
  explicit TraceWriter(std::ostream& out) : out_(out) {
    out_.imbue(std::locale::classic());
    out_ << std::fixed << std::setprecision(3) << std::boolalpha;
  }

  void write(const Swimlane& swimlane) {
    out_ << R"({"displayTimeUnit":"ns","otherData":{"format":"tilewright-swimlane","version":)"
         << kSwimlaneTraceVersion << R"(,"cores":)" << swimlane.cores << R"(},"traceEvents":[)"
         << '\n'
         << R"({"ph":"M","pid":1,"name":"process_name","args":{"name":"tilewright"}})";
    for (std::uint32_t core = 0; core < swimlane.cores; ++core) {
      begin_event("M", core) << R"(,"name":"thread_name","args":{"name":"core )" << core << "\"}}";
    }
    std::unordered_map<TaskId, const SwimlaneRecord*> last_block;
    for (const SwimlaneRecord& record : swimlane.records) {
      write_slices(record);
      const SwimlaneRecord*& last = last_block[record.task];
      if (last == nullptr || last->finished < record.finished) last = &record;
    }
    for (const SwimlaneRecord& record : swimlane.records) {
      for (const TaskId producer : record.producers) {
        const auto found = last_block.find(producer);
        if (found != last_block.end()) write_arrow(*found->second, record);
      }
    }
    out_ << "\n]}\n";
  }

 private:
  std::ostream& begin_event(const char* phase, std::uint32_t core) {
    return out_ << ",\n{\"ph\":\"" << phase << R"(","pid":1,"tid":)" << core + 1;
  }

  std::ostream& begin_slice(std::uint32_t core, std::int64_t from, std::int64_t to) {
    return begin_event("X", core) << R"(,"ts":)" << microseconds(from) << R"(,"dur":)"
                                  << microseconds(to - from);
  }

  void write_slices(const SwimlaneRecord& record) {
    if (record.received < record.started) {
      begin_slice(record.core, record.received, record.started)
          << R"(,"cat":"dispatch","name":")" << (record.gated ? "gated" : "setup") << "\"}";
    }
    begin_slice(record.core, record.started, record.finished)
        << R"(,"cat":"task","name":)" << json_string(record.name) << R"(,"args":{"task":)"
        << static_cast<std::uint64_t>(record.task) << R"(,"block":)" << record.block
        << R"(,"core":)" << record.core << R"(,"gated":)" << record.gated << R"(,"submitted":)"
        << record.submitted << R"(,"dispatched":)" << record.dispatched << R"(,"received":)"
        << record.received << R"(,"released":)" << record.released << R"(,"started":)"
        << record.started << R"(,"finished":)" << record.finished << R"(,"producers":[)";
    const char* separator = "";
    for (const TaskId producer : record.producers) {
      out_ << separator << static_cast<std::uint64_t>(producer);
      separator = ",";
    }
    out_ << "]}}";
  }

  /// A viewer ties each end of an arrow to the slice around its time, so both lie inside kernels.
  void write_arrow(const SwimlaneRecord& from, const SwimlaneRecord& to) {
    const auto write_end = [&](const char* phase, const SwimlaneRecord& record) {
      begin_event(phase, record.core)
          << R"(,"ts":)" << microseconds(record.started + (record.finished - record.started) / 2)
          << R"(,"cat":"dependency","name":"dependency","bp":"e","id":)" << arrows_ << '}';
    };
    ++arrows_;
    write_end("s", from);
    write_end("f", to);
  }

  std::ostream& out_;
  std::uint64_t arrows_ = 0;
};

}  // namespace

std::string runtime::chrome_trace(const Swimlane& swimlane) {
  std::ostringstream out;
  TraceWriter(out).write(swimlane);
  return std::move(out).str();
}

void write_chrome_trace(const Swimlane& swimlane, const std::filesystem::path& path) {
  try {
    os::Draft draft(path);
    draft.append(runtime::chrome_trace(swimlane));
    draft.flush();
    draft.name_and_close();
    draft.replace_target();
  } catch (const std::system_error& error) {
    throw RuntimeError("cannot write '" + path.string() + "': " + error.code().message());
  }
}

}  // namespace tw
