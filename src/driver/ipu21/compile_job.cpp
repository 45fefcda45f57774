#include "driver/ipu21/compile_job.h"

#include "driver/files/samples.h"
#include "driver/files/tensor_files.h"
#include "passes/passes.h"
#include "report/ipu_advice.h"
#include "support/parallel.h"
#include "targets/cpu/evaluate.h"
#include "targets/ipu21/compile/fit.h"

namespace tw::driver {

namespace {

struct Abandoned {};

/// For a step that is compiled with no prompt to go by.
constexpr std::int64_t kUsualCacheTokens = 256;
/// Tokens of one sequence in a chunk of a prompt, and of all sequences.
constexpr int kLongestChunk = 64;
constexpr int kMostChunkRows = 128;

ipu::CompileOptions compile_options(const Options& options, DType usual_precision) {
  return {.target = {options.tiles.value_or(ipu::kChipTiles),
                     options.ipu21.machine.value_or(ipu::kIpu21)},
          .chips = options.chips.value_or(1),
          .precision = options.precision.value_or(usual_precision),
          .exchange = options.ipu21.exchange,
          .effort = options.effort.value_or(ipu::kDefaultEffort),
          .cost_model = options.ipu21.cost_model.value_or(ipu::low::CostModel::kPayload),
          .plan = options.ipu21.plan.value_or(ipu::Plan()),
          .evaluate = cpu::evaluate,
          .dump_stage = options.dump_stage,
          .dump = options.dump};
}

std::string describe(const ipu::Fit& fit, const Options& options) {
  const char* precision = report::precision_flag(fit.precision);
  std::string text = fmt::format("it fits on {}{} tiles in {}",
                                 fit.chips == 1 ? "" : fmt::format("{} chips of ", fit.chips),
                                 fit.tiles, precision);
  if (!options.from_flags || !options.command || !options.advises) {
    if (fit.chips == options.chips.value_or(1)) return text;
    return fmt::format("{}, with {}{}", text,
                       options.from_flags ? "--chips " : "chips=", fit.chips);
  }
  report::Command command = options.command->without({"--plan", "--min-cosine"})
                                .with({"--tiles", std::to_string(fit.tiles)})
                                .with({"--precision", precision});
  if (fit.chips > 1) command = command.with({"--chips", std::to_string(fit.chips)});
  return text + ": " + command.text();
}

}  // namespace

CompileJob make_compile_job(const ModelSource& source, const Options& options,
                            const graph::InputTypes& types, const NamedTensors& inputs,
                            bool adds_sample) {
  CompileJob job{source.import(types), {}};
  job.options = compile_options(options, ipu::own_precision(job.model));
  require(options.ipu21.cache_tokens == 0, "--cache-tokens applies to decoders only");
  if (job.options.precision != DType::kF8) return job;
  if (!options.calibration.empty())
    job.options.samples = read_samples(job.model, options.calibration);
  if (options.calibration.empty() || adds_sample)
    job.options.samples.push_back(
        in_input_order(job.model, inputs.empty() ? seeded_inputs(job.model) : inputs));
  return job;
}

CompileJob make_decoder_job(const graph::Decoder& decoder, const NamedTensors& weights,
                            const Options& options, ipu::CacheSize cache) {
  require(options.calibration.empty(),
          "a decoder has only its weights in FP8, and those need no samples");
  const int chunk = std::min({kLongestChunk, kMostChunkRows / cache.sequences, cache.capacity});
  const std::int64_t chunk_rows = std::int64_t{cache.sequences} * chunk;
  auto [step, prompt] = passes::bind_decoder(decoder.step(cache.sequences, cache.sequences),
                                             decoder.step(chunk_rows, chunk_rows), weights);
  CompileJob job{std::move(step), compile_options(options, DType::kF16)};
  job.options.decoding = {cache, chunk, std::move(prompt)};
  return job;
}

CompileJob make_decoder_job(const ModelFile& model, const Options& options,
                            const graph::Dimensions& dimensions) {
  for (const auto& [name, size] : dimensions)
    require(name == "batch", "a decoder has no dimension '{}'; it has batch, and --cache-tokens",
            name);
  const std::int64_t batch = dimensions.empty() ? 1 : dimensions.begin()->second;
  require(batch >= 1 && batch <= kMostChipSequences,
          "batch is {}, but a step takes from 1 to {} sequences", batch, kMostChipSequences);
  const hub::Checkpoint checkpoint = model.checkpoint();
  const std::int64_t given = options.ipu21.cache_tokens;
  require(given >= 0 && given <= checkpoint.context,
          "--cache-tokens is {}, but must be from 1 to the model's context of {}", given,
          checkpoint.context);
  const std::int64_t capacity = given > 0 ? given : std::min(kUsualCacheTokens, checkpoint.context);
  return make_decoder_job(*checkpoint.decoder, checkpoint.matrices, options,
                          {static_cast<std::int32_t>(batch), static_cast<std::int32_t>(capacity)});
}

BackgroundCompiler::Compile compiling(std::function<CompileJob()> make_job, const Options& options,
                                      std::function<void(std::string_view)> progress) {
  return [make_job = std::move(make_job), &options,
          progress = std::move(progress)](const std::stop_token& stop) {
    const ThreadLimit limit(options.threads);
    CompileJob job = make_job();
    job.options.progress = [&](std::string_view activity) {
      if (stop.stop_requested()) throw Abandoned();
      if (progress) progress(activity);
    };
    try {
      return Compiled{ipu::compile(job.model, job.options), job.options.samples.size()};
    } catch (const ipu::mid::DoesNotFit& error) {
      refuse_with_remedies(error, job, options);
    }
  };
}

void refuse_with_remedies(const ipu::mid::DoesNotFit& error, const CompileJob& job,
                          const Options& options) {
  std::string message = error.what();
  const auto& decoding = job.options.decoding;
  if (decoding) {
    message += fmt::format("\n  note: the cache holds {} tokens for each of {} sequences",
                           decoding->cache.capacity, decoding->cache.sequences);
    // The caller tries again with fewer, so a search for remedies would be wasted.
    if (decoding->cache.sequences > 1 && options.decodes) throw ipu::mid::DoesNotFit(message);
  }
  const std::vector<ipu::Fit> fits = find_fits(job.model, job.options);
  for (const ipu::Fit& fit : fits) message += "\n  help: " + describe(fit, options);
  if (decoding) {
    message += fmt::format("\n  help: use a smaller {} or a smaller model",
                           options.from_flags ? "--cache-tokens" : "cache_tokens");
  } else if (fits.empty()) {
    message += "\n  help: use a smaller model, batch or sequence";
  }
  throw ipu::mid::DoesNotFit(message);
}

}  // namespace tw::driver
