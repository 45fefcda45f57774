#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

namespace tw::bench {

using Samples = std::vector<double>;

double median(Samples samples);

/// Warms up, and returns the nanoseconds of `runs` calls. For one call or none, the warm-up is one
/// call; for more, it lasts until the system has had time to spread new threads over the cores.
Samples time_runs(int runs, const std::function<void()>& run);

/// A chain of dependent multiplications, which touches no memory.
void compute_for(std::uint64_t iterations);

/// Nanoseconds for a cache line to cross between two threads, just now.
double line_crossing();

struct Section {
  std::string_view name;
  void (*print)();
};

/// A benchmark's `main`: prints the sections named on the command line, or all of them.
int run_sections(std::span<const Section> sections, int argc, char** argv);

}  // namespace tw::bench
