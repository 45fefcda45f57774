#include "measure.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <exception>
#include <iostream>
#include <thread>

namespace tw::bench {

double median(Samples samples) {
  std::ranges::sort(samples);
  return (samples[samples.size() / 2] + samples[(samples.size() - 1) / 2]) / 2;
}

Samples time_runs(int runs, const std::function<void()>& run) {
  using Clock = std::chrono::steady_clock;
  Samples samples;
  samples.reserve(runs);
  run();
  for (int i = 0; i < runs; ++i) {
    const Clock::time_point start = Clock::now();
    run();
    samples.push_back(std::chrono::duration<double, std::nano>(Clock::now() - start).count());
  }
  return samples;
}

void compute_for(std::uint64_t iterations) {
  std::uint64_t value = 3;
  for (std::uint64_t i = 0; i < iterations; ++i) {
    value *= value;
    asm volatile("" : "+r"(value));
  }
}

double line_crossing() {
  constexpr int kRuns = 5;
  constexpr int kTrips = 500;
  alignas(64) std::atomic<int> turn{0};
  const auto play = [&turn](int mine, int trips) {
    for (int trip = 0; trip < trips; ++trip) {
      for (int polls = 1; turn.load(std::memory_order_acquire) != mine; ++polls) {
        if (polls % 4096 == 0) std::this_thread::yield();  // The two may share a core.
      }
      turn.store(1 - mine, std::memory_order_release);
    }
  };
  const std::jthread other(play, 1, (kRuns + 1) * kTrips);
  return median(time_runs(kRuns, [&] { play(0, kTrips); })) / (2 * kTrips);
}

int run_sections(std::span<const Section> sections, int argc, char** argv) {
  std::vector<Section> chosen;
  for (const std::string_view name : std::span(argv + 1, argv + argc)) {
    const auto found = std::ranges::find(sections, name, &Section::name);
    if (found == sections.end()) {
      std::cerr << "usage: " << argv[0] << " [SECTION...]\nsections:";
      for (const Section& section : sections) std::cerr << ' ' << section.name;
      std::cerr << '\n';
      return 2;
    }
    chosen.push_back(*found);
  }
  try {
    for (const Section& section : chosen.empty() ? sections : chosen) {
      section.print();
      std::cout << std::endl;
    }
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
  return 0;
}

}  // namespace tw::bench
