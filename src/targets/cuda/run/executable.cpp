#include "targets/cuda/run/executable.h"

#include <algorithm>
#include <cmath>

namespace tw::gpu {
namespace {

using tiled::OperatorId;

/// The places of a later step, in which the first rows have moved on.
std::vector<tiled::Place> moved_on(std::span<const tiled::Place> places, std::int64_t rows,
                                   std::int64_t steps) {
  std::vector<tiled::Place> later(places.begin(), places.end());
  for (std::int64_t row = 0; row < rows; ++row) later[row].position += steps;
  return later;
}

std::int64_t likeliest(std::span<const float> logits) {
  if (std::ranges::any_of(logits, [](float x) { return std::isnan(x); })) return kNoToken;
  const auto best = std::ranges::max_element(logits);
  return std::isfinite(*best) ? best - logits.begin() : kNoToken;
}

}  // namespace

Executable::Executable(Plan plan, Gpu& gpu, Weights& weights)
    : plan_(std::move(plan)), gpu_(gpu), weights_(weights), memory_(plan_, gpu, weights) {
  if (TokenLoop::suits(plan_)) loop_.emplace(plan_, memory_, gpu);
  for (const Stage& stage : plan_.stages) {
    if (!stage.on_host)
      launches_.emplace_back(plan_, memory_, stage, gpu, loop_ ? &*loop_ : nullptr);
  }
}

Mirror Executable::begin(std::span<const Tensor> inputs, const Rows& rows) {
  staging_.clear();
  memory_.append_inputs(
      inputs, rows.cache ? rows.cache->locate(rows.places) : std::vector<RowPlace>(), staging_);
  gpu_.upload(memory_.input_block(), staging_);
  return {plan_.program, memory_, gpu_, weights_, inputs};
}

NamedTensors Executable::run_whole(std::span<const Tensor> inputs, const Rows& rows, bool is_seen) {
  Mirror mirror = begin(inputs, rows);
  auto launch = launches_.begin();
  for (const Stage& stage : plan_.stages) {
    if (stage.on_host) {
      mirror.run(stage);
      continue;
    }
    is_seen ? launch->run() : launch->run_unseen();
    mirror.note_launch(stage);
    ++launch;
  }
  return mirror.outputs();
}

NamedTensors Executable::run_stepwise(std::span<const Tensor> inputs, const Rows& rows,
                                      const Watch& watch) {
  Mirror mirror = begin(inputs, rows);
  for (const Stage& stage : plan_.stages) {
    if (stage.on_host) mirror.run(stage);
    for (std::size_t i = stage.first; i < stage.end; ++i) {
      if (!stage.on_host) {
        const Stage alone{false, i, i + 1};
        Launch(plan_, memory_, alone, gpu_).run_unseen();
        mirror.note_launch(alone);
      }
      watch(static_cast<OperatorId>(i), stage.on_host, mirror);
      mirror.trim();
    }
  }
  return mirror.outputs();
}

bool& Executable::has_checked(std::span<const tiled::Place> places) {
  const auto has_parts = [](const tiled::Operator& op) {
    const auto* paged = std::get_if<tiled::PagedAttention>(&op.whole.work);
    return paged != nullptr && paged->parts;
  };
  const auto is_past_first_part = [](const tiled::Place& place) {
    return place.position >= kRunOfKeys;
  };
  const bool is_split = std::ranges::any_of(places, is_past_first_part) &&
                        std::ranges::any_of(plan_.program.operators, has_parts);
  return is_split ? has_checked_split_run_ : has_checked_run_;
}

/// Each operator alone shows that the kernels are right, and equal bits then show that the gates
/// and the staging are.
void Executable::check_run(std::span<const Tensor> inputs, const Rows& rows,
                           const NamedTensors& outputs, const Poll& poll) {
  if (has_checked(rows.places)) return;
  const tiled::Program& program = plan_.program;
  const Binder binder(plan_, memory_.locations());
  const NamedTensors stepwise =
      run_stepwise(inputs, rows, [&](OperatorId op, bool on_host, Mirror& mirror) {
        if (poll) poll();
        if (!on_host)
          check_operator(program, op, {mirror, weights_, memory_.locations(), binder, rows});
      });
  if (stepwise != outputs) distrust("one launch gives other bits than a launch for each operator");
  has_checked(rows.places) = true;
}

NamedTensors Executable::run(std::span<const Tensor> inputs, const Rows& rows, const Poll& poll) {
  NamedTensors outputs = run_whole(inputs, rows, true);
  check_run(inputs, rows, outputs, poll);
  return outputs;
}

NamedTensors Executable::run_probed(std::span<const Tensor> inputs, const Probe& probe) {
  const std::vector<tiled::Program::Named>& tensors = plan_.program.tensors;
  auto named = tensors.begin();
  return run_stepwise(inputs, {}, [&](OperatorId op, bool /*on_host*/, Mirror& mirror) {
    for (; named != tensors.end() && named->after == op; ++named)
      probe(named->name, mirror.read(named->view));
  });
}

/// Until it has been checked, just enough to go round once. The check then spoils few timings.
std::int64_t Executable::most_greedy_steps() const {
  return !loop_ ? 0 : has_checked_loop_ ? TokenLoop::kMostSteps : 2;
}

ChosenTokens Executable::run_greedily(std::span<const std::vector<Tensor>> inputs, const Rows& rows,
                                      std::int64_t choosing,
                                      std::span<const std::int64_t> stop_tokens, const Poll& poll) {
  begin(inputs[0], rows);
  std::vector<std::byte> coming;
  for (std::int64_t step = 1; step < std::ssize(inputs); ++step)
    memory_.append_inputs(inputs[step], rows.cache->locate(moved_on(rows.places, choosing, step)),
                          coming);
  loop_.value().prepare(stop_tokens, coming);
  cuda::RunOptions options{.most_rounds = static_cast<std::uint32_t>(inputs.size())};
  options.parameters[kChoosingRows] = choosing;
  launches_[0].run(options);
  ChosenTokens chosen = loop_.value().chosen(choosing);
  if (!has_checked_loop_ || !has_checked(moved_on(rows.places, choosing, std::ssize(chosen) - 1)))
    check_loop(inputs, rows, chosen, poll);
  return chosen;
}

/// Makes each step again with the host feeding it, which writes the cache as it was.
void Executable::check_loop(std::span<const std::vector<Tensor>> inputs, const Rows& rows,
                            const ChosenTokens& chosen, const Poll& poll) {
  if (chosen.empty() || chosen.size() > inputs.size()) distrust("the token loop lost its count");
  Mirror mirror(plan_.program, memory_, gpu_, weights_, {});
  mirror.note_launch(plan_.stages[0]);
  const NamedTensors last = mirror.outputs();
  const std::int64_t choosing = std::ssize(chosen[0]);
  for (std::int64_t step = 0; step < std::ssize(chosen); ++step) {
    std::vector<Tensor> fed = inputs[step];
    fed[0] = fed[0].part(0, fed[0].count());
    if (step > 0) std::ranges::copy(chosen[step - 1], fed[0].mutable_span<std::int64_t>().begin());
    const std::vector<tiled::Place> places = moved_on(rows.places, choosing, step);
    const NamedTensors outputs = run_whole(fed, {rows.cache, places}, false);
    check_run(fed, {rows.cache, places}, outputs, poll);
    const Tensor& logits = outputs.begin()->second;
    const std::int64_t width = logits.shape()[1];
    for (std::int64_t row = 0; row < choosing; ++row) {
      if (likeliest(logits.span<float>().subspan(row * width, width)) != chosen[step][row])
        distrust("the token loop chose a token that is not the likeliest");
    }
    if (step + 1 == std::ssize(chosen) && outputs != last)
      distrust("the token loop gives other bits than single steps");
  }
  has_checked_loop_ |= chosen.size() > 1;
}

}  // namespace tw::gpu
