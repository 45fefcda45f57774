#include "generate/page_pool.h"

#include <numeric>

#include "helpers.h"
#include "support/error.h"

namespace tw::generate {
namespace {

using tiled::kPageTokens;
using tiled::PageId;

/// In place of keys and values, a page has a hash of the text up to each position, and its group.
class HashStore : public tiled::PageStore {
 public:
  explicit HashStore(const Shape& windows) {
    std::vector<tiled::CacheShape> layers;
    for (const std::int64_t window : windows) layers.push_back({1, 1, 1, window});
    groups_ = tiled::PageGroups(layers);
  }

  const tiled::PageGroups& groups() const override { return groups_; }
  std::int64_t page_bytes() const override { return 1; }
  std::int64_t spare_bytes() const override { return memory - size(); }
  PageId add_page() override {
    require(spare_bytes() > 0, "no memory");
    return pages_.add({});
  }
  void copy_page(PageId from, PageId to) override { pages_[to] = pages_[from]; }

  std::int64_t size() const { return static_cast<std::int64_t>(pages_.size()); }

  /// Computes the text up to `end`, and first checks all that attention would read.
  void run(PagePool::Sequence& sequence, TokenSpan text, std::int64_t end) {
    const std::int64_t first = sequence.computed();
    std::uint64_t hash = 0;
    for (std::int64_t position = 0; position < end; ++position) {
      hash = Rng(hash + text[position]).next();
      for (int group = 0; group < groups_.count(); ++group) {
        if (group >= groups_.full && position <= first - groups_.window) continue;
        const PageId page = sequence.table()[position / kPageTokens * groups_.count() + group];
        ASSERT_TRUE(pages_.contains(page));
        std::uint64_t& held = pages_[page][position % kPageTokens];
        if (position >= first) held = hash + group;
        ASSERT_EQ(held, hash + group) << "position " << position;
      }
    }
    sequence.commit(text.first(end));
  }

  std::int64_t memory = 1 << 20;

 private:
  tiled::PageGroups groups_;
  IdVector<PageId, std::array<std::uint64_t, kPageTokens>> pages_;
};

Tokens counting_from(std::int64_t first, std::int64_t count) {
  Tokens tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

void compute(PagePool& pool, HashStore& store, const Tokens& text, std::int64_t prompt_length) {
  PagePool::Sequence sequence(pool, text, prompt_length);
  while (sequence.computed() < std::ssize(text))
    store.run(sequence, text,
              sequence.reserve(std::min(sequence.computed() + 50, std::ssize(text))));
}

using Users = std::array<std::pair<Tokens, std::optional<PagePool::Sequence>>, 5>;

/// 300 tokens, of which the first are those of some user.
Tokens branching_text(const Users& users, Rng& rng) {
  Tokens text = users[rng.integer(0, 4)].first;
  text.resize(rng.integer(0, std::ssize(text)));
  while (text.size() < 300) text.push_back(rng.integer(0, 1));
  return text;
}

TEST(PagePool, EverySequenceReadsItsOwnText) {
  for (int seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    Rng rng(seed);
    const std::array<Shape, 4> kinds{{{0}, {70}, {0, 1}, {64, 64, 0}}};
    HashStore store(kinds[seed % 4]);
    const std::int64_t blocks = rng.integer(2, 20);
    PagePool pool(store, blocks * kPageTokens, 0);
    Users users;
    for (int step = 0; step < 300; ++step) {
      auto& [text, sequence] = users[rng.integer(0, 4)];
      if (!sequence) {
        text = branching_text(users, rng);
        sequence.emplace(pool, text, rng.integer(0, 300));
      }
      const std::int64_t end =
          std::min<std::int64_t>(sequence->computed() + rng.integer(1, 90), 300);
      ASSERT_NO_FATAL_FAILURE(store.run(*sequence, text, sequence->reserve(end)));
      if (rng.integer(0, 4) == 0) sequence.reset();
      pool.census();
    }
    for (auto& user : users) user.second.reset();
    EXPECT_EQ(pool.census().held, 0);
    EXPECT_LE(store.size(), blocks * store.groups().count());
  }
}

/// A state is the hash of its text.
class HashStates : public tiled::StateStore {
 public:
  explicit HashStates(std::size_t most) : most_(most) {}

  std::int64_t state_bytes() const override { return 2; }
  tiled::StateId add_state() override {
    require(hashes_.size() < most_, "no memory");
    return hashes_.add(0);
  }

  /// Goes on from the sequence's state, which has to be that of the text's first tokens.
  void run(const PagePool::Sequence& sequence, TokenSpan text) {
    std::uint64_t hash = 0;
    for (std::int64_t length = 1; length <= std::ssize(text); ++length) {
      hash = Rng(hash + text[length - 1]).next();
      const tiled::StateId state = sequence.state_at(length);
      if (length == sequence.computed()) {
        ASSERT_TRUE(hashes_.contains(state));
        ASSERT_EQ(hashes_[state], hash);
      }
      if (length > sequence.computed() && state != tiled::kNoState) hashes_[state] = hash;
    }
  }

 private:
  std::size_t most_;
  IdVector<tiled::StateId, std::uint64_t> hashes_;
};

TEST(PagePool, EverySequenceGoesOnFromItsOwnState) {
  std::int64_t reused = 0;
  for (int seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    Rng rng(seed);
    HashStore store(seed % 2 == 0 ? Shape{0} : Shape{70, 0});
    HashStates states(rng.integer(2, 40));
    PagePool pool(store, rng.integer(2, 20) * kPageTokens, 0, &states);
    Users users;
    for (int step = 0; step < 300; ++step) {
      auto& [text, sequence] = users[rng.integer(0, 4)];
      if (!sequence) {
        text = branching_text(users, rng);
        reused += sequence.emplace(pool, text, rng.integer(0, 300)).computed();
      }
      // A step with some guesses, which are wrong from some token on.
      const std::int64_t first = sequence->computed();
      const std::int64_t certain = std::min<std::int64_t>(first + rng.integer(1, 90), 296);
      const std::int64_t end =
          sequence->reserve_guesses(first, certain, certain + rng.integer(0, 4));
      const std::int64_t kept =
          std::clamp(certain + rng.integer(0, 4), first, std::max(first, end));
      Tokens guessed(text.begin(), text.begin() + kept);
      guessed.resize(std::max(first, end), 7);
      ASSERT_NO_FATAL_FAILURE(states.run(*sequence, guessed));
      ASSERT_NO_FATAL_FAILURE(store.run(*sequence, text, kept));
      if (rng.integer(0, 4) == 0) sequence.reset();
    }
    for (auto& user : users) user.second.reset();
    EXPECT_LE(pool.census().states, pool.census().snapshots);
  }
  EXPECT_GT(reused, 0);
}

TEST(PagePool, SnapshotsAndGuessesLevelOff) {
  HashStore store({0});
  store.memory = 80;  // A quarter of that is 10 states.
  HashStates states(1000);
  PagePool pool(store, 0, 0, &states);
  for (int i = 0; i < 12; ++i) {
    PagePool::Sequence sequence(pool, {}, 0);
    sequence.reserve(5);
    sequence.commit(counting_from(i, 5));
  }
  EXPECT_EQ(pool.cached_length(counting_from(1, 9)), 0);
  EXPECT_EQ(pool.cached_length(counting_from(2, 9)), 5);
  PagePool::Sequence sequence(pool, {}, 0);
  EXPECT_EQ(sequence.reserve_guesses(0, 1, 60), 12);
  EXPECT_EQ(pool.census().snapshots, 10);
}

TEST(PagePool, IdlePagesLevelOffAndTheOldestGoFirst) {
  HashStore store({0});
  PagePool pool(store, 0, 0);
  for (int i = 0; i < 200; ++i) compute(pool, store, counting_from(i, 128), 128);
  EXPECT_EQ(store.size(), PagePool::kIdleTokens / kPageTokens + 2);
  EXPECT_EQ(pool.cached_length(counting_from(135, 128)), 0);
  EXPECT_EQ(pool.cached_length(counting_from(136, 99)), 99);

  const Tokens long_chat = counting_from(-9, PagePool::kIdleTokens + 500);
  compute(pool, store, long_chat, 1);
  EXPECT_EQ(pool.cached_length(long_chat), long_chat.size());
}

TEST(PagePool, AWindowFreesItsOldPages) {
  HashStore store({100, 100, 100, 0});
  PagePool pool(store, 0, 0);
  const Tokens text = counting_from(0, 40 * kPageTokens);
  compute(pool, store, text, 10);
  // The full layer has 40 blocks. The others have the prompt's, and at most four around the window.
  EXPECT_LE(store.size(), 40 + 3 * 5);
  EXPECT_EQ(pool.cached_length(text), text.size());
  EXPECT_EQ(pool.cached_length(std::span(text).first(1000)), kPageTokens);
}

TEST(PagePool, OnlyASequenceThatIsAloneTakesTheHeadroom) {
  HashStore store({0});
  store.memory = 10;
  PagePool pool(store, 0, 7);
  PagePool::Sequence sequence(pool, {}, 0);
  EXPECT_EQ(sequence.reserve(9999), 3 * kPageTokens);
  store.memory = 12;
  EXPECT_EQ(sequence.reserve(9999), 5 * kPageTokens);
  EXPECT_EQ(sequence.reserve(9999, true), 12 * kPageTokens);
  EXPECT_EQ(pool.why_full(), "no memory");
}

TEST(PageGroups, WasteLittleOfAPage) {
  std::vector<tiled::CacheShape> gemma3(26, {1, 256, 256, 512});
  for (int layer = 5; layer < 26; layer += 6) gemma3[layer].window = 0;
  const tiled::PageGroups groups(gemma3);
  EXPECT_EQ(std::pair(groups.full, groups.sliding), std::pair(1, 6));
  for (int layer = 0; layer < 26; ++layer) EXPECT_EQ(groups.of_layer[layer] == 0, layer % 6 == 5);
}

}  // namespace
}  // namespace tw::generate
