// Replaces operator new for the whole test program, in order to count its calls.

#include <cstdlib>

#include "checks.h"

namespace {
std::atomic<std::size_t> allocations{0};
}  // namespace

void* operator new(std::size_t bytes) {
  allocations.fetch_add(1, std::memory_order_relaxed);
  void* memory = std::malloc(std::max<std::size_t>(bytes, 1));
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

namespace tw::test {
namespace {

TEST(Allocation, NoneInAReplayOrInAStreamThatRepeatsItself) {
  for (const Dispatcher dispatcher : {Dispatcher::kWorkers, Dispatcher::kDedicated}) {
    Runtime runtime({.workers = 2, .dispatcher = dispatcher, .task_slots = 64});
    std::vector<int> cells(1000);
    const auto submit = [&] {
      for (int& cell : cells) {
        runtime.submit(
            "a name too long for a short string", [](Block, auto) {}, blocks(2),
            out(std::span(&cell, 1)));
      }
    };
    const auto count = [](const auto& work) {
      const std::size_t before = allocations;
      work();
      return allocations - before;
    };
    TaskGraph graph;
    EXPECT_GT(count([&] { graph = runtime.record(submit); }), 0U);
    EXPECT_EQ(count([&] { runtime.run(graph); }), 0U);
    for (int pass = 0; pass < 2; ++pass) submit(), submit(), runtime.wait();
    EXPECT_EQ(count([&] { submit(), submit(), runtime.wait(); }), 0U);
  }
}

}  // namespace
}  // namespace tw::test
