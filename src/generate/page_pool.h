#pragma once

#include <tilewright/generator.h>

#include <array>
#include <list>
#include <map>
#include <set>

#include "generate/state_pool.h"

namespace tw::generate {

using TokenSpan = std::span<const std::int64_t>;

/// How many tokens both start with.
std::int64_t common_prefix(TokenSpan a, TokenSpan b);

/// Says which pages hold which tokens, and who uses them. It knows no device.
///
/// Blocks form a tree, in which a path from the root spells a text. A sequence holds the blocks of
/// its own path. A block that nobody holds is **idle**: it stays in the tree, for any text that
/// starts the same way, until its pages are needed or it is the oldest past the budget.
///
/// A model with recurrent layers can go on only from a length at which it has their state. So
/// blocks also keep **snapshots**: the states at lengths where another text is likely to branch
/// off.
class PagePool {
  struct Block;

 public:
  /// Idle blocks keep this many tokens, unless `cache_tokens` is given.
  static constexpr std::int64_t kIdleTokens = 8192;

  /// `cache_tokens` may be zero, for no limit. Growing leaves `headroom` bytes for the steps' use.
  PagePool(tiled::PageStore& store, std::int64_t cache_tokens, std::int64_t headroom,
           tiled::StateStore* states = nullptr);
  PagePool(const PagePool&) = delete;
  PagePool& operator=(const PagePool&) = delete;

  /// A hold on the pages of one text.
  class Sequence {
   public:
    /// Starts with as much of `text` as the pool has. Other texts are likely to share its first
    /// `prompt_length` tokens, so their pages stay idle after a window has left them. Only texts of
    /// one `stretch`, as in graph::Decoder, share anything.
    Sequence(PagePool& pool, TokenSpan text, std::int64_t prompt_length, std::int64_t stretch = 0);
    Sequence(const Sequence&) = delete;
    Sequence& operator=(const Sequence&) = delete;
    ~Sequence();

    std::int64_t computed() const { return computed_; }
    std::span<const tiled::PageId> table() const { return table_; }

    /// Gets pages for up to `length` tokens, and returns for how many it has them. If it
    /// `is_alone`, nobody else could make room, and it may take the headroom.
    std::int64_t reserve(std::int64_t length, bool is_alone = false);
    /// The same for a step from `first` to `end`, of which only so many tokens are `certain`. It
    /// can later commit any length from there on.
    std::int64_t reserve_guesses(std::int64_t first, std::int64_t certain, std::int64_t end,
                                 bool is_alone = false);
    /// Its pages now hold `text`, which others may share. What lies beyond may be written again.
    /// With recurrent layers, a step has to have reserved this very length.
    void commit(TokenSpan text);

    std::int64_t stretch() const { return stretch_; }
    /// The state that goes with so many tokens, if it has one or a step is to write one.
    tiled::StateId state_at(std::int64_t length) const;
    /// Another text is the same up to this length, and will want a snapshot there.
    void expect_branch(std::int64_t length) { branches_.insert(length); }

   private:
    friend class PagePool;

    bool try_to_share(Block& last, std::int64_t length);
    void append(Block& block);
    bool try_to_add_block(bool is_alone);
    bool wants_snapshot(std::int64_t length) const;
    void keep_snapshot(std::int64_t length, State state);
    void release();

    PagePool& pool_;
    std::int64_t prompt_length_;
    std::int64_t stretch_;
    std::int64_t computed_ = 0;
    std::vector<Block*> blocks_;
    std::int64_t passed_ = 0;  // So many first blocks are behind the window.
    std::vector<tiled::PageId> table_;
    std::map<std::int64_t, State> states_;  // By length, from `computed_` on.
    std::set<std::int64_t> branches_;
  };

  /// How many first tokens of the text a new sequence would find.
  std::int64_t cached_length(TokenSpan text, std::int64_t stretch = 0) {
    return find(text, stretch).length;
  }
  /// Why it last could not grow. Empty if `cache_tokens` was the reason.
  const std::string& why_full() const { return why_full_; }

  struct Census {
    std::int64_t held = 0, idle = 0, free = 0;
    std::int64_t states = 0, snapshots = 0;  // All states that are held, and those in blocks.
  };
  /// Counts the pages. Throws InternalError if one is lost, has two owners, or is out of order.
  Census census() const;

 private:
  /// A block's pages for the layers that see every token, and for those that slide, come and go
  /// separately.
  enum Kind : std::uint8_t { kFull, kSliding };
  using IdleList = std::list<std::pair<Block*, Kind>>;
  struct Part {
    std::vector<tiled::PageId> pages;
    int holders = 0;
    std::optional<IdleList::iterator> idle;
  };
  /// A block, and the length of text at which it has a snapshot. The oldest comes first.
  using SnapshotList = std::list<std::pair<Block*, std::int64_t>>;
  struct Snapshot {
    State state;
    SnapshotList::iterator age;
  };
  struct Block {
    Block* parent = nullptr;
    std::vector<Block*> children;
    Tokens tokens;  // Those that have been computed.
    std::array<Part, 2> parts;
    std::list<Block>::iterator self;
    std::int64_t stretch = 0;
    std::map<std::int64_t, Snapshot> snapshots;  // By length.
  };
  struct Match {
    Block* last;
    std::int64_t length;
    std::int64_t common = 0;  // With any cached text, even where that has no snapshot.
  };

  Match find(TokenSpan text, std::int64_t stretch);
  /// How many first blocks no token after the first `length` attends to, in a sliding layer.
  std::int64_t blocks_behind_window(std::int64_t length) const;
  bool has_window(const Block* last, std::int64_t length) const;
  /// Frees an idle block if a sibling serves every text that it does.
  void evict_if_redundant(Block& block);

  void hold(Block& block, Kind kind);
  void let_go(Block& block, Kind kind);
  /// Frees an idle part. With its full part, the whole block goes.
  void evict(Block& block, Kind kind);
  void trim();
  bool try_to_free_pages(bool is_alone);
  bool try_to_grow(std::int64_t headroom);

  void add_snapshot(Block& block, std::int64_t length, State state);
  void drop_snapshot(Block& block, std::int64_t length);
  // These give null if there is no memory for it.
  State take_state(bool is_alone);
  /// It takes no snapshot's place, and guesses get only about as many states as snapshots do.
  State take_state_for_guess();
  void try_to_add_state(std::int64_t headroom);

  tiled::PageStore& store_;
  const tiled::PageGroups groups_;
  std::int64_t most_pages_;
  std::int64_t most_tokens_;  // In one sequence.
  std::int64_t headroom_;
  std::int64_t idle_budget_;
  /// The pages of the last sequence to end. They stay even past the budget, for a chat's next turn.
  std::int64_t last_released_ = 0;

  std::optional<StatePool> states_;
  std::int64_t most_snapshots_ = 0;
  std::int64_t snapshot_interval_ = 0;  // In a prompt.
  SnapshotList snapshots_;
  std::int64_t sequences_ = 0;

  Block root_;
  std::list<Block> blocks_;
  IdleList idle_;  // The oldest first, so a block comes before its parent.
  std::int64_t idle_pages_ = 0;
  std::vector<tiled::PageId> free_;
  std::int64_t pages_ = 0;
  std::string why_full_;
};

}  // namespace tw::generate
