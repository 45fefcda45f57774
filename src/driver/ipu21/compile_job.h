#pragma once

#include "driver/core/options.h"
#include "driver/ipu21/background_compiler.h"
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

/// The most sequences in a decoder's step: those of one panel.
inline constexpr int kMostChipSequences = ipu::kPanelColumns;

/// A decoder's step and its program for prompts. `weights` are those that its steps take.
CompileJob make_decoder_job(const graph::Decoder& decoder, const NamedTensors& weights,
                            const Options& options, ipu::CacheSize cache);
/// For a folder or a built-in decoder. Its one dimension is `batch`.
CompileJob make_decoder_job(const ModelFile& model, const Options& options,
                            const graph::Dimensions& dimensions);

/// The work of compiling what `make_job` gives. `options` have to outlive it.
BackgroundCompiler::Compile compiling(std::function<CompileJob()> make_job, const Options& options,
                                      std::function<void(std::string_view)> progress);

/// Throws `error` again, with the tiles, chips and precisions at which the model does fit.
[[noreturn]] void refuse_with_remedies(const ipu::mid::DoesNotFit& error, const CompileJob& job,
                                       const Options& options);

}  // namespace tw::driver
