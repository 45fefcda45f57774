#pragma once

#include <cstdint>
#include <span>
#include <vector>

/// A decoder's cache as every target sees it. A **block** is kPageTokens positions of a sequence,
/// and a **page** holds one block's keys and values for one group of layers.
namespace tw::tiled {

inline constexpr std::int64_t kPageTokens = 64;

enum class PageId : std::uint32_t {};
/// In a block table, a page that a sliding window has left behind.
inline constexpr PageId kNoPage{~std::uint32_t{0}};

/// A **state** is all that a model's recurrent layers know of one text. A step never changes the
/// one that it reads, so a state can be shared, and a step can be run again.
enum class StateId : std::uint32_t {};
inline constexpr StateId kNoState{~std::uint32_t{0}};

/// One layer's keys and values.
struct CacheShape {
  std::int64_t heads = 0;
  std::int64_t key_size = 0;
  std::int64_t value_size = 0;
  std::int64_t window = 0;  // As in graph::CachedAttention.

  bool operator==(const CacheShape&) const = default;
};

/// Layers with a sliding window have pages of their own, so that old ones can be freed. Groups have
/// about equally many layers, so that one size of page serves them all.
struct PageGroups {
  explicit PageGroups(std::span<const CacheShape> layers = {});

  int count() const { return full + sliding; }

  int full = 0;  // So many groups attend to all earlier tokens. They are numbered first.
  int sliding = 0;
  std::int64_t window = 0;  // The widest.
  std::vector<int> of_layer;
};

/// A run parameter: which token a row of a decoder's step, or of an encoder's pack, is. So one
/// program serves every length.
struct Place {
  /// That of the rows that only fill a step up. They have no table.
  static constexpr int kPadding = -1;

  int sequence;  // Tells the sequences of one step apart. The rows of each are together.
  std::int64_t position;
  std::span<const PageId> table = {};  // The sequence's pages, [block][group].
  /// The state before a sequence's first row. There is none before its first token.
  StateId reads = kNoState;
  StateId writes = kNoState;  // Where the state after this row goes, if it is kept.
};

/// A step's run parameters. Its rows, and those that it picks for logits, are filled up to one of a
/// few sizes, so that few programs serve all steps. Only the first ones are **live**, and a target
/// may skip the rest.
struct StepRows {
  std::span<const Place> places = {};
  std::int64_t live = 0;
  std::int64_t picked = 0;
  std::int64_t live_picked = 0;
};

/// A target's memory for pages. It knows where each page is, but not who uses it.
class PageStore {
 public:
  virtual ~PageStore() = default;

  virtual const PageGroups& groups() const = 0;
  virtual std::int64_t page_bytes() const = 0;
  /// The target's memory that is left at this moment.
  virtual std::int64_t spare_bytes() const = 0;

  /// Ids count up from 0. Throws Error if there is no memory for it.
  virtual PageId add_page() = 0;
  virtual void copy_page(PageId from, PageId to) = 0;
};

/// The same for states.
class StateStore {
 public:
  virtual ~StateStore() = default;

  virtual std::int64_t state_bytes() const = 0;
  /// Throws Error if there is no memory for it.
  virtual StateId add_state() = 0;
};

}  // namespace tw::tiled
