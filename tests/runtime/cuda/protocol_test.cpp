// Steps the workers' own protocol code on the host, one atomic operation at a time. This finds
// errors of logic; memory ordering needs the tests on a device.

#include <gtest/gtest.h>
#include <tilewright/cuda/detail/protocol.h>

#include <cstring>
#include <utility>

#include "fibers.h"
#include "random_program.h"
#include "runtime/cuda/image.h"

namespace tw::cuda::test {
namespace {

using namespace detail;

struct SteppedMemory {
  static constexpr std::uint32_t kPatience = 2;

  static Word load(const Word* word) { return Fibers::yield(), *word; }
  static Word load_acquire(const Word* word) { return load(word); }
  static void store(Word* word, Word value) { Fibers::yield(), *word = value; }
  static Word fetch_add(Word* word, Word value) { return std::exchange(*word, load(word) + value); }
  static Word fetch_and(Word* word, Word mask) { return std::exchange(*word, load(word) & mask); }
  static void post_add(Word* word, Word value) { fetch_add(word, value); }
  static void fence() {}
  static std::int64_t nanoseconds() { return Fibers::steps(); }
};

/// Runs an Image as the resident kernel does, with a fiber for each waiting and each ringing warp.
class SteppedDevice {
 public:
  SteppedDevice(const std::vector<RandomTask>& tasks, std::vector<Word>& matrix,
                std::uint32_t planned_workers)
      : matrix_(matrix) {
    Recorder recorder(0, sizeof(RandomTask));
    for (const RandomTask& task : tasks) {
      const std::array accesses{access_of(in(task.source.in(matrix.data()))),
                                access_of(inout(task.target.in(matrix.data())))};
      recorder.add("stir", 0, std::as_bytes(std::span(&task, 1)), accesses);
    }
    const Recording recording = std::move(recorder).finish();
    image = lay_out(recording, cut_into_strands(recording, planned_workers));
  }

  /// Returns whether every worker left.
  bool run(std::mt19937& random, std::uint32_t workers, std::int64_t timeout_steps = 1 << 30) {
    Counters counters{};
    launch_.gates = image.gates.data();
    launch_.ready_queue = image.ready_queue.data();
    launch_.counters = &counters;
    launch_.stalled = &stalls;
    launch_.timeout_ns = timeout_steps;
    launch_.strands = image.strands;
    launch_.workers = std::min(workers, image.strands);

    Fibers fibers;
    std::vector<Worker> states(launch_.workers);
    for (std::uint32_t i = 0; i < launch_.workers; ++i) {
      fibers.add([this, i, &states] { work(states[i], i); });
      fibers.add([this, i, &states] { ring(states[i]); });
    }
    const bool ended = fibers.run(random, 2'000'000);
    launch_.counters = nullptr;
    return ended;
  }

  Image image;
  std::uint32_t stalls = 0;
  std::size_t resumed = 0;

 private:
  struct Worker {
    const TaskHeader* to_ring = nullptr;
    bool left = false;

    void barrier() const {
      while (to_ring != nullptr) Fibers::yield();
    }
  };

  void work(Worker& worker, std::uint32_t first) {
    for (Claim claim{.position = first}; claim.position != kNoPosition;) {
      const WaitEnd end = run_strand(worker, claim);
      claim = end == WaitEnd::kStalled ? Claim{.stalled = true}
                                       : protocol_.claim(end == WaitEnd::kParked);
      stalls += claim.stalled ? 1 : 0;
      resumed += claim.resumed ? 1 : 0;
      worker.barrier();
    }
    worker.left = true;
  }

  WaitEnd run_strand(Worker& worker, Claim claim) {
    for (std::uint32_t position = claim.position;;) {
      const TaskHeader& header = image.headers[position];
      if (!std::exchange(claim.resumed, false) && header.producers != 0 &&
          !protocol_.opens_soon(position)) {
        const WaitEnd end = protocol_.await(position);
        if (end != WaitEnd::kOpen) return end;
      }
      if (header.kernel != kNoKernel) run_task(position);
      worker.barrier();
      worker.to_ring = &header;
      if (header.producers != 0) protocol_.rearm(position, header.producers);
      if (header.remaining == 0) return WaitEnd::kOpen;
      position = header.next;
    }
  }

  /// Others run between its reads and its writes.
  void run_task(std::uint32_t position) {
    RandomTask task{};
    std::memcpy(&task, &image.arguments[position * sizeof task], sizeof task);
    const Word digest = digest_of(task, matrix_.data());
    for (std::uint32_t step = 0; step <= task.delay / 1000; ++step) Fibers::yield();
    stir(task, digest, matrix_.data());
  }

  void ring(Worker& worker) {
    for (; !worker.left; Fibers::yield()) {
      if (worker.to_ring == nullptr) continue;
      const TaskHeader& header = *worker.to_ring;
      const std::uint32_t* consumers = header.consumers <= kInlineConsumers
                                           ? header.inline_consumers
                                           : &image.spilled_consumers[header.first_spilled];
      for (const std::uint32_t consumer : std::span(consumers, header.consumers)) {
        if (protocol_.ring(consumer)) protocol_.push(consumer);
      }
      worker.to_ring = nullptr;
    }
  }

  std::vector<Word>& matrix_;
  Launch launch_{};
  Protocol<SteppedMemory> protocol_{launch_};
};

TEST(Protocol, RandomGraphsEqualSerialOrderAndLeaveTheirTablesArmed) {
  std::size_t resumed = 0;
  for (unsigned seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    std::mt19937 random(seed);
    const auto tasks = random_program(random, 1 + random() % 120);
    std::vector<Word> matrix = random_matrix(random);
    std::vector<Word> expected = matrix;
    // A plan for many workers makes the few that run it park a lot.
    const std::uint32_t workers = seed % 10 == 0 ? 120 : 1 + random() % 5;
    SteppedDevice device(tasks, matrix, seed % 2 == 0 ? workers : 100);
    const Image armed = device.image;
    for (int replay = 0; replay < 2; ++replay) {
      ASSERT_TRUE(device.run(random, workers));
      run_serially(tasks, expected);
      ASSERT_TRUE(matrix == expected);
      ASSERT_TRUE(device.image.gates == armed.gates);
      ASSERT_TRUE(device.image.ready_queue == armed.ready_queue);
    }
    resumed += device.resumed;
  }
  EXPECT_GT(resumed, 500U);
}

TEST(Protocol, EveryWaitEndsWhenADoorbellNeverRings) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    std::mt19937 random(seed);
    std::vector<Word> matrix = random_matrix(random);
    SteppedDevice device(random_program(random, 100), matrix, 4);
    const auto gated = std::find_if(device.image.gates.begin(), device.image.gates.end(),
                                    [](Word gate) { return gate != armed_gate(0); });
    if (gated == device.image.gates.end()) continue;
    ++*gated;
    ASSERT_TRUE(device.run(random, 4, 10'000));
    EXPECT_GT(device.stalls, 0U);
  }
}

}  // namespace
}  // namespace tw::cuda::test
