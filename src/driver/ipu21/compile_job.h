#pragma once

#include "driver/core/options.h"
#include "targets/ipu21/compile/compile.h"
#include "targets/ipu21/mid/mid.h"

namespace tw::driver {

/// A model at one set of shapes, and what to tell the compiler of ipu21.
struct CompileJob {
  graph::Graph model;
  ipu::CompileOptions options;
};

/// For FP8, `inputs` are a sample if there is no calibration or if `adds_sample`. Seeded ones stand
/// in if they are empty.
CompileJob make_compile_job(const ModelSource& source, const Options& options,
                            const graph::InputTypes& types, const NamedTensors& inputs,
                            bool adds_sample = false);

/// Throws `error` again, with the tile counts and precisions at which the model does fit.
[[noreturn]] void refuse_with_remedies(const ipu::mid::DoesNotFit& error, const CompileJob& job,
                                       const Options& options);

}  // namespace tw::driver
