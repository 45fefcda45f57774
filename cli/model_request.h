#pragma once

#include "commands.h"
#include "driver/driver.h"
#include "driver/ipu21/compile_job.h"

namespace tw::cli {

/// What the flags ask of the driver.
struct ModelRequest {
  driver::ModelFile model;
  driver::Options options;
  InputFiles files;
  graph::Dimensions dimensions;
};

/// Throws Error for flags that do not go together.
ModelRequest read_request(const ModelFlags& flags, const RunFlags& run = {});

/// For a model that `is_checkpoint`.
driver::CompileJob decoder_job(const ModelRequest& request);

/// Nothing if the flags leave the IPU21 as it is.
std::optional<ipu::Machine> read_machine(const MachineFlags& flags);
/// Those that `add_compiler_flags` declares.
void read_compiler_flags(const ModelFlags& flags, driver::Options& options);

/// Throws an Error that names the file.
ipu::Plan read_plan(const std::string& path);

}  // namespace tw::cli
