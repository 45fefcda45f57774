#pragma once

#include "console.h"
#include "driver/ipu_program.h"

namespace tw::cli {

/// The target, what runs on the host, modelled cycles and memory.
void summarize(const IpuProgram& program, const ipu::Timing& timing, Report& report);

}  // namespace tw::cli
