#include "driver/ipu21/old_packages.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "support/agreement.h"
#include "support/error.h"

namespace tw {
namespace {

using ipu::Package;

/// From this version on, NaN and infinities stay where they belong, and large biases are float32.
constexpr std::uint32_t kKeepsRange = 3;
constexpr std::uint32_t kChecksFloat64 = 4;
/// A bias before Softmax that is off by less changes a probability by under 2%.
constexpr double kHarmlessRounding = 1.0 / 64;

[[noreturn]] void refuse_old(const Package& package, const std::string& why) {
  fail(
      "the package is of version {}, whose arithmetic has since been fixed, and {}\n"
      "  help: compile the model again",
      package.version, why);
}

bool is_same_place(const ipu::Binding& a, const ipu::Binding& b) {
  return std::ranges::equal(a.shards, b.shards, [](const auto& x, const auto& y) {
    return x.tile == y.tile && x.address == y.address;
  });
}

/// The compiler dropped a `Where(IsNaN(p), 0, p)`. Its trace is an output that is the result of the
/// Softmax under another name. ONNX's own Attention gives zeros by definition.
bool asks_for_zeros(const Package& package, const std::string& origin) {
  const auto is_renamed_result = [&](const Package::Output& output) {
    return std::ranges::any_of(package.chips[0].probes, [&](const ipu::Chip::Probe& probe) {
      return package.chips[0].steps[probe.step].origin == origin &&
             is_same_place(probe.binding, output.binding) &&
             std::ranges::count(probe.names, output.name) == 0;
    });
  };
  return origin.ends_with("(Attention)") || std::ranges::any_of(package.outputs, is_renamed_result);
}

/// The input with each rounding that such a package does not watch made coarser, up for some values
/// and down for others, so that their differences change. Nothing if it has no such rounding.
std::optional<Tensor> with_doubts(const Package& package, std::size_t index, const Tensor& input) {
  const DType held = package.chips[0].inputs[index].dtype;
  const bool loses_float64 = input.dtype() == DType::kF64;
  if (!loses_float64 && (package.version >= kKeepsRange || held != DType::kF16)) return {};
  std::vector<double> values = input.to<double>();
  const std::vector<double> rounded = ipu::to_device_type(input, held).to<double>();
  const int digits = held == DType::kF16 ? 11 : 24;
  bool has_doubts = false;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double error = std::fabs(values[i] - rounded[i]);
    if (!(error > (loses_float64 ? 0 : kHarmlessRounding))) continue;
    const double step = std::ldexp(1.0, std::ilogb(values[i]) + 1 - digits);
    if (error > step) continue;  // It was clipped, which has a watch of its own.
    values[i] = rounded[i] + ((std::popcount(i) + index) % 2 == 0 ? step : -step);
    has_doubts = true;
  }
  return has_doubts ? std::optional(Tensor::from({DType::kF64, input.shape()}, values))
                    : std::nullopt;
}

}  // namespace

Package with_old_softmax_marked(Package package) {
  if (package.version >= kKeepsRange) return package;
  for (ipu::Step& step : package.chips[0].steps) {
    auto* compute = std::get_if<ipu::ComputeStep>(&step.work);
    if (compute == nullptr || asks_for_zeros(package, step.origin)) continue;
    for (ipu::TileCall& each : compute->calls) each.call.bad_rows = BadRows::kNaN;
  }
  return package;
}

void require_no_old_fault(const Package& package, std::span<const Tensor> device_inputs,
                          const NamedTensors& outputs,
                          const std::function<NamedTensors(std::span<const Tensor>)>& run) {
  if (package.version >= kChecksFloat64) return;
  const auto is_finite = [](double x) { return std::isfinite(x); };
  for (const auto& [name, output] : outputs) {
    if (package.version < kKeepsRange && !std::ranges::all_of(output.to<double>(), is_finite))
      refuse_old(
          package,
          fmt::format("output '{}' has NaN or infinities that the model may not give", name));
  }
  std::vector<Tensor> others(device_inputs.begin(), device_inputs.end());
  bool has_doubts = false;
  for (std::size_t i = 0; i < std::min(others.size(), package.chips[0].inputs.size()); ++i) {
    if (auto doubtful = with_doubts(package, i, others[i])) {
      others[i] = std::move(*doubtful);
      has_doubts = true;
    }
  }
  if (!has_doubts) return;
  for (const auto& [name, other] : run(others)) {
    if (compare(outputs.at(name), other).shortfall(default_min_cosine(package.precision)))
      refuse_old(package,
                 fmt::format("output '{}' depends on digits that it drops from the inputs", name));
  }
}

}  // namespace tw
