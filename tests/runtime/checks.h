#pragma once

#include <gmock/gmock.h>
#include <tilewright/runtime.h>

#include <atomic>
#include <chrono>
#include <map>
#include <random>
#include <thread>

#include "random_program.h"

namespace tw::test {

/// What `call` throws, or "".
template <class Call>
std::string error_of(const Call& call) {
  try {
    call();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "";
}

inline auto refused_with(const std::string& text) {
  return testing::ThrowsMessage<RuntimeError>(testing::HasSubstr(text));
}

/// False if `condition` does not come true in ten seconds.
template <class Condition>
bool eventually(const Condition& condition) {
  for (int tries = 0; tries < 100'000 && !condition(); ++tries) {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  return condition();
}

/// Any combination of settings, mostly with tiny rings.
inline RuntimeOptions random_options(std::uint64_t seed) {
  std::mt19937_64 rng(~seed);
  return {.workers = 1 + static_cast<int>(rng() % 4),
          .dispatcher = rng() % 3 == 0 ? Dispatcher::kDedicated : Dispatcher::kWorkers,
          .fill = kFillPolicies[rng() % 3],
          .gating = rng() % 8 != 0,
          .swimlane = rng() % 2 == 0,
          .task_slots = rng() % 3 == 0 ? 1024 : 1 + rng() % 12,
          .temporary_bytes = RandomProgram::kTemporaryBytes};
}

/// Checks a swimlane against the protocol, and returns how many of its tasks were gated.
inline std::size_t check_swimlane(const Swimlane& swimlane) {
  std::map<TaskId, std::int64_t> finished;
  std::size_t gated = 0;
  for (const SwimlaneRecord& record : swimlane.records) {
    EXPECT_LT(record.core, swimlane.cores);
    EXPECT_TRUE(
        std::ranges::is_sorted(std::array{std::int64_t{0}, record.submitted, record.dispatched,
                                          record.received, record.started, record.finished}));
    EXPECT_LE(record.released, record.gated ? record.started : record.dispatched);
    for (const TaskId producer : record.producers)
      EXPECT_LE(finished.at(producer), record.released);
    finished[record.task] = std::max(finished[record.task], record.finished);
    gated += record.gated ? 1 : 0;
  }
  return gated;
}

/// Streams one random program and then replays it twice, each time against serial execution.
template <class Runtime>
void check_against_serial_order(Runtime& runtime, RandomProgram& program) {
  std::vector<RandomProgram::Cell> expected = program.memory;
  const auto check = [&](const char* how, const auto& run) {
    EXPECT_EQ(error_of(run), program.run_serially(expected)) << how;
    EXPECT_EQ(program.memory, expected) << how;
  };
  check("streamed", [&] {
    program.submit(runtime);
    runtime.wait();
  });
  const auto graph = runtime.record([&] { program.submit(runtime); });
  check("replayed", [&] { runtime.run(graph); });
  check("replayed again", [&] { runtime.run(graph); });
}

}  // namespace tw::test
