#include "generate/paged_steps.h"

namespace tw::generate {

PagedSteps::PagedSteps(std::unique_ptr<graph::Decoder> decoder, driver::CpuEngine& engine,
                       std::optional<WeightPrecision> precision)
    : decoder_(std::move(decoder)),
      engine_(engine),
      cache_(executable(inputs_for({0}, {0}, {0}), {}).program().program().caches,
             precision.value_or(WeightPrecision::kF32) != WeightPrecision::kF32) {}

std::vector<Tensor> PagedSteps::inputs_for(const Tokens& tokens, const Shape& picked,
                                           const Shape& positions) {
  std::vector<Tensor> inputs = decoder_->at_positions(positions);
  inputs.insert(inputs.begin(), {Tensor::from({DType::kI64, {std::ssize(tokens)}}, tokens),
                                 Tensor::from({DType::kI64, {std::ssize(picked)}}, picked)});
  return inputs;
}

cpu::Executable& PagedSteps::executable(std::span<const Tensor> inputs, const Poll& poll) {
  driver::CpuEngine::Key key;
  for (const Tensor& input : inputs)
    key.types["step " + std::to_string(key.types.size())] = input.type();
  return engine_.executable(
      key, [&] { return decoder_->step(inputs[0].count(), inputs[1].count()); }, poll);
}

Tensor PagedSteps::step(std::span<const Feed> feeds, const Poll& poll) {
  Tokens tokens;
  Shape picked;
  Shape positions;
  std::vector<tiled::Place> places;
  traffic_.cache_bytes = 0;
  for (const Feed& feed : feeds) {
    const std::int64_t length = std::ssize(feed.tokens);
    cache_.resize(feed.sequence, length);
    traffic_.cache_bytes += length * cache_.page_bytes() / kernels::kPageTokens;
    for (std::int64_t position = feed.cached; position < length; ++position) {
      if (position >= length - feed.wanted) picked.push_back(std::ssize(tokens));
      tokens.push_back(feed.tokens[position]);
      positions.push_back(position);
      places.push_back({feed.sequence, position});
    }
  }
  if (picked.empty()) picked.push_back(0);  // With no output, nothing would run.
  const std::vector<Tensor> inputs = inputs_for(tokens, picked, positions);
  cpu::Executable& program = executable(inputs, poll);
  traffic_.weight_bytes = program.program().weight_bytes();
  return engine_.run(program, inputs, poll, {&cache_, places}).begin()->second;
}

}  // namespace tw::generate
