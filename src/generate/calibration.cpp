#include "generate/calibration.h"

#include <xxhash.h>

#include <sstream>

#include "generate/scheduler.h"
#include "support/file_range.h"
#include "support/files.h"
#include "support/json.h"
#include "support/random.h"

namespace tw::generate {
namespace {

// The large inputs are much the same in any text. Random tokens serve almost as well as text that
// the model writes, and take one pass where that takes a step for each token. There are several
// texts, since a first token makes the largest inputs of all.
constexpr int kSampleTexts = 4;
constexpr std::int64_t kSampleLength = 64;

/// A smaller model is quantised in less time than its files would take to write.
constexpr std::int64_t kFewestCachedWeights = 1 << 22;
constexpr const char* kImportanceFile = "importance.cbor";

/// All that a model's quantised weights follow from.
struct Contents {
  std::string description;
  std::int64_t weights = 0;

  void add(const NamedTensors& matrices) {
    for (const auto& [name, tensor] : matrices) {
      description +=
          fmt::format("{} {} {}\n", name, to_string(tensor.type()), tensor.fingerprint());
      weights += tensor.count();
    }
  }
  std::string digest() const {
    const XXH128_hash_t hash = XXH3_128bits(description.data(), description.size());
    return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
  }
};

Contents contents_of(const hub::Checkpoint& checkpoint) {
  const graph::Graph step = checkpoint.decoder->step(1, 1);
  std::ostringstream text;
  print(text, step);
  text << checkpoint.first_token.value_or(-1) << ' ' << checkpoint.context;
  for (const graph::Value& value : step.values) {
    if (value.constant) text << ' ' << value.constant->fingerprint();
  }
  const std::array position{std::min(kSampleLength, checkpoint.context) - 1};
  for (const Tensor& input : checkpoint.decoder->at_positions(position))
    text << ' ' << input.fingerprint();
  Contents contents{text.str()};
  contents.add(checkpoint.matrices);
  return contents;
}

Contents contents_of_export(const std::string& path) {
  Contents contents;
  contents.add(driver::ModelSource({path}, onnx::ExternalData::kLeaveInFile).take_matrices());
  const FileRange file(std::make_shared<OpenFile>(path), 0, size_of_file(path));
  contents.description += std::to_string(file.fingerprint().value());
  return contents;
}

/// The weights of this run have the same bits, but are unbalanced, so it needs no more memory.
formats::Importance measure(const std::string& model, const driver::Options& given) {
  formats::Importance importance;
  driver::Options options;
  options.target = Target::kCpu;
  options.threads = given.threads;
  options.precision = given.precision;
  options.decodes = true;
  options.cached_shapes = 2;
  options.cpu.adds_importance_to = &importance;
  Stepper stepper(model, options, 0);
  const ModelFacts& facts = stepper.facts();
  Scheduler scheduler(stepper, kSampleLength);
  Rng rng(0);
  for (int text = 0; text < kSampleTexts; ++text) {
    Tokens tokens(std::min(kSampleLength, facts.context.value_or(kSampleLength)));
    for (std::int64_t& token : tokens) token = rng.integer(0, facts.vocabulary - 1);
    if (facts.first_token && *facts.first_token < facts.vocabulary) tokens[0] = *facts.first_token;
    const auto request =
        scheduler.add({tokens, {.max_new_tokens = 0}, 0, [](std::span<const float>) {}, true});
    while (!request->is_over()) scheduler.step({});
  }
  return importance;
}

}  // namespace

bool needs_calibration(const driver::Options& options) {
  return options.quantizer().makes_integers() && options.cpu.adds_importance_to == nullptr;
}

driver::Options calibrated(driver::Options options, const std::string& model,
                           const hub::Checkpoint* checkpoint) {
  const Contents contents =
      checkpoint != nullptr ? contents_of(*checkpoint) : contents_of_export(model);
  if (contents.weights >= kFewestCachedWeights) {
    const DType precision = options.precision.value();
    const std::int64_t most_bits = precision == DType::kI4 ? 7 : 9;
    options.weight_cache =
        formats::WeightCache::open(fmt::format("{}-{}", name_of(precision), contents.digest()),
                                   contents.weights * most_bits / 8);
  }
  const std::optional<formats::WeightCache>& cache = options.weight_cache;
  if (const auto kept = cache ? cache->read(kImportanceFile) : std::nullopt) {
    options.importance = std::make_shared<formats::Importance>(Json::from_cbor(*kept));
    return options;
  }
  options.importance = std::make_shared<formats::Importance>(measure(model, options));
  if (cache) {
    std::string bytes;
    Json::to_cbor(*options.importance, bytes);
    cache->write(kImportanceFile, bytes);
  }
  return options;
}

}  // namespace tw::generate
