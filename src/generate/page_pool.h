#pragma once

#include <tilewright/generator.h>

#include <array>
#include <list>

#include "tiled/pages.h"

namespace tw::generate {

using TokenSpan = std::span<const std::int64_t>;

/// How many tokens both start with.
std::int64_t common_prefix(TokenSpan a, TokenSpan b);

/// Says which pages hold which tokens, and who uses them. It knows no device.
///
/// Blocks form a tree, in which a path from the root spells a text. A sequence holds the blocks of
/// its own path. A block that nobody holds is **idle**: it stays in the tree, for any text that
/// starts the same way, until its pages are needed or it is the oldest past the budget.
class PagePool {
  struct Block;

 public:
  /// Idle blocks keep this many tokens, unless `cache_tokens` is given.
  static constexpr std::int64_t kIdleTokens = 8192;

  /// `cache_tokens` may be zero, for no limit. Growing leaves `headroom` bytes for the steps' use.
  PagePool(tiled::PageStore& store, std::int64_t cache_tokens, std::int64_t headroom);
  PagePool(const PagePool&) = delete;
  PagePool& operator=(const PagePool&) = delete;

  /// A hold on the pages of one text.
  class Sequence {
   public:
    /// Starts with as much of `text` as the pool has. Other texts are likely to share its first
    /// `prompt_length` tokens, so their pages stay idle after a window has left them.
    Sequence(PagePool& pool, TokenSpan text, std::int64_t prompt_length);
    Sequence(const Sequence&) = delete;
    Sequence& operator=(const Sequence&) = delete;
    ~Sequence() { release(); }

    std::int64_t computed() const { return computed_; }
    std::span<const tiled::PageId> table() const { return table_; }

    /// Gets pages for up to `length` tokens, and returns for how many it has them. If it
    /// `is_alone`, nobody else could make room, and it may take the headroom.
    std::int64_t reserve(std::int64_t length, bool is_alone = false);
    /// Its pages now hold `text`, which others may share. What lies beyond may be written again.
    void commit(TokenSpan text);

   private:
    friend class PagePool;

    bool try_to_share(Block& last, std::int64_t length);
    void append(Block& block);
    bool try_to_add_block(bool is_alone);
    void release();

    PagePool& pool_;
    std::int64_t prompt_length_;
    std::int64_t computed_ = 0;
    std::vector<Block*> blocks_;
    std::int64_t passed_ = 0;  // So many first blocks are behind the window.
    std::vector<tiled::PageId> table_;
  };

  /// How many first tokens of the text a new sequence would find.
  std::int64_t cached_length(TokenSpan text) { return find(text).length; }
  /// Why it last could not grow. Empty if `cache_tokens` was the reason.
  const std::string& why_full() const { return why_full_; }

  struct Census {
    std::int64_t held = 0, idle = 0, free = 0;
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
  struct Block {
    Block* parent = nullptr;
    std::vector<Block*> children;
    Tokens tokens;  // Those that have been computed.
    std::array<Part, 2> parts;
    std::list<Block>::iterator self;
  };
  struct Match {
    Block* last;
    std::int64_t length;
  };

  Match find(TokenSpan text);
  /// How many first blocks no token after the first `length` attends to, in a sliding layer.
  std::int64_t blocks_behind_window(std::int64_t length) const;
  bool has_window(const Block* last, std::int64_t length) const;
  bool is_redundant(const Block& block) const;

  void hold(Block& block, Kind kind);
  void let_go(Block& block, Kind kind);
  /// Frees an idle part. With its full part, the whole block goes.
  void evict(Block& block, Kind kind);
  void trim();
  bool try_to_free_pages(bool is_alone);
  bool try_to_grow(std::int64_t headroom);

  tiled::PageStore& store_;
  const tiled::PageGroups groups_;
  std::int64_t most_pages_;
  std::int64_t most_tokens_;  // In one sequence.
  std::int64_t headroom_;
  std::int64_t idle_budget_;
  /// The pages of the last sequence to end. They stay even past the budget, for a chat's next turn.
  std::int64_t last_released_ = 0;

  Block root_;
  std::list<Block> blocks_;
  IdleList idle_;  // The oldest first, so a block comes before its parent.
  std::int64_t idle_pages_ = 0;
  std::vector<tiled::PageId> free_;
  std::int64_t pages_ = 0;
  std::string why_full_;
};

}  // namespace tw::generate
