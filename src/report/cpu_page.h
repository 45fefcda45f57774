#pragma once

#include <tilewright/generator.h>
#include <tilewright/swimlane.h>

#include <optional>
#include <string>
#include "report/cpu_advice.h"
#include "report/scaling.h"
#include "support/json.h"

namespace tw::report {

/// What a decoder's step reads, and how fast this machine could.
struct Reading {
  std::int64_t weight_bytes;
  std::int64_t cache_bytes;
  double bytes_per_second;
};

/// With the keys that `generate --json` has for each request.
Json to_json(const Usage& usage);

/// From the times that the run itself recorded. It predicts nothing.
Scaling scaling_of(const Swimlane& swimlane);

/// The HTML report of a run on the task runtime. `run_seconds` is the median of the timed runs.
/// `gpu` names the one that it ran on, if any. `requests` are a decoder's.
std::string cpu_page(const Swimlane& swimlane, const std::string& title, double run_seconds,
                     const Scaling& scaling, const std::optional<Reading>& reading = {},
                     const CpuCommands& commands = {}, const std::optional<std::string>& gpu = {},
                     std::span<const Usage> requests = {});

}  // namespace tw::report
