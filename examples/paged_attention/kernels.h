#pragma once

#include <tilewright/access.h>

#include <cstdint>
#include <span>

/// The four steps of attention over one group of pages. Each matrix has a row for each query head.
namespace paged_attention {

inline constexpr std::size_t kHeads = 8;  // They share one head of keys and values.
inline constexpr std::size_t kHeadSize = 64;
inline constexpr std::size_t kPageTokens = 16;

using Matrix = tw::View2D<float>;
using ConstMatrix = tw::View2D<const float>;
using Cache = std::span<const float>;          // [page][token][kHeadSize]
using Pages = std::span<const std::uint32_t>;  // Part of a block table.

/// What a softmax over some tokens needs in order to be merged with another.
struct Moments {
  float largest;
  float sum;  // Of exp(score - largest).
};

/// `scores` has a column for each token.
void qk(ConstMatrix queries, Cache keys, Pages pages, Matrix scores);
/// Leaves exp(score - largest), not yet divided by the sum.
void softmax(Matrix scores, std::span<Moments> moments);
void pv(ConstMatrix weights, Cache values, Pages pages, Matrix partial);
/// Merges a group into `output`, which is always the attention over the groups so far.
void update(ConstMatrix partial, std::span<const Moments> moments, std::span<Moments> so_far,
            Matrix output, bool first);

}  // namespace paged_attention
