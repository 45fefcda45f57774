#include "generate/page_pool.h"

#include <algorithm>
#include <set>

#include "support/arithmetic.h"
#include "support/error.h"
#include "support/tensor.h"

namespace tw::generate {

using tiled::kPageTokens;

namespace {

/// Enough for a dozen chats, which each leave two in a turn. Small states may have more.
constexpr std::int64_t kUsualSnapshots = 24;
/// A chat template often ends a prompt with some tokens that the next turn leaves out.
constexpr std::int64_t kEndOfPrompt = 16;

}  // namespace

std::int64_t common_prefix(TokenSpan a, TokenSpan b) {
  return std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin();
}

PagePool::PagePool(tiled::PageStore& store, std::int64_t cache_tokens, std::int64_t headroom,
                   tiled::StateStore* states)
    : store_(store), groups_(store.groups()), headroom_(headroom) {
  const auto pages_for = [&](std::int64_t tokens) {
    return ceil_div(tokens, kPageTokens) * groups_.count();
  };
  const std::int64_t limit = cache_tokens > 0 ? std::min(cache_tokens, kMaxElements) : kMaxElements;
  most_pages_ = pages_for(limit);
  most_tokens_ = groups_.full > 0 ? limit : kMaxElements;
  idle_budget_ = cache_tokens > 0 ? most_pages_
                                  : std::min(pages_for(kIdleTokens),
                                             store.spare_bytes() / 4 / store.page_bytes());
  if (states == nullptr) return;
  const std::int64_t each = states_.emplace(*states).state_bytes();
  most_snapshots_ = std::min(std::max(kUsualSnapshots, idle_budget_ * store.page_bytes() / each),
                             store.spare_bytes() / 4 / each);
  // So that a long prompt's snapshots take no more memory than its pages.
  snapshot_interval_ = kPageTokens * ceil_div(each, store.page_bytes() * groups_.count());
}

std::int64_t PagePool::blocks_behind_window(std::int64_t length) const {
  if (groups_.sliding == 0) return 0;
  return std::max<std::int64_t>(length + 1 - groups_.window, 0) / kPageTokens;
}

bool PagePool::has_window(const Block* last, std::int64_t length) const {
  if (groups_.sliding == 0) return true;
  for (std::int64_t count = ceil_div(length, kPageTokens) - blocks_behind_window(length); count > 0;
       --count, last = last->parent) {
    if (last->parts[kSliding].pages.empty()) return false;
  }
  return true;
}

/// Sequences that ran side by side may have left the same block twice, so it follows every path.
PagePool::Match PagePool::find(TokenSpan text, std::int64_t stretch) {
  Match best{&root_, 0};
  std::int64_t common = 0;
  for (std::vector<std::pair<Block*, std::int64_t>> open{{&root_, 0}}; !open.empty();) {
    const auto [parent, start] = open.back();
    open.pop_back();
    for (Block* child : parent->children) {
      const std::int64_t end = start + common_prefix(child->tokens, text.subspan(start));
      if (end == start || child->stretch != stretch) continue;
      common = std::max(common, end);
      const auto later = child->snapshots.upper_bound(end);
      const std::int64_t usable = !states_                            ? end
                                  : later == child->snapshots.begin() ? 0
                                                                      : std::prev(later)->first;
      if (usable > best.length && has_window(child, usable)) best = {child, usable};
      if (end == start + kPageTokens) open.emplace_back(child, end);
    }
  }
  best.common = common;
  return best;
}

void PagePool::evict_if_redundant(Block& block) {
  if (!block.children.empty() || !block.parts[kFull].idle) return;
  const std::vector<Block*>& siblings = block.parent->children;
  const auto better = std::ranges::find_if(siblings, [&](const Block* other) {
    return other != &block && other->stretch == block.stretch &&
           std::ssize(other->parts[kSliding].pages) == groups_.sliding &&
           common_prefix(other->tokens, block.tokens) == std::ssize(block.tokens);
  });
  if (better == siblings.end() && !block.tokens.empty()) return;
  for (const auto& [length, snapshot] : block.snapshots)
    add_snapshot(**better, length, snapshot.state);
  evict(block, kFull);
}

void PagePool::hold(Block& block, Kind kind) {
  Part& part = block.parts[kind];
  ++part.holders;
  if (!part.idle) return;
  idle_.erase(*part.idle);
  part.idle.reset();
  idle_pages_ -= std::ssize(part.pages);
}

void PagePool::let_go(Block& block, Kind kind) {
  Part& part = block.parts[kind];
  if (--part.holders > 0) return;
  part.idle = idle_.emplace(idle_.end(), &block, kind);
  idle_pages_ += std::ssize(part.pages);
}

void PagePool::evict(Block& block, Kind kind) {
  Part& part = block.parts[kind];
  if (!part.idle) return;
  hold(block, kind);
  free_.insert(free_.end(), part.pages.begin(), part.pages.end());
  part = {};
  if (kind == kSliding) return;
  evict(block, kSliding);
  while (!block.snapshots.empty()) drop_snapshot(block, block.snapshots.begin()->first);
  std::erase(block.parent->children, &block);
  blocks_.erase(block.self);
}

void PagePool::trim() {
  while (idle_pages_ > std::max(idle_budget_, last_released_))
    evict(*idle_.front().first, idle_.front().second);
  while (std::ssize(snapshots_) > most_snapshots_)
    drop_snapshot(*snapshots_.front().first, snapshots_.front().second);
}

/// One that is there already becomes the newest.
void PagePool::add_snapshot(Block& block, std::int64_t length, State state) {
  if (block.snapshots.contains(length)) drop_snapshot(block, length);
  block.snapshots[length] = {std::move(state),
                             snapshots_.emplace(snapshots_.end(), &block, length)};
}

void PagePool::drop_snapshot(Block& block, std::int64_t length) {
  snapshots_.erase(block.snapshots.at(length).age);
  block.snapshots.erase(length);
}

void PagePool::try_to_add_state(std::int64_t headroom) {
  StatePool& states = states_.value();
  if (states.has_free()) return;
  why_full_.clear();
  if (headroom > 0 && store_.spare_bytes() < headroom + states.state_bytes()) return;
  try {
    states.grow();
  } catch (const Error& error) {
    why_full_ = error.what();
  }
}

State PagePool::take_state(bool is_alone) {
  StatePool& states = states_.value();
  try_to_add_state(headroom_);
  while (!states.has_free() && !snapshots_.empty())
    drop_snapshot(*snapshots_.front().first, snapshots_.front().second);
  if (is_alone) try_to_add_state(0);
  return states.take();
}

State PagePool::take_state_for_guess() {
  StatePool& states = states_.value();
  if (states.held() < 2 * sequences_ + std::ssize(snapshots_) + most_snapshots_)
    try_to_add_state(headroom_);
  return states.take();
}

bool PagePool::try_to_grow(std::int64_t headroom) {
  why_full_.clear();
  if (pages_ == most_pages_) return false;
  if (headroom > 0 && store_.spare_bytes() < headroom + store_.page_bytes()) return false;
  try {
    free_.push_back(store_.add_page());
  } catch (const Error& error) {
    why_full_ = error.what();
    return false;
  }
  ++pages_;
  return true;
}

/// Enough for one block.
bool PagePool::try_to_free_pages(bool is_alone) {
  bool may_grow = true;
  while (std::ssize(free_) < groups_.count()) {
    may_grow = may_grow && try_to_grow(headroom_);
    if (may_grow) continue;
    if (!idle_.empty()) {
      evict(*idle_.front().first, idle_.front().second);
    } else if (!is_alone || !try_to_grow(0)) {
      return false;
    }
  }
  return true;
}

PagePool::Census PagePool::census() const {
  Census found{.free = std::ssize(free_),
               .states = states_ ? states_->held() : 0,
               .snapshots = std::ssize(snapshots_)};
  std::set<tiled::PageId> seen(free_.begin(), free_.end());
  for (const Block& block : blocks_) {
    for (const Part& part : block.parts) {
      (part.holders > 0 ? found.held : found.idle) += std::ssize(part.pages);
      seen.insert(part.pages.begin(), part.pages.end());
    }
  }
  invariant(std::ssize(seen) == pages_ && found.held + found.idle + found.free == pages_ &&
                found.idle == idle_pages_,
            "the cache has lost count of its {} pages", pages_);
  std::set<const Block*> earlier;
  for (const auto& [block, kind] : idle_) {
    if (kind == kSliding) continue;
    for (const Block* child : block->children)
      invariant(earlier.contains(child), "a block would be evicted before those that follow it");
    earlier.insert(block);
  }
  return found;
}

PagePool::Sequence::Sequence(PagePool& pool, TokenSpan text, std::int64_t prompt_length,
                             std::int64_t stretch)
    : pool_(pool), prompt_length_(prompt_length), stretch_(stretch) {
  Match match = pool_.find(text, stretch);
  branches_ = {match.common, prompt_length - kEndOfPrompt};
  while (!try_to_share(*match.last, match.length)) {
    release();
    match = pool_.find(text.first(round_down(match.length, kPageTokens)), stretch);
  }
  ++pool_.sequences_;
}

PagePool::Sequence::~Sequence() {
  release();
  --pool_.sequences_;
}

/// Only one sequence writes to a block. So it copies a last block that is in use, or that goes on
/// with other tokens, and that may fail.
bool PagePool::Sequence::try_to_share(Block& last, std::int64_t length) {
  std::vector<Block*> path;
  for (Block* block = &last; block->parent != nullptr; block = block->parent) path.push_back(block);
  std::ranges::reverse(path);
  const std::int64_t rest = length % kPageTokens;
  const bool copies = rest > 0 && (last.parts[kFull].holders > 0 || std::ssize(last.tokens) > rest);
  if (copies) path.pop_back();
  computed_ = length;
  if (pool_.states_ && length > 0) {
    states_[length] = last.snapshots.at(length).state;
    pool_.add_snapshot(last, length, states_[length]);
  }
  passed_ = pool_.blocks_behind_window(length);
  for (Block* block : path) append(*block);
  if (!copies) return true;

  for (const Kind kind : {kFull, kSliding}) pool_.hold(last, kind);
  const bool has_room = try_to_add_block(false);
  for (const Kind kind : {kSliding, kFull}) {
    const std::vector<tiled::PageId>& pages = last.parts[kind].pages;
    for (std::size_t i = 0; has_room && i < pages.size(); ++i)
      pool_.store_.copy_page(pages[i], blocks_.back()->parts[kind].pages[i]);
    pool_.let_go(last, kind);
  }
  if (has_room) blocks_.back()->tokens.assign(last.tokens.begin(), last.tokens.begin() + rest);
  return has_room;
}

void PagePool::Sequence::append(Block& block) {
  const bool is_passed = std::ssize(blocks_) < passed_;
  blocks_.push_back(&block);
  for (const Kind kind : {kFull, kSliding}) {
    if (kind == kSliding && is_passed) break;
    pool_.hold(block, kind);
    table_.insert(table_.end(), block.parts[kind].pages.begin(), block.parts[kind].pages.end());
  }
  table_.resize(blocks_.size() * pool_.groups_.count(), tiled::kNoPage);
}

bool PagePool::Sequence::try_to_add_block(bool is_alone) {
  if (!pool_.try_to_free_pages(is_alone)) return false;
  Block& block = pool_.blocks_.emplace_front();
  block.self = pool_.blocks_.begin();
  block.stretch = stretch_;
  block.parent = blocks_.empty() ? &pool_.root_ : blocks_.back();
  block.parent->children.push_back(&block);
  for (int group = 0; group < pool_.groups_.count(); ++group, pool_.free_.pop_back())
    block.parts[group < pool_.groups_.full ? kFull : kSliding].pages.push_back(pool_.free_.back());
  append(block);
  return true;
}

std::int64_t PagePool::Sequence::reserve(std::int64_t length, bool is_alone) {
  return reserve_guesses(computed_, length, length, is_alone);
}

std::int64_t PagePool::Sequence::reserve_guesses(std::int64_t first, std::int64_t certain,
                                                 std::int64_t end, bool is_alone) {
  const auto room = [&] { return std::ssize(blocks_) * kPageTokens; };
  end = std::min(end, pool_.most_tokens_);
  while (room() < end && try_to_add_block(is_alone)) continue;
  end = std::min(end, room());
  if (!pool_.states_ || end <= first) return end;

  states_.erase(states_.upper_bound(first), states_.end());
  const std::int64_t first_needed = std::clamp(certain, first + 1, end);
  for (std::int64_t length = first_needed; length <= end; ++length) {
    State state =
        length == first_needed ? pool_.take_state(is_alone) : pool_.take_state_for_guess();
    if (!state && length == first_needed) return first;
    if (!state) return length - 1;
    states_[length] = std::move(state);
  }
  for (std::int64_t length = first + 1; length < first_needed; ++length) {
    if (State state = wants_snapshot(length) ? pool_.take_state(false) : nullptr)
      states_[length] = std::move(state);
  }
  return end;
}

tiled::StateId PagePool::Sequence::state_at(std::int64_t length) const {
  const auto found = states_.find(length);
  return found != states_.end() ? *found->second : tiled::kNoState;
}

bool PagePool::Sequence::wants_snapshot(std::int64_t length) const {
  return branches_.contains(length) ||
         (length < prompt_length_ && length % pool_.snapshot_interval_ == 0);
}

void PagePool::Sequence::keep_snapshot(std::int64_t length, State state) {
  pool_.add_snapshot(*blocks_[(length - 1) / kPageTokens], length, std::move(state));
}

void PagePool::Sequence::commit(TokenSpan text) {
  const std::int64_t before = computed_;
  for (; computed_ < std::ssize(text); ++computed_)
    blocks_[computed_ / kPageTokens]->tokens.push_back(text[computed_]);
  if (pool_.states_ && computed_ > before) {
    invariant(states_.contains(computed_), "there is no state for {} tokens", computed_);
    for (const auto& [length, state] : states_) {
      if (length > before && length <= computed_ && wants_snapshot(length))
        keep_snapshot(length, state);
    }
    states_.erase(states_.begin(), states_.find(computed_));
    pool_.trim();
  }
  const tiled::PageGroups& groups = pool_.groups_;
  for (; passed_ < pool_.blocks_behind_window(computed_); ++passed_) {
    pool_.let_go(*blocks_[passed_], kSliding);
    if (passed_ * kPageTokens >= prompt_length_) pool_.evict(*blocks_[passed_], kSliding);
    std::fill_n(&table_[passed_ * groups.count() + groups.full], groups.sliding, tiled::kNoPage);
    pool_.trim();
  }
}

void PagePool::Sequence::release() {
  // A last block that could not be copied leaves it with fewer blocks than tokens.
  if (states_.contains(computed_) && std::ssize(blocks_) * kPageTokens >= computed_)
    keep_snapshot(computed_, states_.at(computed_));
  states_.clear();
  if (blocks_.empty()) return;
  pool_.last_released_ = std::ssize(table_) - passed_ * pool_.groups_.sliding;
  for (; !blocks_.empty(); blocks_.pop_back()) {
    Block& block = *blocks_.back();
    if (std::ssize(blocks_) > passed_) pool_.let_go(block, kSliding);
    pool_.let_go(block, kFull);
    pool_.evict_if_redundant(block);
  }
  table_.clear();
  pool_.trim();
}

}  // namespace tw::generate
