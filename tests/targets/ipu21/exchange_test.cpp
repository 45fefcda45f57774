#include "helpers.h"
#include "targets/ipu21/exchange/relocation.h"
#include "targets/ipu21/sim/check_rows.h"

namespace tw::ipu {
namespace {

using namespace isa;
using testing::HasSubstr;

void add(Traffic& traffic, int source, Address from, std::int32_t words,
         const std::vector<Destination>& to, const std::vector<std::int32_t>& drift = {}) {
  traffic.transfers.push_back({static_cast<Tile>(source), false, from, words, traffic.intern(drift),
                               static_cast<std::uint32_t>(traffic.destinations.size()),
                               static_cast<std::uint32_t>(to.size())});
  traffic.destinations.insert(traffic.destinations.end(), to.begin(), to.end());
}

std::string verdict(const Traffic& traffic, const PhaseRows& rows) {
  return test::message_of([&] { sim::check_rows(traffic, rows); });
}

TEST(Topology, MatchesRoutesMeasuredOnHardware) {
  // From, to, the published T (one less than the time to the mux), and the direction.
  for (const auto [from, to, t, direction] :
       std::vector<std::array<int, 4>>{{0, 2, -31, 1},
                                       {0, 3, -30, 1},
                                       {0, 1286, -23, 1},
                                       {32, 0, 3, 1},
                                       {736, 100, 49, 2},
                                       {1286, 1471, -14, 2}}) {
    const Route found = route(static_cast<Tile>(from), static_cast<Tile>(to));
    EXPECT_EQ(found.to_mux, t + 1);
    EXPECT_EQ(found.direction, direction);
  }
}

/// Four words from tile 0 to tile 2, with rows assembled by hand.
class HandWrittenRows : public testing::Test {
 protected:
  void SetUp() override {
    add(traffic_, 0, 0x58000, 4, {{Tile{2}, 0x60000}});
    rows_[0].words = {0x40A0001E, 0x786B0001, kReturn};
    rows_[2].words = {0x64000000, 0x6400C640, 0x61898000, 0x40A00008, kReturn};
  }

  Traffic traffic_;
  PhaseRows rows_{4};
};

TEST_F(HandWrittenRows, AreAccepted) { EXPECT_EQ(sim::check_rows(traffic_, rows_), 64); }

TEST_F(HandWrittenRows, AreWhatTheSchedulerWrites) {
  const PhaseRows ours = exchange::schedule_phase(traffic_, 4).rows;
  for (int tile = 0; tile < 4; ++tile) EXPECT_EQ(ours[tile].words, rows_[tile].words);
}

TEST_F(HandWrittenRows, MayLoadTheOutgoingBase) {
  rows_[0].words = {kSetzi | kRegister.put(8) | 0x58000, kPutOutgoingBase | kRegister.put(8),
                    kDelay.lasting(17), kSend.lasting(4) | 1, kReturn};
  EXPECT_EQ(sim::check_rows(traffic_, rows_), 64);
}

TEST_F(HandWrittenRows, FaultWithALateSend) {
  ++rows_[0].words[0];
  EXPECT_THAT(verdict(traffic_, rows_), HasSubstr("tile 2, phase 0: mistimed receive"));
}

TEST_F(HandWrittenRows, FaultInTheWrongDirection) {
  rows_[0].words[1] ^= 3;
  EXPECT_THAT(verdict(traffic_, rows_), HasSubstr("direction"));
}

TEST_F(HandWrittenRows, FaultOnReturningTooSoon) {
  --rows_[2].words[3];
  EXPECT_THAT(verdict(traffic_, rows_), HasSubstr("settled"));
}

TEST_F(HandWrittenRows, FaultOnTheWrongSource) {
  rows_[0].words[1] += kSendAddress.put(1);
  EXPECT_THAT(verdict(traffic_, rows_),
              HasSubstr("should hold the word from tile 0 address 0x58000"));
}

TEST_F(HandWrittenRows, MayReadAnElementOnlyOnceItsWritesSettle) {
  const Word send = kSend.lasting(1) | kSendAddress.put(0x63000 / 4) | 1;
  rows_[2].words.insert(rows_[2].words.end() - 1, send);
  EXPECT_EQ(sim::check_rows(traffic_, rows_), 65);
  --rows_[2].words[3];
  EXPECT_THAT(verdict(traffic_, rows_),
              HasSubstr("tile 2, phase 0: hazard at time 63: a send reads 0x63000"));
}

TEST(Scheduler, LoopsBackEveryLength) {
  for (const int source : {0, 45, 46, 91}) {
    for (const Address own : {0x58000U + 8, 0x58000U - 8, 0x90000U}) {
      for (std::int32_t words = 1; words <= 100; ++words) {
        Traffic traffic;
        add(traffic, source, 0x58000, words,
            {{static_cast<Tile>(source), own}, {Tile{7}, 0x60000}});
        ASSERT_EQ(verdict(traffic, exchange::schedule_phase(traffic, 92).rows),
                  "nothing was thrown")
            << words << " from " << source;
      }
    }
  }
}

/// Sources and destinations share a narrow range, across an element boundary, if `dependent`.
Traffic random_traffic(Rng& rng, int tiles, bool dependent) {
  Traffic traffic;
  traffic.iterations = rng.integer(0, 1) == 0 ? 1 : 3;
  const std::int64_t longest = std::array{2, 9, 70, 5000}[rng.integer(0, 3)];
  const auto address = [&](Address base) {
    return static_cast<Address>(base + 4 * rng.integer(0, dependent ? 600 : 30'000));
  };
  for (std::int64_t count = rng.integer(1, longest > 100 ? 20 : 400); count > 0; --count) {
    const int source = static_cast<int>(rng.integer(0, tiles - 1));
    std::vector<Destination> to;
    for (std::int64_t n = rng.integer(1, 3); n > 0; --n) {
      to.push_back({static_cast<Tile>((source + rng.integer(1, tiles - 1)) % tiles),
                    address(dependent ? 0x7FC00 : 0xB0000)});
    }
    if (rng.integer(0, 5) == 0) to.push_back({static_cast<Tile>(source), address(0xB0000)});
    std::vector<std::int32_t> drift;
    if (traffic.iterations > 1 && rng.integer(0, 1) == 0)
      drift = {0, -256, static_cast<std::int32_t>(-512 * rng.integer(1, 2))};
    add(traffic, source, address(0x7FC00), static_cast<std::int32_t>(rng.integer(1, longest)), to,
        drift);
  }
  return traffic;
}

TEST(Scheduler, RandomProblemsGiveTheMemoryThatCopyingInOrderGives) {
  for (std::uint64_t seed = 0; seed < 360; ++seed) {
    Rng rng(seed);
    const int tiles = std::array{2, 5, 16, 150}[seed % 4];
    const Traffic traffic = random_traffic(rng, tiles, seed % 3 == 0);
    const auto [same, rows, horizon] =
        exchange::schedule_phase(traffic, tiles,
                                 {.rules = {.relocation = static_cast<Relocation>(seed / 12 % 3),
                                            .order = static_cast<Ordering>(seed % 5 / 4)},
                                  .effort = 3000});
    SCOPED_TRACE(fmt::format("seed {}", seed));
    ASSERT_EQ(sim::check_rows(traffic, rows), horizon);
  }
}

/// Multicasts of aligned blocks to whole pairs, among them the sender's own, with some odd ones.
Traffic pairable_traffic(Rng& rng, int tiles) {
  Traffic traffic;
  traffic.iterations = 3;
  for (std::int64_t count = rng.integer(1, 40); count > 0; --count) {
    const auto first = 2 * rng.integer(0, tiles / 2 - 1);
    std::vector<Destination> to;
    for (auto tile = first; tile < std::min<std::int64_t>(tiles, first + 2 * rng.integer(1, 2));
         ++tile) {
      to.push_back(
          {static_cast<Tile>(tile), static_cast<Address>(0xB0000 + 8 * rng.integer(0, 9000))});
    }
    const Address base = rng.integer(0, 7) == 0 && first > 3 ? 0xB0000 : 0x60000;
    add(traffic, static_cast<int>(rng.integer(0, base == 0x60000 ? tiles - 1 : 3)),
        base + 8 * rng.integer(0, 2000),
        static_cast<std::int32_t>(rng.integer(1, 8) == 1 ? rng.integer(1, 99)
                                                         : 2 * rng.integer(16, 120)),
        to,
        rng.integer(0, 1) == 0 ? std::vector<std::int32_t>{}
                               : std::vector<std::int32_t>{0, 4096, 8192});
  }
  return traffic;
}

TEST(Scheduler, RandomPairedProblemsGiveThatMemoryToo) {
  for (std::uint64_t seed = 0; seed < 150; ++seed) {
    Rng rng(seed);
    const int tiles = seed % 2 == 0 ? 8 : 60;
    const Traffic traffic = pairable_traffic(rng, tiles);
    const auto phase =
        exchange::schedule_phase(traffic, tiles, {{static_cast<Relocation>(seed % 3)}});
    ASSERT_EQ(verdict(traffic, phase.rows), "nothing was thrown") << "seed " << seed;
  }
}

TEST(Scheduler, PairsOnlyWhereThatIsShorter) {
  Traffic traffic;
  add(traffic, 0, 0x58000, 2000, {{Tile{2}, 0x60000}, {Tile{3}, 0x60000}});
  EXPECT_LT(exchange::schedule_phase(traffic, 8).horizon, 1100);
  // Now the partner needs its own lane throughout.
  add(traffic, 1, 0x58000, 2000, {{Tile{4}, 0x60000}});
  EXPECT_LT(exchange::schedule_phase(traffic, 8).horizon, 2100);
}

TEST(Scheduler, IgnoresTheOrderOfIndependentTransfers) {
  Rng rng(5);
  Traffic traffic;
  for (Address i = 0; i < 500; ++i) {
    const int source = static_cast<int>(rng.integer(0, 19));
    add(traffic, source, 0x58000 + 4 * rng.integer(0, 99),
        static_cast<std::int32_t>(rng.integer(1, 30)),
        {{static_cast<Tile>((source + rng.integer(1, 19)) % 20), 0x90000 + 128 * i}});
  }
  const PhaseRows listed = exchange::schedule_phase(traffic, 20).rows;
  std::ranges::reverse(traffic.transfers);
  const PhaseRows reversed = exchange::schedule_phase(traffic, 20).rows;
  for (int tile = 0; tile < 20; ++tile) EXPECT_EQ(listed[tile].words, reversed[tile].words);
}

TEST(Relocation, ChoosesByTheTimeOfTheWholeSequence) {
  // Tile 0 sends two moving messages and a fixed one, and is the bottleneck.
  Traffic traffic;
  traffic.iterations = 2;
  add(traffic, 0, 0x90000, 100, {{Tile{2}, 0x60000}}, {0, 1024});
  add(traffic, 0, 0x91000, 100, {{Tile{3}, 0x60000}}, {0, 1024});
  add(traffic, 0, 0x58000, 100, {{Tile{4}, 0x60000}});
  const auto patches = [&](Cycles others_arrive) {
    exchange::Arrivals arrivals{std::vector<Cycles>(6, others_arrive)};
    arrivals[0][0] = 0;
    return exchange::schedule_phase(traffic, arrivals, kIpu21, {}, true)[0].rows[0].patches.size();
  };
  EXPECT_EQ(patches(0), 0) << "a base switch takes 13 cycles, and a patch 133";
  EXPECT_EQ(patches(1000), 1) << "a tile that is early patches for free";
}

}  // namespace
}  // namespace tw::ipu
