#pragma once

#include <tilewright/swimlane.h>

#include <filesystem>
#include <string>

#include "driver/ipu_program.h"
#include "support/json.h"

/// Showing where a run's time went. `title` names the model. A failed write throws Error, and
/// leaves any earlier file whole.
namespace tw {

/// One HTML page that needs no network. The program need not have run.
void write_report(IpuProgram& program, const std::string& title, const std::filesystem::path& path);
/// A Chrome trace, for Perfetto.
void write_trace(IpuProgram& program, const std::string& title, const std::filesystem::path& path);
/// What `tilewright audit --json` prints.
Json audit_json(IpuProgram& program);

/// The page for one recorded run on the task runtime. `run_seconds` is the median of the timed
/// runs. A task's name is its kernel, then a space and its node.
void write_report(const Swimlane& swimlane, const std::string& title, double run_seconds,
                  const std::filesystem::path& path);
void write_trace(const Swimlane& swimlane, const std::filesystem::path& path);

}  // namespace tw
