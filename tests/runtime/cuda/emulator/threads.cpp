// Running a grid, and what its threads wait for.

#include <array>
#include <boost/context/fiber.hpp>
#include <boost/context/pooled_fixedsize_stack.hpp>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <map>
#include <random>
#include <vector>

#include "guarded.h"

namespace emulator {
namespace {

using boost::context::fiber;

constexpr unsigned kLanes = 32;

struct Copy {
  void* to;
  const void* from;
  std::size_t bytes;
};

void land(std::vector<Copy>& copies) {
  for (const Copy& copy : copies) std::memcpy(copy.to, copy.from, copy.bytes);
  copies.clear();
}

struct Mbarrier {
  std::uint32_t needed = 0;
  std::uint32_t arrived = 0;
  std::int64_t missing_bytes = 0;
  std::uint32_t parity = 0;  // Of the phase that is not complete.
  std::vector<Copy> copies = {};
};

struct Meeting {
  unsigned arrived = 0;
  std::uint64_t held = 0;  // How many there have been.
};

struct Thread {
  fiber own;
  fiber scheduler;
  const Meeting* meeting = nullptr;  // That it waits in, if any.
  std::uint64_t meeting_number = 0;
  std::vector<Copy> copies;

  bool can_run() const { return own && (meeting == nullptr || meeting->held != meeting_number); }
};

struct Warp {
  Meeting meeting;
  std::array<void*, kLanes> offers{};
  void (*combine)(void* const*) = nullptr;
};

struct Block {
  explicit Block(const Grid& grid)
      : shared(grid.shared_bytes, 128), threads(grid.threads), warps(grid.threads / kLanes) {}

  Guarded shared;
  std::vector<Thread> threads;
  std::vector<Warp> warps;
  Meeting meeting;
  Meeting named_meeting;
  std::array<bool, 2> votes{};  // Of even and of odd barriers.
  std::map<const void*, Mbarrier> mbarriers;
  unsigned ended = 0;
  unsigned slowness = 1;

  std::uint64_t barriers_held() const { return meeting.held + named_meeting.held; }
};

std::mt19937 draws;
std::int64_t now = 0;
Block* own_block = nullptr;
Thread* own_thread = nullptr;
bool has_yielded = false;

void suspend() {
  Thread& thread = *own_thread;
  thread.scheduler = std::move(thread.scheduler).resume();
}

/// The last of `count` to arrive calls `on_last`. All wait, so that it does not always go on first.
template <class OnLast>
void meet(Meeting& meeting, unsigned count, OnLast on_last) {
  own_thread->meeting = &meeting;
  own_thread->meeting_number = meeting.held;
  if (++meeting.arrived == count) {
    on_last();
    meeting = {0, meeting.held + 1};
  }
  suspend();
  own_thread->meeting = nullptr;
}

/// Until all its lanes wait, or one yields. Returns whether any ran.
bool run_warp(unsigned warp) {
  const std::uint64_t barriers = own_block->barriers_held();
  bool any_ran = false;
  has_yielded = false;
  for (bool ran = true; ran && !has_yielded; any_ran |= ran) {
    ran = false;
    for (unsigned i = 0, order = draws() % kLanes; i < kLanes; ++i) {
      present.thread.x = warp * kLanes + (i ^ order);
      own_thread = &own_block->threads[present.thread.x];
      if (!own_thread->can_run()) continue;
      ran = true;
      own_thread->own = std::move(own_thread->own).resume();
      // Or the warp that comes last to a barrier would always be the first to leave it.
      if (own_block->barriers_held() != barriers) return true;
    }
  }
  return any_ran;
}

void step(Block& block) {
  own_block = &block;
  present.shared = block.shared.data();
  const unsigned warps = block.warps.size();
  bool ran = false;
  for (unsigned i = 0, first = draws() % warps; i < warps; ++i)
    ran |= run_warp((first + i) % warps);
  if (!ran) fail("threads wait at a barrier that others of their block or warp never reach");
  if (block.ended < block.threads.size()) return;
  for (const auto& [address, mbarrier] : block.mbarriers) {
    if (!mbarrier.copies.empty()) fail("a block ended while a page was on its way");
  }
}

}  // namespace

Present present;

std::int64_t setting(const char* name, std::int64_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::atoll(text) : otherwise;
}

void fail(const char* why) {
  std::fprintf(stderr, "the emulated GPU has found a fault: %s\n", why);
  std::abort();
}

void run(const Grid& grid, const std::function<void()>& kernel) {
  static boost::context::pooled_fixedsize_stack stacks(64 << 10);
  static std::uint32_t launches = 0;
  draws.seed(setting("EMULATED_SEED", 0) << 16 ^ ++launches);
  present.threads = {grid.threads};
  present.blocks = {grid.blocks};
  present.has_copy_engine = setting("EMULATED_CAPABILITY", 90) >= 90;
  const bool is_faulty = launches > setting("EMULATED_SOUND_LAUNCHES", 0);
  present.fault = is_faulty ? static_cast<Fault>(setting("EMULATED_FAULT", 0)) : Fault::kNone;

  std::deque<Block> blocks;
  std::vector<unsigned> running;
  for (unsigned index = 0; index < grid.blocks; ++index) {
    Block& block = blocks.emplace_back(grid);
    running.push_back(index);
    for (Thread& thread : block.threads) {
      thread.own = fiber(std::allocator_arg, stacks, [&](fiber&& scheduler) {
        thread.scheduler = std::move(scheduler);
        kernel();
        if (!thread.copies.empty()) fail("a thread ended while its copy was on its way");
        ++block.ended;
        return std::move(thread.scheduler);
      });
    }
  }
  while (!running.empty()) {
    const auto chosen = running.begin() + draws() % running.size();
    Block& block = blocks[present.block.x = *chosen];
    // A block's speed changes now and then, so that some are overtaken by far.
    if (draws() % 64 == 0) block.slowness = 1U << draws() % 3 * 2;
    if (draws() % block.slowness != 0) continue;
    now += present.fault == Fault::kLostDoorbells ? 1'000'000 : 10;  // So that it soon times out.
    step(block);
    if (block.ended == grid.threads) running.erase(chosen);
  }
}

void yield() {
  has_yielded = true;
  suspend();
}

std::int64_t nanoseconds() {
  yield();
  return now;
}

bool block_barrier(bool vote) {
  Block& block = *own_block;
  const std::size_t side = block.meeting.held % 2;
  block.votes[side] |= vote;
  meet(block.meeting, block.threads.size(), [&] { block.votes[side ^ 1] = false; });
  return block.votes[side];
}

void named_barrier(unsigned threads) {
  meet(own_block->named_meeting, threads, [] {});
}

void warp_collective(void* own, void (*combine)(void* const*)) {
  Warp& warp = own_block->warps[present.thread.x / kLanes];
  if (warp.meeting.arrived != 0 && warp.combine != combine) fail("a warp's lanes have diverged");
  warp.combine = combine;
  warp.offers[present.thread.x % kLanes] = own;
  meet(warp.meeting, kLanes, [&] { combine(warp.offers.data()); });
}

void start_copy(void* to, const void* from, std::size_t bytes, const void* mbarrier) {
  const auto bits = reinterpret_cast<std::uintptr_t>(to) | reinterpret_cast<std::uintptr_t>(from);
  if ((bits | bytes) % 16 != 0 || bytes == 0) fail("a copy is not in whole units of 16 bytes");
  if (!own_block->shared.holds(to, bytes)) fail("a copy goes outside shared memory");
  std::memset(to, 0xFF, bytes);
  if (mbarrier == nullptr) return own_thread->copies.push_back({to, from, bytes});
  Mbarrier& state = own_block->mbarriers.at(mbarrier);
  state.copies.push_back({to, from, bytes});
  state.missing_bytes -= static_cast<std::int64_t>(bytes);
}

void finish_copies() { land(own_thread->copies); }

void set_up_mbarrier(const void* mbarrier, std::uint32_t arrivals) {
  own_block->mbarriers[mbarrier] = {arrivals};
}

void arrive(const void* mbarrier) {
  Mbarrier& state = own_block->mbarriers.at(mbarrier);
  if (++state.arrived < state.needed) return;
  state.arrived = 0;
  state.parity ^= 1;
}

void arrive_with_copies(const void* mbarrier, std::uint32_t bytes) {
  Mbarrier& state = own_block->mbarriers.at(mbarrier);
  if (++state.arrived > state.needed) fail("a page is loaded again before anyone has taken it");
  state.missing_bytes += bytes;
  state.copies.insert(state.copies.end(), own_thread->copies.begin(), own_thread->copies.end());
  own_thread->copies.clear();
}

bool phase_is_complete(const void* mbarrier, std::uint32_t parity) {
  Mbarrier& state = own_block->mbarriers.at(mbarrier);
  if (state.parity == parity && state.arrived == state.needed && state.missing_bytes == 0) {
    land(state.copies);
    state.arrived = 0;
    state.parity ^= 1;
  }
  if (state.parity != parity) return true;
  yield();
  return false;
}

}  // namespace emulator
