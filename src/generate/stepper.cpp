#include "generate/stepper.h"

#include "driver/core/export_folder.h"
#include "generate/calibration.h"
#include "generate/chip_steps.h"
#include "import/hub/config.h"
#include "passes/passes.h"
#include "support/error.h"

namespace tw::generate {
namespace {

/// The same decoder, in operators that the target supports.
class Legalized : public graph::Decoder {
 public:
  Legalized(std::unique_ptr<graph::Decoder> decoder, const driver::Engine& engine)
      : decoder_(std::move(decoder)), engine_(engine) {}

  graph::Graph step(std::int64_t rows, std::int64_t picked) const override {
    return passes::legalize(decoder_->step(rows, picked),
                            [&](const graph::Op& op) { return engine_.supports(op); });
  }
  std::vector<Tensor> at_positions(std::span<const std::int64_t> positions) override {
    return decoder_->at_positions(positions);
  }
  std::int64_t stretch_at(std::int64_t length) const override {
    return decoder_->stretch_at(length);
  }
  std::vector<Tensor> at_stretched_positions(std::span<const std::int64_t> positions,
                                             std::span<const std::int64_t> stretches) override {
    return decoder_->at_stretched_positions(positions, stretches);
  }

 private:
  std::unique_ptr<graph::Decoder> decoder_;
  const driver::Engine& engine_;
};

/// An exporter leaves its other files beside the model, or above its `onnx` folder.
std::filesystem::path folder_of_export(const std::filesystem::path& model) {
  const std::filesystem::path folder = std::filesystem::absolute(model).parent_path();
  std::error_code ignored;
  const bool is_nested = folder.filename() == "onnx" && !exists(folder / "config.json", ignored);
  return is_nested ? folder.parent_path() : folder;
}

/// What steps may yet take beside the cache: programs, temporaries, and the rows of logits.
std::int64_t headroom_for(std::int64_t vocabulary) {
  return (std::int64_t{64} << 20) + 128 * vocabulary * std::int64_t{sizeof(float)};
}

}  // namespace

Stepper::Stepper(const std::string& name, const driver::Options& options, std::int64_t cache_tokens)
    : cache_tokens_(cache_tokens) {
  const std::string model = driver::export_in(name).value_or(name);
  std::error_code ignored;
  const std::filesystem::path path = model;
  const driver::ModelFile file{model};
  if (file.is_builtin() || file.is_checkpoint()) {
    hub::Checkpoint checkpoint = file.checkpoint();
    const driver::Options own = needs_calibration(options) && !checkpoint.is_quantized()
                                    ? calibrated(options, model, &checkpoint)
                                    : options;
    load_checkpoint(std::move(checkpoint), own);
    if (!file.is_builtin()) facts_.folder = path;
  } else {
    require(path.extension() != ".safetensors" && path.extension() != ".json",
            "'{}' is a {} file, which is only a part of a model; give its folder", model,
            path.extension() == ".json" ? "JSON" : "safetensors");
    require(path.has_extension() || exists(path, ignored),
            "there is no file or folder '{}'\n  help: only Python, tilewright-chat and "
            "tilewright-serve download a "
            "model by its Hub name",
            model);
    options.target == Target::kIpu21
        ? load_export_for_chip(model, options)
        : load_export(model,
                      needs_calibration(options) ? calibrated(options, model, nullptr) : options);
  }
}

Stepper::Stepper(hub::Checkpoint checkpoint, const driver::Options& options,
                 std::int64_t cache_tokens)
    : cache_tokens_(cache_tokens) {
  load_checkpoint(std::move(checkpoint), options);
}

Stepper::~Stepper() = default;

void Stepper::load_checkpoint(hub::Checkpoint checkpoint, driver::Options options) {
  const bool keeps_codes = checkpoint.is_quantized() && options.precision != DType::kF32;
  facts_ = {checkpoint.vocabulary, checkpoint.context, checkpoint.stop_tokens,
            checkpoint.first_token, keeps_codes || options.quantizer().makes_integers()};
  facts_.restarts_when_stretched = checkpoint.restarts_when_stretched;
  facts_.has_experts = checkpoint.has_experts;
  if (keeps_codes && options.cache_bits == 0) options.cache_bits = 16;
  if (options.target == Target::kIpu21) {
    facts_.context = std::min(checkpoint.context, checkpoint.longest_unstretched);
    chip_ =
        std::make_unique<ChipSteps>(std::move(checkpoint.decoder), std::move(checkpoint.matrices),
                                    options, cache_tokens_, facts_.context);
    return;
  }
  engine_ = make_engine(std::move(checkpoint.matrices), options);
  start_paging(std::make_unique<Legalized>(std::move(checkpoint.decoder), *engine_));
}

void Stepper::load_export(const std::string& path, const driver::Options& options) {
  export_ = std::make_unique<ExportModel>(path, options);
  const std::filesystem::path folder = folder_of_export(path);
  facts_ = {export_->vocabulary(),
            hub::context_in(folder),
            hub::stop_tokens_in(folder),
            hub::first_token_in(folder),
            options.quantizer().makes_integers(),
            folder};
  try {
    start_paging(export_->paged_decoder());
    export_->compare_first_steps(*paged_, *pool_);
  } catch (
      const passes::Unpageable& found) {  // An Error, such as a GPU's failed check, is not this.
    stop_paging(found);
  }
}

/// The cpu target first shows that the export means the same with its cache taken out of it.
void Stepper::load_export_for_chip(const std::string& path, const driver::Options& options) {
  driver::Options on_cpu;
  on_cpu.target = Target::kCpu;
  on_cpu.threads = options.threads;
  on_cpu.decodes = true;
  load_export(path, validated(std::move(on_cpu), {path}));
  require(paged_.has_value(),
          "the cache of '{}' cannot stay on the chip, since {}\n  help: the cpu target runs it",
          path, why_unpaged_);
  pool_.reset();
  paged_.reset();
  std::shared_ptr<graph::Decoder> decoder = export_->paged_decoder();
  const graph::Graph step = decoder->step(1, 1);
  NamedTensors weights;
  const std::size_t leading = 2 + decoder->at_positions(std::array<std::int64_t, 1>{}).size();
  for (const graph::ValueId id : std::span(step.inputs).subspan(leading))
    weights[step.values[id].name] = engine().weights().contents(step.values[id].name);
  chip_ = std::make_unique<ChipSteps>(std::move(decoder), std::move(weights), options,
                                      cache_tokens_, facts_.context);
}

void Stepper::start_paging(std::unique_ptr<graph::Decoder> decoder) {
  paged_.emplace(std::move(decoder), engine());
  pool_.emplace(paged_->store(), cache_tokens_, headroom_for(facts_.vocabulary), paged_->states());
}

void Stepper::stop_paging(const passes::Unpageable& found) {
  paged_.reset();
  why_unpaged_ = found.reason;
  has_copied_ = true;
}

std::int64_t Stepper::longest_text() const {
  const bool only_slides = paged_ && paged_->groups().full == 0;
  return cache_tokens_ == 0 || only_slides ? kMaxElements : cache_tokens_;
}

std::int64_t Stepper::paged_length(std::int64_t length, const Poll& poll) {
  if (!export_) return length;
  if (!paged_) return 0;
  try {
    for (; known_length_ < length && why_unpaged_.empty(); ++known_length_) {
      if (poll) poll();
      paged_->decoder().at_positions(std::array{known_length_});
    }
  } catch (const passes::Unpageable& found) {
    why_unpaged_ = found.reason;
  } catch (const Error& error) {  // If a text really gets that long, running it will say why.
    why_unpaged_ = error.what();
  }
  return std::min(length, known_length_);
}

std::int64_t Stepper::stretch_of(std::int64_t prompt_length, std::int64_t length) {
  return paged_.value().decoder().stretch_at(facts_.restarts_when_stretched ? length
                                                                            : prompt_length);
}

template <class Work>
auto Stepper::with_pages(const Work& work) {
  last_step_copied_ = false;
  try {
    return work(paged_.value());
  } catch (const passes::Unpageable& found) {
    stop_paging(found);
    throw;
  }
}

void Stepper::prepare(std::int64_t most_rows) {
  try {
    if (paged_) paged_->prepare(most_rows);
  } catch (const passes::Unpageable& found) {
    stop_paging(found);
  }
}

Tensor Stepper::step(std::span<const Feed> feeds, const Poll& poll) {
  return with_pages([&](PagedSteps& steps) { return steps.step(feeds, poll); });
}

std::vector<Tokens> Stepper::run_ahead(std::span<const Feed> feeds, std::int64_t most,
                                       const Tokens& stop_tokens, const Poll& poll) {
  return with_pages(
      [&](PagedSteps& steps) { return steps.run_ahead(feeds, most, stop_tokens, poll); });
}

Tensor Stepper::step_copied(CopiedPast& past, TokenSpan text, std::int64_t wanted,
                            const Poll& poll) {
  has_copied_ = last_step_copied_ = true;
  return copied().step(past, text, wanted, poll);
}

std::string Stepper::why_rows_interact() {
  if (chip_) return "on ipu21 a step has one row for each sequence, and so checks no drafts";
  if (!paged_) return "its cache is copied at each step, since " + why_unpaged_;
  if (engine().gpu())
    return "on cuda the last bits of logits depend on the number of rows in a step";
  return paged_->rounds_rows_together() ? "it rounds all the rows of a step with one scale" : "";
}

}  // namespace tw::generate
