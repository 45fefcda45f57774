#include "targets/ipu21/package/machine_file.h"

#include <fmt/format.h>

#include <array>
#include <charconv>
#include <cmath>
#include <vector>

#include "support/error.h"
#include "targets/ipu21/package/measured_costs.h"

namespace tw::ipu {
namespace {

constexpr std::string_view kFormat = "tilewright-machine";
constexpr std::array<const char*, kFamilyCount> kSpeedKeys{
    "gemm_speed", "pointwise_speed", "norm_speed", "softmax_speed",
    "sum_speed",  "cast_speed",      "copy_speed"};

/// The executable region, and one interleaved pair of elements.
constexpr std::int64_t kFewestTileBytes = kInterleavedStart - kSramStart + 2 * kElementBytes;
// Within these, the cycles of one step on one tile fit in 32 bits.
constexpr Cycles kSlowestBarrier = 1'000'000;
constexpr double kLowestSpeed = 0.05;
constexpr double kHighestSpeed = 100;
constexpr double kSlowestClock = 1e6;
constexpr double kFastestClock = 1e11;

// In bytes a second.
constexpr double kSlowestTransfer = 1e3;
constexpr double kFastestTransfer = 1e15;
constexpr Cycles kLongestLatency = 1'000'000'000;
constexpr const char* kKernelsKey = "kernels";

std::int64_t whole(std::string_view key, double value) {
  constexpr double kLargestExact = 0x1p53;
  require(value == std::floor(value) && std::fabs(value) < kLargestExact,
          "{} is {}, but must be a whole number", key, value);
  return static_cast<std::int64_t>(value);
}

template <class Number>
void require_within(std::string_view key, Number value, Number least, Number most) {
  require(value >= least && value <= most, "{} is {}, but must be from {} to {}", key, value, least,
          most);
}

void set(Machine& machine, std::string_view key, double value) {
  const auto* speed = std::ranges::find(kSpeedKeys, key);
  if (speed != kSpeedKeys.end()) {
    machine.speeds[speed - kSpeedKeys.begin()] = value;
  } else if (key == "tile_bytes") {
    machine.tile_bytes = whole(key, value);
  } else if (key == "barrier_cycles") {
    machine.barrier_cycles = whole(key, value);
  } else if (key == "host_bytes_per_second") {
    machine.host_bytes_per_second = value;
  } else if (key == "link_bytes_per_second") {
    machine.link_bytes_per_second = value;
  } else if (key == "link_latency_cycles") {
    machine.link_latency_cycles = whole(key, value);
  } else if (key == "fabric_speed") {
    machine.fabric_speed = value;
  } else {
    require(key != kKernelsKey, "kernels is a list, which only a machine file can give");
    require(key == "clock_hz",
            "a machine has no key '{}'; it has tile_bytes, clock_hz, barrier_cycles, "
            "host_bytes_per_second, link_bytes_per_second, link_latency_cycles, fabric_speed, "
            "kernels, {}",
            key, fmt::join(kSpeedKeys, ", "));
    machine.clock_hz = value;
  }
}

}  // namespace

void check(const Machine& machine) {
  require(machine.tile_bytes <= kMostTileBytes,
          "tile_bytes is {}, but exchange words have 18-bit addresses, which reach only {} bytes",
          machine.tile_bytes, kMostTileBytes);
  require(machine.tile_bytes >= kFewestTileBytes,
          "tile_bytes is {}, but code, rows and the interleaved memory that products write to "
          "take at least {}",
          machine.tile_bytes, kFewestTileBytes);
  require(machine.tile_bytes % kWordBytes == 0,
          "tile_bytes is {}, but SRAM is addressed in words of {} bytes", machine.tile_bytes,
          kWordBytes);
  require(machine.clock_hz >= kSlowestClock && machine.clock_hz <= kFastestClock,
          "clock_hz is {}, but must be from {:g} to {:g}", machine.clock_hz, kSlowestClock,
          kFastestClock);
  require_within<Cycles>("barrier_cycles", machine.barrier_cycles, 0, kSlowestBarrier);
  require_within("host_bytes_per_second", machine.host_bytes_per_second, kSlowestTransfer,
                 kFastestTransfer);
  require_within("link_bytes_per_second", machine.link_bytes_per_second, kSlowestTransfer,
                 kFastestTransfer);
  require_within<Cycles>("link_latency_cycles", machine.link_latency_cycles, 0, kLongestLatency);
  require_within("fabric_speed", machine.fabric_speed, kLowestSpeed, kHighestSpeed);
  check(machine.kernels);
  for (int family = 0; family < kFamilyCount; ++family)
    require_within(kSpeedKeys[family], machine.speeds[family], kLowestSpeed, kHighestSpeed);
}

Json settings_of(const Machine& machine) {
  Json settings{{"tile_bytes", machine.tile_bytes},
                {"clock_hz", machine.clock_hz},
                {"barrier_cycles", machine.barrier_cycles},
                {"host_bytes_per_second", machine.host_bytes_per_second},
                {"link_bytes_per_second", machine.link_bytes_per_second},
                {"link_latency_cycles", machine.link_latency_cycles},
                {"fabric_speed", machine.fabric_speed}};
  for (int family = 0; family < kFamilyCount; ++family)
    settings[kSpeedKeys[family]] = machine.speeds[family];
  if (!machine.kernels.empty()) settings[kKernelsKey] = to_json(machine.kernels);
  return settings;
}

std::string differences(const Machine& machine) {
  const Json own = settings_of(machine);
  const Json usual = settings_of(kIpu21);
  std::vector<std::string> found;
  for (const auto& entry : own.items()) {
    if (entry.key() == kKernelsKey) {
      found.push_back(fmt::format("{} measured kernel cost{}", entry.value().size(),
                                  entry.value().size() == 1 ? "" : "s"));
    } else if (entry.value() != usual[entry.key()]) {
      found.push_back(fmt::format("{}={}", entry.key(), entry.value().get<double>()));
    }
  }
  return fmt::format("{}", fmt::join(found, ", "));
}

std::string to_json(const Machine& machine) {
  nlohmann::ordered_json document{{"format", kFormat}, {"version", kMachineVersion}};
  document.update(nlohmann::ordered_json(settings_of(machine)));
  return document.dump(2) + '\n';
}

Machine parse_machine(std::string_view text) {
  const Json document = parse_edited_document(text, "machine", kMachineVersion);
  Machine machine;
  for (const auto& entry : document.items()) {
    if (entry.key() == "format" || entry.key() == "version") continue;
    if (entry.key() == kKernelsKey) {
      machine.kernels = parse_measured_costs(entry.value());
      continue;
    }
    require(entry.value().is_number(), "'{}' must be a number, not of type {}", entry.key(),
            entry.value().type_name());
    set(machine, entry.key(), entry.value().get<double>());
  }
  check(machine);
  return machine;
}

Machine with_setting(const Machine& machine, std::string_view setting) {
  const std::size_t equals = setting.find('=');
  require(equals != std::string_view::npos, "'{}' does not have the form KEY=VALUE", setting);
  const std::string_view key = setting.substr(0, equals);
  const std::string_view text = setting.substr(equals + 1);
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  require(error == std::errc() && end == text.end(), "{} is '{}', which is not a number", key,
          text);
  Machine changed = machine;
  set(changed, key, value);
  check(changed);
  return changed;
}

}  // namespace tw::ipu
