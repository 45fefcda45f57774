#pragma once

#include <cstdint>

#include "kernels/kernels.h"

/// The simulator's kernels for a decoder's step. All work on rows.
namespace tw::kernels {

/// Turns elements i and `pairs` + i of each row by the angle with that cosine and sine.
void rotate(const Extent& extent, std::int64_t pairs, const Input& x, const Input& cosines,
            const Input& sines, const Output& out);

/// `function` of x, times y.
void gate(Function function, const Extent& extent, const Input& x, const Input& y,
          const Output& out);

/// Softmax over part of a cache, whose first key is at position `first`. `ranges` has the first and
/// the last position that each row sees, and starts again after `range_count` rows. The result is
/// exp(scale * x - the largest of those), and `statistics` gets that largest and the sum. A row
/// that sees no key here has a sum of zero.
void cache_softmax(const Extent& extent, std::int64_t first, float scale, const Input& x,
                   const Input& ranges, std::int64_t range_count, const Output& out,
                   const Output& statistics);

/// Attention's result from the weighted sums of `parts` of a cache, and from their statistics.
void merge_keys(const Extent& extent, std::int64_t parts, const Input& sums,
                const Input& statistics, const Output& out);

/// For each row, the largest value and its column, counted from `first`. The first of equal values
/// wins. If any value is NaN or +inf, that is given in place of the largest.
void argmax(const Extent& extent, std::int64_t first, const Input& x, const Output& out);

/// The same among `count` such pairs in each row.
void best_of(std::int64_t rows, std::int64_t count, const Input& pairs, const Output& out);

}  // namespace tw::kernels
