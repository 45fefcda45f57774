#pragma once

#include <cstddef>
#include <limits>
#include <optional>
#include <span>

#include "targets/cpu/kernels/matrix.h"

/// Attention over keys and values that stay in pages. A query's result depends only on its own
/// sequence, bit for bit, whichever other queries are in the call.
namespace tw::kernels {

inline constexpr std::int64_t kPageTokens = 64;
/// As in tiled::PagedAttention. Each part is summed by itself even where one call takes them all,
/// so splitting the keys changes no result.
inline constexpr std::int64_t kRunOfKeys = 256;
inline constexpr std::int64_t kKeyParts = 8;

/// Where one head of one layer lies in each page. Keys come first, with a token in each lane.
struct PagedHead {
  std::int64_t offset = 0;
  std::int64_t key_size = 0;
  std::int64_t value_size = 0;
  /// 32 is float32. With 16 or 8, each key and each value is integers and a scale.
  int bits = 32;

  std::int64_t bytes() const;
};

/// `page` holds this position.
void append_to_page(const PagedHead& head, std::byte* page, std::int64_t position, const float* key,
                    const float* value);

/// A **sink** is one more score in a query's softmax, with no value.
inline constexpr float kNoSink = -std::numeric_limits<float>::infinity();

/// A query sees the keys from `first_key` to `position`.
struct PagedQuery {
  const float* query;
  float* out;
  std::int64_t first_key;
  std::int64_t position;
  float sink = kNoSink;
};
/// The queries are of one sequence, whose pages these are. `soft_cap` is as in graph::Attention.
/// With a `part`, each result is that part's, as tiled::PagedAttention describes it.
void attend_to_pages(const PagedHead& head, std::span<std::byte* const> pages,
                     std::span<const PagedQuery> queries, float scale, float soft_cap,
                     std::optional<std::int64_t> part = {});
/// Makes a query's result from those of its parts, which are `pitch` apart.
void merge_parts(const float* parts, std::int64_t pitch, std::int64_t size, float sink, float* out);

/// Turns the first `pairs` pairs of dense rows, as graph::Rotary does.
struct RowRotation {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t pairs;
  bool interleaved;
  Matrix x, cosines, sines;
  MutableMatrix out;
};
void rotate_rows(const RowRotation& rotation);

}  // namespace tw::kernels
