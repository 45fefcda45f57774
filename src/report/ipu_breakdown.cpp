#include "report/ipu_breakdown.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

namespace tw::report {
namespace {

using ipu::Kernel;

/// "node 'NAME' (TYPE)" is all that a package without notes says of a step.
Breakdown::Operator operator_from_origin(const std::string& origin) {
  constexpr std::string_view kBefore = "node '";
  constexpr std::string_view kBetween = "' (";
  const std::size_t name_end = origin.rfind(kBetween);
  if (!origin.starts_with(kBefore) || !origin.ends_with(')') || name_end == std::string::npos ||
      name_end < kBefore.size()) {
    return {origin, ""};
  }
  const std::size_t type = name_end + kBetween.size();
  return {origin.substr(kBefore.size(), name_end - kBefore.size()),
          origin.substr(type, origin.size() - 1 - type)};
}

Breakdown name_operators(const ipu::Chip& chip) {
  Breakdown result;
  if (chip.notes) {
    for (const auto& op : chip.notes->operators)
      result.operators.push_back({op.name, op.type, op.estimate, op.choices});
    for (const std::uint32_t op : chip.notes->step_operators) result.steps.push_back({op});
    return result;
  }
  std::map<std::string, std::uint32_t> numbers;
  for (const ipu::Step& step : chip.steps) {
    const auto [entry, fresh] = numbers.try_emplace(step.origin, numbers.size());
    if (fresh) result.operators.push_back(operator_from_origin(step.origin));
    result.steps.push_back({entry->second});
  }
  return result;
}

bool only_rearranges(const ipu::TileCall& entry) {
  const Kernel kernel = entry.call.kernel;
  return kernel == Kernel::kCopy || kernel == Kernel::kZero || kernel == Kernel::kPack ||
         kernel == Kernel::kCast || kernel == Kernel::kCastToPanels || kernel == Kernel::kWiden;
}

/// A step runs one kernel, except that a move may both zero and copy.
std::string kernel_of(const ipu::ComputeStep& step) {
  const auto other = std::ranges::find_if(
      step.calls, [](const ipu::TileCall& entry) { return entry.call.kernel != Kernel::kZero; });
  return name_of(other == step.calls.end() ? ipu::KernelCall() : other->call);
}

/// A fused operator comes from several ONNX nodes, of which the last says little about it.
void name_type(const ipu::KernelCall& call, std::string& type) {
  if (call.kernel == Kernel::kLayerNorm || call.kernel == Kernel::kApplyMoments) type = "LayerNorm";
  if (call.kernel == Kernel::kRmsNorm) type = "RMSNorm";
  if (call.kernel == Kernel::kSoftmax) type = "Softmax";
  if ((call.kernel == Kernel::kBiasGelu || call.kernel == Kernel::kPointwise) &&
      is_gelu(call.function))
    type = "Gelu";
}

std::string without_digits(std::string text) {
  std::erase_if(text, [](char c) { return c >= '0' && c <= '9'; });
  return text;
}

/// A Repeat may start before the first layer, so that an embedding's norm stands for those that end
/// each layer.
void name_later_layers(const ipu::Chip& chip, Breakdown& result) {
  for (const ipu::Chip::Probe& probe : chip.probes) {
    const std::vector<std::string>& names = probe.names;
    if (names.size() < 2 || probe.step >= result.steps.size() ||
        without_digits(names[0]) == without_digits(names[1]) ||
        without_digits(names[1]) != without_digits(names.back()))
      continue;
    Breakdown::Operator& op = result.operators[result.steps[probe.step].op];
    op.title =
        fmt::format("{}, then {}{}", op.name, names[1], names.size() > 2 ? " and its like" : "");
  }
}

std::string with_stars_for_numbers(const std::string& name) {
  std::string pattern;
  for (const char c : name) {
    const bool is_digit = c >= '0' && c <= '9';
    if (!is_digit || !pattern.ends_with('*')) pattern += is_digit ? '*' : c;
  }
  return pattern;
}

void group_by_kind(Breakdown& result) {
  std::map<std::pair<std::string, std::string>, std::size_t> numbers;
  for (std::uint32_t i = 0; i < result.operators.size(); ++i) {
    const Breakdown::Operator& op = result.operators[i];
    // In a Repeat, fc1 and fc2 are each all of their kind already.
    const std::string pattern = op.repeats > 1 ? op.name : with_stars_for_numbers(op.name);
    const auto [entry, fresh] = numbers.try_emplace({pattern, op.type}, numbers.size());
    if (fresh) result.kinds.push_back({op.title});
    Breakdown::Kind& kind = result.kinds[entry->second];
    kind.operators.push_back(i);
    kind.cycles += op.cycles();
    kind.assumed += op.assumed;
    if (!fresh) kind.title = fmt::format("{} ({} operators)", pattern, kind.operators.size());
  }
  for (Breakdown::Kind& kind : result.kinds)
    std::ranges::stable_sort(kind.operators, std::greater(),
                             [&](std::uint32_t op) { return result.operators[op].cycles(); });
}

double mean_of(const std::vector<ipu::Cycles>& column) {
  return std::accumulate(column.begin(), column.end(), 0.0) / static_cast<double>(column.size());
}

/// `phases` counts those of the chips so far.
Breakdown break_down(const ipu::Chip& chip, const ipu::audit::Profile& profile, int& phases) {
  Breakdown result = name_operators(chip);
  name_later_layers(chip, result);
  for (std::size_t i = 0; i < chip.steps.size(); ++i) {
    if (const auto* compute = std::get_if<ipu::ComputeStep>(&chip.steps[i].work)) {
      result.steps[i].kernel = kernel_of(*compute);
      if (!compute->calls.empty())
        name_type(compute->calls[0].call, result.operators[result.steps[i].op].type);
      result.steps[i].rearranges = std::ranges::all_of(compute->calls, only_rearranges);
    } else {
      result.steps[i].phase = phases++;
    }
  }
  for (const ipu::audit::Profile::Run& run : profile.runs) {
    const Breakdown::Step& step = result.steps[run.step];
    Breakdown::Operator& op = result.operators[step.op];
    const std::vector<ipu::Cycles>& work = profile.columns[run.work];
    op.repeats = std::max(op.repeats, run.iteration + 1);
    if (run.is_exchange) {
      op.path.patching += run.path;
      op.path.waiting += run.barrier;
      op.path.exchange += run.horizon;
      continue;
    }
    result.kernels[step.kernel] += run.path;
    op.path.compute += run.path;
    op.assumed += run.assumed;
    if (step.rearranges) {
      op.rearranging += run.path;
      op.mean_rearranging += mean_of(work);
    } else {
      op.tiles =
          std::max(op.tiles, static_cast<int>(std::ssize(work) - std::ranges::count(work, 0)));
    }
  }
  group_by_kind(result);
  return result;
}

}  // namespace

std::vector<Breakdown> break_down(const ipu::Package& package,
                                  const ipu::audit::PipelineProfile& profile) {
  std::vector<Breakdown> chips(package.chips.size());
  int phases = 0;
  for (std::size_t i = 0; i < chips.size(); ++i)
    chips[i] = break_down(package.chips[i], profile.chips[i], phases);
  return chips;
}

}  // namespace tw::report
