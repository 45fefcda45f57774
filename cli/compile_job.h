#pragma once

#include "commands.h"
#include "console.h"
#include "driver/model.h"
#include "targets/ipu21/compile/compile.h"

namespace tw::cli {

bool is_package(const ModelFlags& flags);
InputFiles input_files(const ModelFlags& flags);
graph::Dimensions dimensions(const ModelFlags& flags);
LoadedModel load_model(const ModelFlags& flags);
std::optional<DType> precision(const ModelFlags& flags);
/// Whether any flag is given that only the compiler takes.
bool steers_compiler(const ModelFlags& flags);

/// Throws an Error that names the file.
ipu::Plan read_plan(const std::string& path);

/// A model and the options to compile it with, as the flags give them.
class CompileJob {
 public:
  CompileJob(const ModelFlags& flags, Progress& progress);

  LoadedModel& model() { return model_; }
  const ipu::CompileOptions& options() const { return options_; }

  /// Saves the plan if that was asked for, and reports on the search and the calibration.
  void finish(const ipu::Compilation& compilation, Report& report) const;

 private:
  const ModelFlags& flags_;
  Stopwatch watch_;
  ipu::CompileOptions options_;
  LoadedModel model_;
};

}  // namespace tw::cli
