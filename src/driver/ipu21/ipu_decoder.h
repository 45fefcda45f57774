#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "driver/core/options.h"
#include "driver/ipu21/background_compiler.h"
#include "driver/ipu21/ipu_program.h"
#include "graph/decoder.h"

namespace tw::driver {

/// A decoder on the simulated chip, with its cache in SRAM. The cache has a fixed place for each of
/// a few sequences, and the caller knows which tokens each of them holds.
class IpuDecoder {
 public:
  /// `weights` are those that its steps take. `options` have been validated.
  IpuDecoder(std::shared_ptr<graph::Decoder> decoder, NamedTensors weights, Options options);

  /// Compiles for such a cache, which starts empty. Throws ipu::mid::DoesNotFit, and then still has
  /// the program from before, as it does if `poll` throws.
  void compile(ipu::CacheSize cache, const Poll& poll);
  /// All zeros until it has been compiled.
  ipu::CacheSize cache() const {
    return program_ ? program_->package().decoding.value().cache : ipu::CacheSize{0, 0};
  }
  /// The most tokens of one sequence that `run_prompt` takes.
  std::int64_t chunk_tokens() const {
    return program_.value().package().decoding.value().chunk_tokens;
  }

  /// More tokens of one sequence, which may be none.
  struct Rows {
    std::span<const std::int64_t> tokens = {};
    std::int64_t first = 0;  // The position of the first.
  };
  // These take Rows for each sequence of the cache, and add them to it.
  void run_prompt(std::span<const Rows> rows, const Poll& poll);
  /// With at most one token for each. Gives each one's likeliest next token, which is negative if
  /// its largest logit is not finite.
  std::vector<std::int64_t> run_step(std::span<const Rows> rows, const Poll& poll);
  /// The last step's, [sequences, vocabulary] in float32. They too have to cross to the host.
  Tensor read_logits();

  /// Cycles do not depend on the tokens or their positions.
  const ipu::PipelineTiming& step_timing() const { return step_timing_; }
  ipu::Cycles chunk_cycles() const { return chunk_cycles_; }
  /// To and from the host in the last step, with its logits if they were read.
  std::int64_t step_host_bytes() const { return step_host_bytes_; }

  IpuProgram& program() { return program_.value(); }
  const Compiled& compiled() const { return compiled_.value(); }
  const Options& options() const { return options_; }
  void replace_threads() { compiler_.forget_thread(); }

 private:
  /// What a step takes for the token at `offset` in each sequence's rows.
  std::vector<Tensor> step_inputs(std::span<const Rows> rows, std::size_t offset);
  void require_unclipped(bool in_prompt) const;

  const std::shared_ptr<graph::Decoder> decoder_;
  const NamedTensors weights_;
  const Options options_;
  std::optional<Compiled> compiled_;
  std::optional<IpuProgram> program_;
  ipu::PipelineTiming step_timing_;
  ipu::Cycles chunk_cycles_ = 0;
  std::int64_t step_host_bytes_ = 0;
  BackgroundCompiler compiler_;  // Last, so that it is joined before what it reads is destroyed.
};

}  // namespace tw::driver
