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
  const auto warm = Clock::now() + std::chrono::milliseconds(runs > 1 ? 8 : 0);
  do {
    run();
  } while (Clock::now() < warm);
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
  constexpr int kTrips = 200;
  constexpr int kOver = -1;
  alignas(64) std::atomic<int> turn{0};
  // The other thread answers each 1 with a 0.
  const auto await_change = [&turn](int from) {
    for (int polls = 1; turn.load(std::memory_order_acquire) == from; ++polls) {
      if (polls % 4096 == 0) std::this_thread::yield();  // The two may share a core.
    }
  };
  const std::jthread other([&] {
    while (await_change(0), turn.load(std::memory_order_acquire) != kOver)
      turn.store(0, std::memory_order_release);
  });
  const Samples times = time_runs(5, [&] {
    for (int trip = 0; trip < kTrips; ++trip) {
      turn.store(1, std::memory_order_release);
      await_change(1);
    }
  });
  turn = kOver;
  return median(times) / (2 * kTrips);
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
