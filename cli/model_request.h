#pragma once

#include "commands.h"
#include "driver/driver.h"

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

/// Throws an Error that names the file.
ipu::Plan read_plan(const std::string& path);

}  // namespace tw::cli
