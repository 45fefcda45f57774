#include "targets/ipu21/audit/efficiency.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "targets/ipu21/target/cost.h"

namespace tw::ipu::audit {
namespace {

/// Calls `visit(call, times)` for every kernel call of an inference.
template <class Visit>
void for_each_kernel(const Package& package, Visit visit) {
  for (const Chip& chip : package.chips) {
    for (std::uint32_t i = 0; i < chip.steps.size(); ++i) {
      const auto* step = std::get_if<ComputeStep>(&chip.steps[i].work);
      if (step == nullptr) continue;
      for (const TileCall& entry : step->calls) visit(entry.call, loop_around(chip.loops, i).count);
    }
  }
}

/// Early packages do not count them, but have no other product than the GEMM.
double multiplies_in(const Package& package) {
  if (package.multiplies) return *package.multiplies;
  double total = 0;
  for_each_kernel(package, [&](const KernelCall& call, int times) {
    if (call.kernel == Kernel::kGemm)
      total += static_cast<double>(call.rows) * call.columns * call.inner * times;
  });
  return total;
}

/// The plans that were timed on hardware are of transformer encoders and their MLPs, in F16 or FP8,
/// on the whole chip. Their kernels are mostly the measured ones.
bool is_like_published_plans(const Package& package, double measured_share, double peak_share) {
  constexpr double kLeastMeasured = 0.5;
  constexpr double kLeastOfPeak = 0.05;
  bool convolves = false;
  for_each_kernel(package,
                  [&](const KernelCall& call, int) { convolves |= slides_window(call.kernel); });
  return !convolves && !package.decoding && package.precision != DType::kF32 &&
         measured_share >= kLeastMeasured && peak_share >= kLeastOfPeak;
}

}  // namespace

Efficiency::Efficiency(const Package& package, const PipelineTiming& timing, std::int64_t items)
    : floor_cycles(std::llround(multiplies_in(package) /
                                peak_multiplies(package.target(), package.precision))),
      items(items),
      item_name(package.decoding ? "tokens" : "items"),
      bytes_from_host(input_bytes(package)) {
  const Machine& machine = package.target().machine;
  const auto total = static_cast<double>(std::max<Cycles>(timing.total, 1));
  peak_share = static_cast<double>(floor_cycles) / total;
  vendor_share = static_cast<double>(timing.assumed.vendor) / total;
  guessed_share = static_cast<double>(timing.assumed.guessed) / total;
  measured_share = 1 - static_cast<double>(timing.assumed.total()) / total;
  const auto period = static_cast<double>(package.decoding ? timing.total : timing.interval);
  items_per_second = period == 0 ? 0 : static_cast<double>(items) * machine.clock_hz / period;
  for (const Package::Output& output : package.outputs)
    bytes_to_host += output.host_index < 0 ? bytes_of({&output.binding, 1}) : 0;
  if (package.decoding) bytes_to_host = bytes_of({&package.decoding->choices, 1});
  host_seconds =
      static_cast<double>(bytes_from_host + bytes_to_host) / machine.host_bytes_per_second;
  trust = machine.is_hypothetical()  ? "hypothetical: nobody has built this machine"
          : package.chips.size() > 1 ? "no plan for several chips has been checked against hardware"
          // bench/credibility.py gives the range.
          : is_like_published_plans(package, measured_share, peak_share)
              ? "published plans come out from 21% under to 15% over their time on hardware"
              : "no plan for a model of this kind has been checked against hardware";
}

Json to_json(const Efficiency& e) {
  return {{"floor_cycles", e.floor_cycles},
          {"peak_share", e.peak_share},
          {"measured_cycle_share", e.measured_share},
          {"vendor_cycle_share", e.vendor_share},
          {"guessed_cycle_share", e.guessed_share},
          {"assumed_cycle_share", e.vendor_share + e.guessed_share},
          {"items", e.items},
          {"items_are", e.item_name},
          {"items_per_second", e.items_per_second},
          {"host_bytes", e.bytes_from_host + e.bytes_to_host},
          {"bytes_from_host", e.bytes_from_host},
          {"bytes_to_host", e.bytes_to_host},
          {"host_seconds", e.host_seconds}};
}

FullestTile fullest_tile(const Package& package) {
  FullestTile found;
  for (std::size_t chip = 0; chip < package.chips.size(); ++chip) {
    const std::vector<std::uint32_t>& bytes = package.chips[chip].tile_bytes;
    const auto fullest = std::ranges::max_element(bytes);
    if (*fullest <= found.bytes) continue;
    found = {*fullest, std::to_string(fullest - bytes.begin())};
    if (package.chips.size() > 1) found.name += fmt::format(" of chip {}", chip);
  }
  return found;
}

std::int64_t input_bytes(const Package& package) {
  std::int64_t bytes = 0;
  for (const Chip& chip : package.chips)
    bytes += bytes_of(std::span(chip.inputs).subspan(chip.received()));
  return bytes;
}

}  // namespace tw::ipu::audit
