#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

/// A GPU on the host, so that a ListRuntime's real kernels and its real host code can be tested
/// with no device. Each CUDA thread is a fiber that runs until it has to wait, in an order that a
/// seed decides, so a warp gets as far ahead of the others as their barriers let it.
///
/// Memory starts as NaN, ends at an unmapped page, and is closed to the host. A copy into shared
/// memory spoils its target at once, and lands only when it is waited for. A misaligned copy, a
/// barrier that some thread misses and a copy that outlives its block each end the process.
///
/// It shows nothing of speed, of the PTX instructions themselves, or of weak memory ordering.
///
/// These variables of the environment are read at each call:
///   EMULATED_MULTIPROCESSORS   3 by default
///   EMULATED_CAPABILITY        90 by default, or 80, or 86 for less shared memory
///   EMULATED_MEMORY            in bytes
///   EMULATED_SEED
///   EMULATED_FAULT             a number of Fault
///   EMULATED_SOUND_LAUNCHES    how many come before that fault sets in; 0 by default
namespace emulator {

enum class Fault : std::uint8_t { kNone, kWrongProducts, kLostDoorbells, kOpenGates };

std::int64_t setting(const char* name, std::int64_t otherwise);
[[noreturn]] void fail(const char* why);

struct Grid {
  unsigned blocks;
  unsigned threads;
  std::size_t shared_bytes;
};
/// Calls `kernel` in every thread. All blocks are resident together.
void run(const Grid& grid, const std::function<void()>& kernel);

// The rest is for kernels.

struct Coordinate {
  unsigned x;
};
struct Present {
  Coordinate thread, block, threads, blocks;
  std::byte* shared;
  bool has_copy_engine;
  Fault fault;
};
/// Of the thread that is running.
extern Present present;

/// Lets other threads run.
void yield();
std::int64_t nanoseconds();

bool block_barrier(bool vote);
/// Another barrier, for so many of the threads.
void named_barrier(unsigned threads);
/// Once every lane has called this, `combine` runs once on the `own` of all 32.
void warp_collective(void* own, void (*combine)(void* const* lanes));

void start_copy(void* to, const void* from, std::size_t bytes, const void* mbarrier = nullptr);
void finish_copies();
void set_up_mbarrier(const void* mbarrier, std::uint32_t arrivals);
void arrive(const void* mbarrier);
/// With the copies that this thread has begun, and expecting so many bytes of bulk copies.
void arrive_with_copies(const void* mbarrier, std::uint32_t bytes);
bool phase_is_complete(const void* mbarrier, std::uint32_t parity);

}  // namespace emulator
