#pragma once

#include "commands.h"
#include "console.h"
#include "driver/core/check.h"
#include "driver/ipu21/background_compiler.h"
#include "driver/ipu21/ipu_program.h"
#include "report/scaling.h"

namespace tw::cli {

/// Saves the plan if that was asked for, and reports on the search and the calibration.
void finish_compiling(const ModelFlags& flags, const driver::Compiled& compiled, bool seeded,
                      Report& report);

/// The target, what runs on the host, modelled cycles and memory.
void summarize(IpuProgram& program, const ipu::PipelineTiming& timing, Report& report);

/// The cuda target if there is a `gpu`, and otherwise cpu. Gives the text for a line.
std::string describe_host_target(const std::optional<std::string>& gpu, int threads,
                                 Report& report);

/// The nodes that the target has left to the host.
void list_host_nodes(const std::vector<std::string>& names, Report& report);

void require_cosine(std::optional<double> given);
void report_check(const driver::CheckResult& result, Report& report);

void describe_scaling(const report::Scaling& scaling, Report& report);

}  // namespace tw::cli
