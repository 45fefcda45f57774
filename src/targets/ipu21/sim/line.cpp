#include "targets/ipu21/sim/line.h"

#include <limits>

#include "support/error.h"

namespace tw::ipu::sim {
namespace {

RangeWatch watch_of(std::size_t chip, std::optional<Relief> relief) {
  if (!relief || chip > relief->chip) return RangeWatch();
  if (chip < relief->chip) relief->place = std::numeric_limits<std::int64_t>::max();
  return RangeWatch(relief);
}

}  // namespace

Line::Line(const Package& package) : package_(package) {
  for (const Chip& chip : package.chips) chips_.emplace_back(chip);
}

const Program& Line::program(std::size_t chip, Which which) const {
  const Chip& own = package_.chips[chip];
  return which == Which::kPrompt ? own.prompt.value() : own;
}

std::vector<Tensor> Line::inputs_of(std::size_t chip, Which which,
                                    std::span<const Tensor> from_host) const {
  std::vector<Tensor> inputs;
  if (chip > 0) {
    for (const Binding& sent : program(chip - 1, which).sent)
      inputs.push_back(chips_[chip - 1].read(sent));
  }
  for (const std::int32_t index : program(chip, which).from_host) {
    require(index < std::ssize(from_host),
            "the package's host program lacks an output that the package needs");
    inputs.push_back(from_host[index]);
  }
  return inputs;
}

Line::Hooks Line::hooks_of(std::size_t chip, const Hooks& whole) const {
  if (!whole.progress) return whole;
  return {whole.probe, [this, chip, &whole](double done) {
            whole.progress((static_cast<double>(chip) + done) / static_cast<double>(chips_.size()));
          }};
}

PipelineTiming Line::in_turn(Which which, const std::function<Timing(std::size_t)>& execute) const {
  std::vector<Timing> timings;
  std::vector<std::int64_t> link_bytes;
  for (std::size_t chip = 0; chip < chips_.size(); ++chip) {
    if (chip > 0) link_bytes.push_back(bytes_of(program(chip - 1, which).sent));
    timings.push_back(chips_.size() == 1 ? execute(chip)
                                         : in_context([&] { return fmt::format("chip {}", chip); },
                                                      [&] { return execute(chip); }));
  }
  return {package_.target().machine, std::move(timings), link_bytes};
}

PipelineTiming Line::run(std::span<const Tensor> from_host, const Hooks& hooks,
                         const Meters& meters, std::optional<Relief> relief) {
  return in_turn(Which::kMain, [&](std::size_t chip) {
    return chips_[chip].run(inputs_of(chip, Which::kMain, from_host), hooks_of(chip, hooks),
                            meters ? meters(chip) : nullptr, watch_of(chip, relief));
  });
}

void Line::run_prompt(std::span<const Tensor> from_host, const Hooks& hooks) {
  in_turn(Which::kPrompt, [&](std::size_t chip) {
    return chips_[chip].run_prompt(inputs_of(chip, Which::kPrompt, from_host),
                                   hooks_of(chip, hooks));
  });
}

std::vector<Strain> Line::strains() const {
  std::vector<Strain> all;
  for (std::size_t chip = 0; chip < chips_.size(); ++chip) {
    for (const Strain& strain : chips_[chip].strains()) all.emplace_back(strain).chip = chip;
  }
  return all;
}

PipelineTiming Line::time(const Meters& meters) {
  return in_turn(Which::kMain, [&](std::size_t chip) {
    return chips_[chip].time(meters ? meters(chip) : nullptr);
  });
}

PipelineTiming Line::time_quickly() {
  return in_turn(Which::kMain, [&](std::size_t chip) { return chips_[chip].time_quickly(); });
}

PipelineTiming Line::time_prompt() {
  return in_turn(Which::kPrompt, [&](std::size_t chip) { return chips_[chip].time_prompt(); });
}

}  // namespace tw::ipu::sim
