#include <bit>

#include "driver/ipu21/ipu_program.h"
#include "helpers.h"
#include "support/random.h"
#include "targets/ipu21/compile/balance.h"
#include "targets/ipu21/compile/compile.h"

namespace tw::ipu {
namespace {

/// Nothing if a chip gets too many bytes.
std::optional<Cycles> interval_of(std::span<const BlockCost> blocks, const std::vector<int>& cuts,
                                  std::int64_t most_bytes) {
  Cycles slowest_chip = 0;
  Cycles slowest_link = 0;
  Cycles cycles = 0;
  std::int64_t bytes = 0;
  for (int i = 0; i < std::ssize(blocks); ++i) {
    const bool is_cut = std::ranges::count(cuts, i) > 0;
    if (is_cut) slowest_link = std::max(slowest_link, blocks[i].link);
    cycles = (is_cut ? 0 : cycles) + blocks[i].cycles;
    bytes = is_cut || i == 0 ? blocks[i].bytes : bytes + blocks[i].further_bytes;
    if (bytes > most_bytes) return {};
    slowest_chip = std::max(slowest_chip, cycles);
  }
  return slowest_chip + slowest_link;
}

std::optional<Cycles> least_interval(std::span<const BlockCost> blocks, int chips,
                                     std::int64_t most_bytes) {
  std::optional<Cycles> least;
  for (unsigned set = 0; set < 1U << blocks.size(); set += 2) {
    if (std::popcount(set) != chips - 1) continue;
    std::vector<int> cuts;
    for (int i = 0; i < std::ssize(blocks); ++i) {
      if ((set >> i) % 2 == 1) cuts.push_back(i);
    }
    const std::optional<Cycles> interval = interval_of(blocks, cuts, most_bytes);
    if (interval && (!least || *interval < *least)) least = interval;
  }
  return least;
}

TEST(Balance, FindsWhatAnExhaustiveSearchFinds) {
  for (int seed = 0; seed < 300; ++seed) {
    Rng rng(seed);
    std::vector<BlockCost> blocks(rng.integer(1, 10));
    for (BlockCost& block : blocks) {
      block = {rng.integer(0, 100), rng.integer(1, 30), 0, rng.integer(0, 60)};
      block.further_bytes = rng.integer(0, block.bytes);
    }
    const auto chips = static_cast<int>(rng.integer(2, 5));
    const std::int64_t most_bytes = rng.integer(20, 90);
    const auto cuts = balance(blocks, chips, most_bytes);
    EXPECT_EQ(cuts ? interval_of(blocks, *cuts, most_bytes) : std::nullopt,
              least_interval(blocks, chips, most_bytes))
        << seed;
    EXPECT_TRUE(!cuts || std::ssize(*cuts) == chips - 1) << seed;
  }
}

TEST(Links, ThatDoNotMatchAreRefused) {
  const Package whole =
      compile(test::residual_layers(4), {.target = {16}, .chips = 2, .effort = 0}).package;
  const std::vector<std::function<void(Package&)>> damages{
      [](Package& p) { p.chips[0].sent.clear(); },
      [](Package& p) { p.chips[0].sent.push_back(p.chips[0].sent[0]); },
      [](Package& p) { p.chips[1].sent = p.chips[0].sent; },
      [](Package& p) { p.chips[0].from_host[0] = 9; },
      [](Package& p) { p.outputs[0].chip = 2; },
      [](Package& p) { p.chips.pop_back(); },
  };
  EXPECT_NO_THROW(IpuProgram(decode(encode(whole))));
  for (std::size_t i = 0; i < damages.size(); ++i) {
    Package damaged = whole;
    damages[i](damaged);
    EXPECT_THROW(IpuProgram(decode(encode(damaged))), Error) << i;
  }
}

}  // namespace
}  // namespace tw::ipu
