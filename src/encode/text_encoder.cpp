#include "encode/text_encoder.h"

#include <bit>
#include <numeric>

#include "driver/driver.h"
#include "passes/passes.h"
#include "runtime/core/chrome_trace.h"
#include "support/error.h"
#include "support/files.h"
#include "support/parallel.h"

namespace tw::encode {
namespace {

constexpr int kCachedPacks = 48;

}  // namespace

TextEncoder::TextEncoder(const std::filesystem::path& folder, hub::Encoding encoding,
                         driver::Options options) {
  options.target = Target::kCpu;
  options.cached_shapes = kCachedPacks;
  options = validated(std::move(options), {folder.string()});
  const ThreadLimit limit(options.threads);
  NamedTensors matrices;
  encoder_ = std::make_unique<hub::Encoder>(hub::read_encoder(folder, encoding, matrices));
  engine_ = make_engine(std::move(matrices), options);
  run({{0}, {0}, {1}}, {});  // That packs the weights.
}

void TextEncoder::validate(const Pack& pack) const {
  for (const std::int64_t length : pack.lengths) {
    require(length > 0 && length <= architecture().context(),
            "a text has {} tokens, but the model takes from 1 to {}", length,
            architecture().context());
  }
  require(!pack.tokens.empty() && pack.types.size() == pack.tokens.size() &&
              std::reduce(pack.lengths.begin(), pack.lengths.end()) == std::ssize(pack.tokens),
          "the lengths of a pack do not add up to its tokens");
}

Tensor TextEncoder::run(Pack pack, const driver::Poll& poll) {
  validate(pack);
  std::vector<tiled::Place> places;
  Shape firsts;
  for (const std::int64_t length : pack.lengths) {
    const auto sequence = static_cast<int>(firsts.size());
    firsts.push_back(std::ssize(places));
    for (std::int64_t position = 0; position < length; ++position)
      places.push_back({sequence, position});
  }
  const std::int64_t live = std::ssize(places);
  if (encoder_->encoding() == hub::Encoding::kTokens) firsts.resize(1);
  const std::int64_t live_picked = std::ssize(firsts);
  firsts.resize(std::bit_ceil(firsts.size()));
  // A product tells by its number of rows whether they are tokens or sequences.
  const std::int64_t rows = engine_->padded_rows(std::max(live, std::ssize(firsts) + 1));
  places.resize(rows, {tiled::Place::kPadding, 0});
  pack.tokens.resize(rows);
  pack.types.resize(rows);

  Shape positions(rows);
  std::ranges::transform(places, positions.begin(), &tiled::Place::position);
  std::vector<Tensor> inputs = encoder_->at_positions(pack.tokens, std::move(positions));
  inputs.insert(inputs.begin(),
                {vector_of(DType::kI64, pack.tokens), vector_of(DType::kI64, pack.types),
                 vector_of(DType::kI64, firsts)});
  const auto make_graph = [&] {
    return std::make_shared<graph::Graph>(
        passes::legalize(encoder_->pack(rows, std::ssize(firsts)),
                         [&](const graph::Op& op) { return engine_->supports(op); }));
  };
  driver::Recorded& program = engine_->recorded(driver::Engine::key_of(inputs), make_graph, poll);
  const tiled::StepRows parameters{places, live, std::ssize(firsts), live_picked};
  Tensor result;
  engine_->timed([&] { result = program.run(inputs, parameters, poll).begin()->second; });
  return result;
}

void TextEncoder::write_trace(const std::filesystem::path& path) const {
  write_file(path, {runtime::chrome_trace(engine_->swimlane())});
}

}  // namespace tw::encode
