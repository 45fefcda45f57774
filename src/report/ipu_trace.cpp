#include "report/ipu_trace.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "report/ipu_breakdown.h"
#include "report/ipu_pipeline.h"
#include "support/json.h"
#include "targets/ipu21/package/machine_file.h"

namespace tw::report {
namespace {

using ipu::Cycles;
using ipu::audit::Profile;

/// About 25 MB of JSON, which Perfetto opens in seconds.
constexpr std::int64_t kMostTileSlices = 250'000;

std::string as_json(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::set<int> tiles_to_trace(const Profile& profile, int tiles, std::int64_t most_slices) {
  std::vector<std::int64_t> slices(tiles);
  std::vector<Cycles> on_path(tiles);
  for (const Profile::Run& run : profile.runs) {
    on_path[index_of(run.critical_tile)] += run.path;
    for (const std::uint32_t column : {run.work, run.rows}) {
      for (int tile = 0; tile < tiles; ++tile) slices[tile] += profile.columns[column][tile] > 0;
    }
  }
  const std::int64_t room =
      std::accumulate(slices.begin(), slices.end(), std::int64_t{0}) <= most_slices
          ? tiles
          : std::clamp<std::int64_t>(most_slices / std::ranges::max(slices), 1, tiles);
  std::vector<int> by_path(tiles);
  std::iota(by_path.begin(), by_path.end(), 0);
  if (room == tiles) return {by_path.begin(), by_path.end()};

  std::ranges::stable_sort(by_path, std::greater(), [&](int tile) { return on_path[tile]; });
  std::set<int> chosen;
  for (int i = 0; i < (room + 1) / 2 && on_path[by_path[i]] > 0; ++i) chosen.insert(by_path[i]);
  const std::int64_t others = room - std::ssize(chosen);
  for (std::int64_t i = 0; i < others; ++i) chosen.insert(static_cast<int>(i * tiles / others));
  return chosen;
}

/// A thread of a process. Viewers put first the thread that has the process's number.
struct Track {
  int process;
  int thread;
};

/// The list of events, without its brackets.
class TraceEvents {
 public:
  explicit TraceEvents(double clock_hz) : clock_hz_(clock_hz) {}

  const std::string& text() const { return text_; }

  void name_track(const char* what, Track track, const std::string& name) {
    begin_event('M', track);
    text_ += fmt::format(R"(,"name":"{}","args":{{"name":{}}}}})", what, as_json(name));
  }

  /// `name` and `more_args` are JSON already.
  void slice(Track track, std::string_view category, std::string_view name, Cycles from, Cycles to,
             std::string_view more_args = {}) {
    if (from == to) return;
    begin_event('X', track);
    fmt::format_to(std::back_inserter(text_),
                   R"(,"ts":{:.3f},"dur":{:.3f},"cat":"{}","name":{},"args":{{"cycles":{}{}}}}})",
                   microseconds(from), microseconds(to) - microseconds(from), category, name,
                   to - from, more_args);
  }

 private:
  /// Viewers count whole nanoseconds. Rounding both ends alike keeps slices nested.
  double microseconds(Cycles cycles) const {
    return std::round(static_cast<double>(cycles) * 1e9 / clock_hz_) / 1e3;
  }

  void begin_event(char phase, Track track) {
    fmt::format_to(std::back_inserter(text_), "{}\n{{\"ph\":\"{}\",\"pid\":{},\"tid\":{}",
                   text_.empty() ? "" : ",", phase, track.process, track.thread);
  }

  double clock_hz_;
  std::string text_;
};

class ChipTraceWriter {
 public:
  ChipTraceWriter(const ipu::Chip& chip, const Profile& profile, const Breakdown& breakdown,
                  const ipu::PipelineTiming::Stage& stage, TraceEvents& events)
      : chip_(chip),
        profile_(profile),
        breakdown_(breakdown),
        start_(stage.start),
        path_{static_cast<int>(stage.index) + 1, static_cast<int>(stage.index) + 1},
        events_(events) {
    for (const Breakdown::Operator& op : breakdown_.operators) names_.push_back(as_json(op.title));
  }

  void write(const std::string& title, const std::set<int>& tiles) {
    events_.name_track(
        "process_name", path_,
        fmt::format("{}: modelled {}, {} of {} tiles", title,
                    chip_.target.machine.is_hypothetical() ? "hypothetical machine" : "IPU21",
                    tiles.size(), chip_.target.tiles));
    events_.name_track("thread_name", path_, "critical path");
    write_path();
    for (const int tile : tiles) write_tile(tile);
  }

 private:
  Track track_of(int tile) const { return {path_.process, 10'000 * path_.process + tile}; }

  void slice(Track track, std::string_view category, std::string_view name, Cycles from, Cycles to,
             std::string_view more_args = {}) {
    events_.slice(track, category, name, start_ + from, start_ + to, more_args);
  }

  /// Calls `write(first, last)` for each stretch of runs that `key` does not tell apart.
  template <class Key, class Write>
  void for_each_stretch(Key key, Write write) const {
    for (auto first = profile_.runs.begin(); first != profile_.runs.end();) {
      const auto end = std::find_if(first, profile_.runs.end(), [&](const Profile::Run& run) {
        return key(run) != key(*first);
      });
      write(*first, *(end - 1));
      first = end;
    }
  }

  /// Layers hold operators, which hold kernels and phases.
  void write_path() {
    const auto layer_of = [&](const Profile::Run& run) {
      const ipu::Loop loop = loop_around(chip_.loops, run.step);
      return loop.count > 1 ? std::pair(loop.first, run.iteration) : std::pair(0U, -1);
    };
    for_each_stretch(layer_of, [&](const Profile::Run& first, const Profile::Run& last) {
      slice(path_, "layer",
            layer_of(first).second < 0 ? R"("not repeated")"
                                       : fmt::format(R"("layer {}")", first.iteration),
            first.start, last.end());
    });
    for_each_stretch(
        [&](const Profile::Run& run) {
          return std::pair(layer_of(run), breakdown_.steps[run.step].op);
        },
        [&](const Profile::Run& first, const Profile::Run& last) {
          slice(path_, "operator", names_[breakdown_.steps[first.step].op], first.start,
                last.end());
        });
    for (const Profile::Run& run : profile_.runs) {
      write_work(path_, run, run.start, run.path,
                 fmt::format(R"(,"tile":{},"assumed_cycles":{})", index_of(run.critical_tile),
                             run.assumed));
      slice(path_, "waiting", R"("barrier")", run.start + run.path, run.release());
      write_row(path_, run, run.horizon);
    }
  }

  void write_tile(int tile) {
    events_.name_track("thread_name", track_of(tile), fmt::format("tile {}", tile));
    Cycles now = 0;
    for (const Profile::Run& run : profile_.runs) {
      const Cycles work = profile_.columns[run.work][tile];
      write_work(track_of(tile), run, now, work);
      write_row(track_of(tile), run, profile_.columns[run.rows][tile]);
      now = run.is_exchange ? run.end() : now + work;
    }
  }

  void write_work(Track track, const Profile::Run& run, Cycles start, Cycles cycles,
                  std::string_view more_args = {}) {
    slice(track, run.is_exchange ? "patching" : "compute",
          fmt::format(R"("{}")", run.is_exchange ? "patch" : breakdown_.steps[run.step].kernel),
          start, start + cycles, more_args);
  }

  void write_row(Track track, const Profile::Run& run, Cycles cycles) {
    slice(track, "exchange", R"("exchange")", run.release(), run.release() + cycles,
          fmt::format(R"(,"phase":{})", breakdown_.steps[run.step].phase));
  }

  const ipu::Chip& chip_;
  const Profile& profile_;
  const Breakdown& breakdown_;
  Cycles start_;
  Track path_;
  TraceEvents& events_;
  std::vector<std::string> names_;  // Of the operators, as JSON.
};

void write_link(const ipu::PipelineTiming::Stage& stage, std::int64_t bytes, TraceEvents& events) {
  constexpr int kLinksProcess = 100;
  const Track track{kLinksProcess, kLinksProcess + static_cast<int>(stage.index)};
  if (stage.index == 0) events.name_track("process_name", track, "links, at guessed costs");
  events.name_track("thread_name", track, name_of(stage));
  events.slice(track, "link", as_json(name_of(stage)), stage.start, stage.start + stage.cycles,
               fmt::format(R"(,"bytes":{})", bytes));
}

}  // namespace

std::string ipu_trace(const ipu::Package& package, const ipu::audit::PipelineProfile& profile,
                      const std::string& title) {
  const auto& [tiles, machine] = package.target();
  const std::int64_t chips = std::ssize(package.chips);
  const std::vector<Breakdown> breakdowns = break_down(package, profile);
  TraceEvents events(machine.clock_hz);
  std::size_t tiles_traced = 0;
  for (const ipu::PipelineTiming::Stage& stage : profile.timing.stages()) {
    const std::size_t i = stage.index;
    if (stage.is_link) {
      write_link(stage, profile.timing.links[i].bytes, events);
      continue;
    }
    const std::set<int> traced = tiles_to_trace(profile.chips[i], tiles, kMostTileSlices / chips);
    tiles_traced += traced.size();
    ChipTraceWriter(package.chips[i], profile.chips[i], breakdowns[i], stage, events)
        .write(chips == 1 ? title : fmt::format("{}, {}", title, name_of(stage)), traced);
  }
  const Json header{{"format", "tilewright-ipu-trace"},
                    {"version", kIpuTraceVersion},
                    {"model", title},
                    {"cycles", profile.timing.total},
                    {"cycles_are", "modelled"},
                    {"hypothetical", machine.is_hypothetical()},
                    {"machine", settings_of(machine)},
                    {"clock_hz", machine.clock_hz},
                    {"chips", chips},
                    {"tiles", tiles},
                    {"tiles_traced", tiles_traced}};
  return fmt::format("{{\"displayTimeUnit\":\"ns\",\"otherData\":{},\"traceEvents\":[{}\n]}}\n",
                     as_json(header), events.text());
}

}  // namespace tw::report
