#pragma once

#include <string>
#include <string_view>

#include "support/json.h"
#include "targets/ipu21/target/target.h"

/// Machine descriptions as users write them; see docs/what-if.md.
namespace tw::ipu {

inline constexpr int kMachineVersion = 1;
inline constexpr std::int64_t kLargestMachineFile = 1 << 20;

/// Throws Error, with the reason, for a value that the compiler or the simulator cannot honour.
void check(const Machine& machine);

/// Every key, with its value.
Json settings_of(const Machine& machine);
/// Those that are not the IPU21's, as "barrier_cycles=500, gemm_speed=2".
std::string differences(const Machine& machine);

std::string to_json(const Machine& machine);
/// Keys that are left out keep the IPU21's values. Throws Error for anything but a sound machine.
Machine parse_machine(std::string_view text);
/// `machine` after "KEY=VALUE". Throws Error likewise.
Machine with_setting(const Machine& machine, std::string_view setting);

}  // namespace tw::ipu
