#include "generate/language_model.h"

#include <algorithm>

#include "driver/driver.h"
#include "generate/sampling.h"
#include "report/cpu_page.h"
#include "runtime/core/chrome_trace.h"
#include "support/error.h"
#include "support/files.h"
#include "support/parallel.h"

namespace tw::generate {
namespace {

/// A chunk, a prompt's last part, and steps of a few sizes.
constexpr int kCachedSteps = 12;
/// There rows are padded to a few sizes, and a program that is dropped has to be checked again.
constexpr int kCachedStepsOnGpu = 48;
constexpr std::size_t kBandwidthSamples = 12;

/// More rows read each weight less often, but their temporaries would be large beside small
/// weights.
std::int64_t most_rows(const GeneratorOptions& options) {
  const bool has_integers =
      options.precision == WeightPrecision::kInt8 || options.precision == WeightPrecision::kInt4;
  return has_integers && options.target == Target::kCpu ? 96 : 256;
}

DType type_of(WeightPrecision precision) {
  switch (precision) {
    case WeightPrecision::kF32: return DType::kF32;
    case WeightPrecision::kF16: return DType::kF16;
    case WeightPrecision::kBF16: return DType::kBF16;
    case WeightPrecision::kInt8: return DType::kI8;
    default: return DType::kI4;
  }
}

}  // namespace

LanguageModel::LanguageModel(std::string model, const GeneratorOptions& options,
                             driver::Options extras)
    : title_(std::move(model)), limits_{most_rows(options), options.cache_tokens} {
  require(options.target != Target::kIpu21, "only the cpu and cuda targets generate");
  require(limits_.cache_tokens >= 0, "cache_tokens is {}, but cannot be negative",
          limits_.cache_tokens);
  extras.target = options.target;
  extras.threads = options.threads;
  extras.profile = options.profile;
  extras.decodes = true;
  if (options.precision) extras.precision = type_of(*options.precision);
  extras.cached_shapes = options.target == Target::kCpu ? kCachedSteps : kCachedStepsOnGpu;
  extras = validated(std::move(extras), {title_});
  threads_ = extras.threads;
  const ThreadLimit limit(threads_);
  stepper_ = load_stepper(title_, extras);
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
  require(limits_.cache_tokens == 0 || length <= limits_.cache_tokens,
          "the cache is full: it holds {} tokens, and {} has {}\n  help: raise cache_tokens",
          limits_.cache_tokens, title, length);
}

Generation LanguageModel::generate(const std::vector<Tokens>& prompts,
                                   const GenerateOptions& options, const Poll& poll) {
  step_seconds_.reset();
  validate(options);
  for (std::size_t i = 0; i < prompts.size(); ++i)
    require_fit(prompts[i], fmt::format("prompt {}", i), options.max_new_tokens);
  Generation result = run_batch(*stepper_, prompts, options, limits_, remembered_, poll);
  if (result.prefill_seconds > 0)
    step_seconds_ = result.seconds_per_step.value_or(stepper_->engine().seconds());
  return result;
}

Tensor LanguageModel::logits(const Tokens& tokens, const Poll& poll) {
  step_seconds_.reset();
  require_fit(tokens, "the text", 0);
  const std::int64_t length = std::ssize(tokens);
  Tensor all({DType::kF32, {length, facts().vocabulary}});
  // As the remembered sequence, whose pages the next call then frees or keeps, even if this throws.
  remembered_.tokens = {-1};
  stepper_->keep(remembered_.sequence, 0);
  const std::int64_t chunk = stepper_->takes_chunks(length, poll) ? limits_.rows : length;
  for (std::int64_t first = 0; first < length; first += chunk) {
    const std::int64_t count = std::min(chunk, length - first);
    const Feed feed{remembered_.sequence, std::span(tokens).first(first + count), first, count};
    const Tensor part = stepper_->step(std::span(&feed, 1), poll);
    std::ranges::copy(part.span<float>(), &all.mutable_span<float>()[first * facts().vocabulary]);
  }
  remembered_.tokens = tokens;
  step_seconds_ = stepper_->engine().seconds();
  return all;
}

driver::CheckResult LanguageModel::check(const std::vector<Tokens>& prompts,
                                         const std::vector<Tokens>& continuations,
                                         std::optional<double> min_cosine) {
  step_seconds_.reset();
  remembered_.tokens.clear();
  stepper_->keep(remembered_.sequence, 0);
  driver::Options options;
  options.target = Target::kCpu;
  options.threads = threads_;
  options.cached_shapes = kCachedSteps;
  options.cpu.rounds_as_cuda = stepper_->engine().options().precision;
  const std::unique_ptr<Stepper> reference = load_stepper(title_, options);
  return compare_logits(*stepper_, *reference, prompts, continuations, limits_,
                        min_cosine.value_or(default_min_cosine(
                            reference->rounds_to_bytes() ? DType::kI8 : DType::kF16)));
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
  require(step_seconds_.has_value(),
          "there is no step to describe: none was made, or the last call failed");
  return stepper_->engine().swimlane();
}

void LanguageModel::write_report(const std::filesystem::path& path) {
  const Swimlane lanes = swimlane();
  std::optional<report::Reading> reading;
  if (const auto [weights, cache] = traffic(); weights > 0)
    reading = {weights, cache, measure_bandwidth()};
  write_file(path, {report::cpu_page(lanes, title_, *step_seconds_, reading, {}, gpu())});
}

void LanguageModel::write_trace(const std::filesystem::path& path) {
  write_file(path, {runtime::chrome_trace(swimlane())});
}

}  // namespace tw::generate
