#include "generate/paged_steps.h"

#include <algorithm>
#include <bit>

namespace tw::generate {

PagedSteps::PagedSteps(std::unique_ptr<graph::Decoder> decoder, driver::Engine& engine)
    : decoder_(std::move(decoder)), engine_(engine) {
  const driver::Recorded::Facts& facts = recorded(inputs_for({{0}, {0}, {0}, {0}}), {}).facts;
  rounds_rows_together_ = facts.rounds_rows_together;
  store_ = &engine.make_cache(facts.caches);
  if (!facts.states.empty()) states_ = engine.make_states(facts.states);
}

std::int64_t PagedSteps::cache_bytes_read(std::int64_t length) const {
  const std::int64_t tokens =
      groups().full * length + groups().sliding * std::min(length, groups().window);
  return tokens * store_->page_bytes() / tiled::kPageTokens +
         (states_ != nullptr ? states_->state_bytes() : 0);
}

PagedSteps::Rows PagedSteps::rows_for(std::span<const Feed> feeds) {
  Rows rows;
  traffic_.cache_bytes = 0;
  for (int sequence = 0; sequence < std::ssize(feeds); ++sequence) {
    const auto& [tokens, first, wanted, pages] = feeds[sequence];
    const std::int64_t end = first + std::ssize(tokens);
    traffic_.cache_bytes += cache_bytes_read(end);
    for (std::int64_t position = first; position < end; ++position) {
      if (position >= end - wanted) rows.picked.push_back(std::ssize(rows.tokens));
      rows.tokens.push_back(tokens[position - first]);
      rows.positions.push_back(position);
      rows.stretches.push_back(std::max(pages->stretch(), decoder_->stretch_at(position + 1)));
      rows.places.push_back({sequence, position, pages->table(), pages->state_at(position),
                             pages->state_at(position + 1)});
    }
  }
  if (rows.picked.empty()) rows.picked.push_back(0);  // With no output, nothing would run.
  pad(rows);
  return rows;
}

/// With copies of the first token, which the model is told are at position 0.
void PagedSteps::pad(Rows& rows) {
  const std::int64_t real = std::ssize(rows.tokens);
  const std::int64_t wanted = std::ssize(rows.picked);
  rows.live = real;
  rows.live_picked = wanted;
  if (rounds_rows_together_) return;
  const std::int64_t all = engine_.padded_rows(real);
  rows.tokens.resize(all, rows.tokens[0]);
  rows.positions.resize(all);
  rows.stretches.resize(all);
  for (std::int64_t row = real; row < all; ++row) {
    rows.places.push_back({tiled::Place::kPadding, row - real});
    if (wanted == real) rows.picked.push_back(row);
  }
  // A step that picks as many rows as it has takes them in order.
  if (wanted == real || wanted == 1) return;
  const auto usual = std::bit_ceil(std::max<std::uint64_t>(wanted, 8));
  rows.picked.resize(std::min(static_cast<std::int64_t>(usual), all - 1));
}

std::vector<Tensor> PagedSteps::inputs_for(const Rows& rows) {
  std::vector<Tensor> inputs = decoder_->at_stretched_positions(rows.positions, rows.stretches);
  inputs.insert(inputs.begin(),
                {vector_of(DType::kI64, rows.tokens), vector_of(DType::kI64, rows.picked)});
  return inputs;
}

driver::Recorded& PagedSteps::recorded(std::span<const Tensor> inputs, const Poll& poll) {
  driver::Recorded& program = engine_.recorded(
      driver::Engine::key_of(inputs),
      [&] {
        return std::make_shared<graph::Graph>(decoder_->step(inputs[0].count(), inputs[1].count()));
      },
      poll);
  traffic_.weight_bytes = program.facts.weight_bytes;
  return program;
}

void PagedSteps::prepare(std::int64_t most_rows) {
  for (std::int64_t rows = 1; rows < most_rows;) {
    rows = engine_.padded_rows(rows + 1);
    recorded(inputs_for({Tokens(rows), Shape(rows), Shape(rows), Shape(rows)}), {});
  }
}

Tensor PagedSteps::step(std::span<const Feed> feeds, const Poll& poll) {
  const Rows rows = rows_for(feeds);
  const std::vector<Tensor> inputs = inputs_for(rows);
  driver::Recorded& program = recorded(inputs, poll);
  const tiled::StepRows parameters{rows.places, rows.live, std::ssize(rows.picked),
                                   rows.live_picked};
  Tensor logits;
  engine_.timed([&] { logits = program.run(inputs, parameters, poll).begin()->second; });
  traffic_.weight_bytes = program.facts.weight_bytes;  // Only now are its experts known.
  return logits;
}

std::vector<Tokens> PagedSteps::run_ahead(std::span<const Feed> feeds, std::int64_t most,
                                          const Tokens& stop_tokens, const Poll& poll) {
  Rows rows = rows_for(feeds);
  driver::GreedySteps steps{{inputs_for(rows)}, rows.places, std::ssize(feeds), stop_tokens};
  driver::Recorded& program = recorded(steps.inputs[0], poll);
  const std::int64_t count = std::min(most, program.most_greedy_steps());
  if (count == 0) return {};
  while (std::ssize(steps.inputs) < count) {
    for (std::int64_t row = 0; row < steps.rows; ++row)
      rows.stretches[row] =
          std::max(rows.stretches[row], decoder_->stretch_at(++rows.positions[row] + 1));
    steps.inputs.push_back(inputs_for(rows));
  }
  std::vector<Tokens> chosen;
  engine_.timed([&] { chosen = program.run_greedily(steps, poll); });
  traffic_.cache_bytes = 0;
  for (const Feed& feed : feeds)
    traffic_.cache_bytes += cache_bytes_read(feed.first + std::ssize(chosen));
  return chosen;
}

}  // namespace tw::generate
