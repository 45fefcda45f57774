#pragma once

#include "api/ipu_program.h"
#include "console.h"

namespace tw::cli {

/// The target, what runs on the host, modelled cycles and memory.
void summarize(const IpuProgram& program, const ipu::Timing& timing, Report& report);

}  // namespace tw::cli
