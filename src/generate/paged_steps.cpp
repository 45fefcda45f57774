#include "generate/paged_steps.h"

#include <algorithm>

#include "passes/paging.h"
#include "support/error.h"

namespace tw::generate {
namespace {

/// The sequence of the rows that only fill a step up.
constexpr int kPadding = -1;

}  // namespace

PagedSteps::PagedSteps(std::unique_ptr<graph::Decoder> decoder, driver::Engine& engine)
    : decoder_(std::move(decoder)),
      engine_(engine),
      token_bytes_(engine.reset_cache(recorded(inputs_for({{0}, {0}, {0}}), {}).facts.caches)) {}

PagedSteps::Rows PagedSteps::rows_for(std::span<const Feed> feeds) {
  Rows rows;
  traffic_.cache_bytes = 0;
  for (const Feed& feed : feeds) {
    const std::int64_t length = std::ssize(feed.tokens);
    engine_.resize_cache(feed.sequence, length);
    traffic_.cache_bytes += length * token_bytes_;
    for (std::int64_t position = feed.cached; position < length; ++position) {
      if (position >= length - feed.wanted) rows.picked.push_back(std::ssize(rows.tokens));
      rows.tokens.push_back(feed.tokens[position]);
      rows.positions.push_back(position);
      rows.places.push_back({feed.sequence, position});
    }
  }
  if (rows.picked.empty()) rows.picked.push_back(0);  // With no output, nothing would run.
  rows.wanted = std::ssize(rows.picked);
  pad(rows);
  return rows;
}

/// With copies of the first token, which the model is told are at position 0.
void PagedSteps::pad(Rows& rows) {
  const std::int64_t real = std::ssize(rows.tokens);
  const std::int64_t all = engine_.padded_rows(real);
  engine_.resize_cache(kPadding, all - real);
  rows.tokens.resize(all, rows.tokens[0]);
  rows.positions.resize(all);
  for (std::int64_t row = real; row < all; ++row) {
    rows.places.push_back({kPadding, row - real});
    if (rows.wanted == real) rows.picked.push_back(row);
  }
  // A step that picks as many rows as it has takes them in order.
  if (rows.wanted < real) rows.picked.resize(std::min(engine_.padded_rows(rows.wanted), all - 1));
}

std::vector<Tensor> PagedSteps::inputs_for(const Rows& rows) {
  const auto vector_of = [](const Shape& numbers) {
    return Tensor::from({DType::kI64, {std::ssize(numbers)}}, numbers);
  };
  std::vector<Tensor> inputs = decoder_->at_positions(rows.positions);
  inputs.insert(inputs.begin(), {vector_of(rows.tokens), vector_of(rows.picked)});
  return inputs;
}

driver::Recorded& PagedSteps::recorded(std::span<const Tensor> inputs, const Poll& poll) {
  driver::Engine::Key key;
  for (const Tensor& input : inputs)
    key.types["step " + std::to_string(key.types.size())] = input.type();
  driver::Recorded& program = engine_.recorded(
      key, [&] { return decoder_->step(inputs[0].count(), inputs[1].count()); }, poll);
  traffic_.weight_bytes = program.facts.weight_bytes;
  return program;
}

Tensor PagedSteps::step(std::span<const Feed> feeds, const Poll& poll) {
  const Rows rows = rows_for(feeds);
  const std::vector<Tensor> inputs = inputs_for(rows);
  driver::Recorded& program = recorded(inputs, poll);
  Tensor logits;
  engine_.timed([&] { logits = program.run(inputs, rows.places, poll).begin()->second; });
  if (rows.wanted == std::ssize(rows.picked)) return logits;
  const std::int64_t width = logits.shape()[1];
  return logits.part(0, rows.wanted * width).reshaped({rows.wanted, width});
}

std::vector<Tokens> PagedSteps::run_ahead(std::span<const Feed> feeds, std::int64_t most,
                                          const Tokens& stop_tokens, const Poll& poll) {
  if (engine_.options().target == Target::kCpu) return {};
  Rows rows = rows_for(feeds);
  driver::GreedySteps steps{{inputs_for(rows)}, rows.places, std::ssize(feeds), stop_tokens};
  driver::Recorded& program = recorded(steps.inputs[0], poll);
  const std::int64_t count = std::min(most, program.most_greedy_steps());
  if (count == 0) return {};
  try {
    while (std::ssize(steps.inputs) < count) {
      for (std::int64_t row = 0; row < steps.rows; ++row) ++rows.positions[row];
      steps.inputs.push_back(inputs_for(rows));
    }
  } catch (const Error&) {  // A position past the model's tables. A stop token may come first.
  } catch (const passes::Unpageable&) {  // Likewise for a position past which pages do not serve.
  }
  for (const Feed& feed : feeds) keep(feed.sequence, feed.cached + std::ssize(steps.inputs));
  std::vector<Tokens> chosen;
  engine_.timed([&] { chosen = program.run_greedily(steps, poll); });
  traffic_.cache_bytes += (std::ssize(chosen) - 1) * steps.rows * token_bytes_;
  return chosen;
}

}  // namespace tw::generate
