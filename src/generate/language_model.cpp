#include "generate/language_model.h"

#include <algorithm>

#include "driver/driver.h"
#include "import/hub/vocabulary.h"
#include "report/cpu_page.h"
#include "runtime/core/chrome_trace.h"
#include "support/error.h"
#include "support/files.h"
#include "support/parallel.h"

namespace tw::generate {
namespace {

/// Steps are padded to a few sizes. On cuda a program that is dropped has to be checked again.
constexpr int kCachedSteps = 48;
/// A draft model only has to be quick, since its mistakes cost nothing but time.
constexpr WeightPrecision kDraftPrecision = WeightPrecision::kInt4;
constexpr std::int64_t kDraftRows = 256;
constexpr std::size_t kBandwidthSamples = 12;

/// More rows read each weight less often, but their temporaries would be large beside small
/// weights. A mixture shares its rows out among its experts, and so always takes more.
constexpr std::int64_t kMostRows = 256;
constexpr std::int64_t kMostRowsOfIntegers = 128;

DType type_of(WeightPrecision precision) {
  switch (precision) {
    case WeightPrecision::kF32: return DType::kF32;
    case WeightPrecision::kF16: return DType::kF16;
    case WeightPrecision::kBF16: return DType::kBF16;
    case WeightPrecision::kFp8: return DType::kF8;
    case WeightPrecision::kInt8: return DType::kI8;
    default: return DType::kI4;
  }
}

/// Without both tokenizers, the sizes are all that there is to go by.
std::optional<std::string> difference_in_vocabulary(const ModelFacts& draft,
                                                    const ModelFacts& model) {
  if (hub::has_tokenizer(draft.folder) && hub::has_tokenizer(model.folder))
    return hub::difference_in_tokens(draft.folder, model.folder);
  if (draft.vocabulary == model.vocabulary) return {};
  return fmt::format("vocabulary has {} tokens and not {}", draft.vocabulary, model.vocabulary);
}

}  // namespace

LanguageModel::LanguageModel(std::string model, const GeneratorOptions& options,
                             driver::Options extras)
    : title_(std::move(model)) {
  require(options.cache_tokens >= 0, "cache_tokens is {}, but cannot be negative",
          options.cache_tokens);
  require(options.speculation || options.draft.empty(),
          "a draft model is of no use without speculation");
  extras.target = options.target;
  extras.threads = options.threads;
  extras.profile = options.profile;
  if (options.tiles) extras.tiles = options.tiles;
  if (options.chips) extras.chips = options.chips;
  extras.decodes = true;
  extras.cache_bits = options.cache_bits;
  if (options.precision) extras.precision = type_of(*options.precision);
  extras.cached_shapes = kCachedSteps;
  extras = validated(std::move(extras), {title_});
  threads_ = extras.threads;
  const ThreadLimit limit(threads_);
  stepper_ = std::make_unique<Stepper>(title_, extras, options.cache_tokens);
  scheduler_.emplace(*stepper_,
                     facts().has_integers && !facts().has_experts && options.target == Target::kCpu
                         ? kMostRowsOfIntegers
                         : kMostRows,
                     make_speculator(options, std::move(extras)));
}

std::unique_ptr<Speculator> LanguageModel::make_speculator(const GeneratorOptions& options,
                                                           driver::Options extras) {
  // So that no draft has to wait for its program.
  if (options.speculation && stepper_->why_rows_interact().empty())
    stepper_->prepare(1 + Speculator::kLongestDraft);
  const std::string why_not = stepper_->why_rows_interact();
  if (options.draft.empty())
    return options.speculation && why_not.empty() ? std::make_unique<Speculator>() : nullptr;
  require(why_not.empty(), "a draft model could change the tokens of '{}': {}", title_, why_not);
  extras.precision = type_of(kDraftPrecision);
  extras.profile = false;
  extras.dump_stage.clear();
  extras.cpu.lends_threads = &stepper_->engine();
  const std::string name = options.draft.string();
  auto draft =
      in_context([&] { return "the draft model"; },
                 [&] { return std::make_unique<Stepper>(name, extras, options.cache_tokens); });
  draft->prepare(2);
  require(draft->why_copied().empty(),
          "'{}' is too slow for a draft model: its cache is copied at each step, since {}", name,
          draft->why_copied());
  if (const auto difference = difference_in_vocabulary(draft->facts(), facts()))
    fail("'{}' cannot draft for '{}': its {}", name, title_, *difference);
  draft_ = draft.get();
  return std::make_unique<Speculator>(
      std::make_unique<DraftModel>(std::move(draft), kDraftRows, facts().vocabulary));
}

void LanguageModel::replace_threads() {
  if (chip() != nullptr) return chip()->decoder().replace_threads();
  stepper_->engine().replace_threads();
  if (draft_ != nullptr) draft_->engine().replace_threads();
  gpu();  // On cuda this refuses, before the pool can touch the parent's device.
}

void LanguageModel::require_fit(const Tokens& tokens, const std::string& title,
                                std::int64_t more) const {
  require(!tokens.empty(), "{} is empty, but needs at least one token", title);
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    require(tokens[i] >= 0 && tokens[i] < facts().vocabulary,
            "{} has the token {} at position {}, which is outside the vocabulary of {}", title,
            tokens[i], i, facts().vocabulary);
  }
  const std::int64_t length = std::ssize(tokens);
  const std::optional<std::int64_t> context = facts().context;
  require(!context || more <= *context - length,
          "{} has {} tokens{}, which is past the model's context of {}", title, length,
          more > 0 ? fmt::format(" and may get {} more", more) : "", context.value_or(0));
  require(length <= stepper_->longest_text(),
          "the cache is full: it holds {} tokens, and {} has {}\n  help: raise cache_tokens",
          stepper_->cache_tokens(), title, length);
}

void LanguageModel::step(const Poll& poll) {
  pass_seconds_.reset();
  scheduler_->step(poll);
  pass_seconds_ = chip() != nullptr ? 0 : stepper_->engine().seconds();
  usage_ = scheduler_->last_usage();
}

void LanguageModel::describe(const Generation& call) {
  if (pass_seconds_) pass_seconds_ = call.seconds_per_pass.value_or(*pass_seconds_);
  usage_ = call.usage;
}

driver::CheckResult LanguageModel::check(const std::vector<Tokens>& prompts,
                                         const std::vector<Tokens>& continuations,
                                         std::optional<double> min_cosine) {
  pass_seconds_.reset();
  driver::Options options;
  options.target = Target::kCpu;
  options.threads = threads_;
  options.cached_shapes = kCachedSteps;
  const std::optional<DType> own =
      (chip() != nullptr ? chip()->decoder().options() : stepper_->engine().options()).precision;
  options.cache_bits = 32;
  options.cpu.takes_weights_of =
      chip() != nullptr ? formats::Quantizer() : stepper_->engine().options().quantizer();
  Stepper stepper(title_, options, 0);
  Scheduler reference(stepper, kMostRows);
  return check_continuations(
      *scheduler_, reference, prompts, continuations,
      min_cosine.value_or(default_min_cosine(stepper.rounds_to_bytes() ? DType::kI8
                                             : chip() != nullptr       ? own.value_or(DType::kF16)
                                                                       : DType::kF16)));
}

void LanguageModel::sample_bandwidth() {
  if (!gpu() && traffic().weight_bytes > 0 && bandwidths_.size() < kBandwidthSamples)
    bandwidths_.push_back(stepper_->engine().measure_bandwidth());
}

double LanguageModel::measure_bandwidth() {
  // A GPU's one figure already comes from many copies.
  while (bandwidths_.size() < (gpu() ? 1 : kBandwidthSamples))
    bandwidths_.push_back(stepper_->engine().measure_bandwidth());
  return std::ranges::max(bandwidths_);
}

Swimlane LanguageModel::swimlane() {
  require(pass_seconds_.has_value(),
          "there is no step to describe: none was made, or the last one was stopped");
  return stepper_->engine().swimlane();
}

IpuProgram& LanguageModel::compiled_step() {
  require(chip()->decoder().cache().sequences > 0, "there is no step to describe: none was made");
  return chip()->decoder().program();
}

const report::Scaling& LanguageModel::scaling(bool predicts) {
  return stepper_->engine().scaling(predicts);
}

void LanguageModel::write_report(const std::filesystem::path& path) {
  if (chip() != nullptr) return tw::write_report(compiled_step(), title_, path);
  const Swimlane lanes = swimlane();
  std::optional<report::Reading> reading;
  if (const auto [weights, cache] = traffic(); weights > 0)
    reading = {weights, cache, measure_bandwidth()};
  write_file(path, {report::cpu_page(lanes, title_, *pass_seconds_, scaling(true), reading, {},
                                     gpu(), usage_)});
}

void LanguageModel::write_trace(const std::filesystem::path& path) {
  if (chip() != nullptr) return tw::write_trace(compiled_step(), title_, path);
  write_file(path, {runtime::chrome_trace(swimlane())});
}

}  // namespace tw::generate
