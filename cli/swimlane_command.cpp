#include "swimlane_command.h"

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <optional>

#include "console.h"
#include "distribution_json.h"
#include "report/swimlane_file.h"
#include "report/swimlane_summary.h"

namespace tw::cli {
namespace {

Json figures_of(const std::string& file) {
  const Swimlane swimlane = trace::read_swimlane(file);
  const trace::SwimlaneSummary summary = trace::summarize(swimlane);
  const trace::CriticalPath& path = summary.critical_path;
  return {{"tasks", summary.tasks},
          {"cores", swimlane.cores},
          {"receive_to_start", to_json(summary.receive_to_start)},
          {"doorbell_to_start", to_json(summary.doorbell_to_start)},
          {"critical_path",
           {{"count", path.blocks},
            {"total_ns", path.total()},
            {"kernel_ns", path.kernel},
            {"setup_ns", path.setup},
            {"waiting_ns", path.waiting}}}};
}

struct Row {
  const char* label;
  const char* pointer;  // Into the figures.
};

constexpr auto kRows = std::to_array<Row>({
    {"tasks", "/tasks"},
    {"cores", "/cores"},
    {"ready blocks", "/receive_to_start/count"},
    {"  receive to start, mean", "/receive_to_start/mean_ns"},
    {"  median", "/receive_to_start/median_ns"},
    {"  p99", "/receive_to_start/p99_ns"},
    {"gated blocks", "/doorbell_to_start/count"},
    {"  doorbell to start, mean", "/doorbell_to_start/mean_ns"},
    {"  median", "/doorbell_to_start/median_ns"},
    {"  p99", "/doorbell_to_start/p99_ns"},
    {"critical path, blocks", "/critical_path/count"},
    {"  total", "/critical_path/total_ns"},
    {"  kernel", "/critical_path/kernel_ns"},
    {"  setup", "/critical_path/setup_ns"},
    {"  waiting", "/critical_path/waiting_ns"},
});

std::string cell(const Json& value, const Row& row) {
  const std::string number = value.is_null() ? "-" : with_commas(std::llround(value.get<double>()));
  const bool is_time = !value.is_null() && std::string_view(row.pointer).ends_with("_ns");
  return fmt::format("{:>15} {:2}", number, is_time ? "ns" : "");
}

std::string table(const Json& figures, const std::optional<Json>& other) {
  std::string text =
      other ? fmt::format("{:>41}{:>18}{:>11}\n", "this run", "against", "ratio") : "";
  for (const Row& row : kRows) {
    const Json::json_pointer pointer(row.pointer);
    const Json& value = figures.at(pointer);
    std::string line = fmt::format("{:<26}{}", row.label, cell(value, row));
    if (other) {
      const Json& base = other->at(pointer);
      line += cell(base, row);
      if (!value.is_null() && !base.is_null() && base != 0) {
        line += fmt::format("{:>8.2f}", value.get<double>() / base.get<double>());
      }
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

}  // namespace

void swimlane(const SwimlaneFlags& flags) {
  Report report;
  report.json = figures_of(flags.file);
  std::optional<Json> other;
  if (flags.against) other = figures_of(*flags.against);
  report.text = table(report.json, other);
  if (other) report.json["against"] = *other;
  report.print(flags.json);
}

}  // namespace tw::cli
