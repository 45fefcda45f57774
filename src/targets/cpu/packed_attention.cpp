#include "targets/cpu/packed_attention.h"

#include <algorithm>

#include "targets/cpu/expression.h"
#include "targets/cpu/kernels/dense.h"

namespace tw::cpu {
namespace {

/// With a window, so many queries share one range of keys. More would score keys that are far
/// outside it, and fewer would copy the same keys more often.
constexpr std::int64_t kWindowedQueries = 64;

/// The keys that some of these queries see. All count from the start of the sequence.
tiled::Range keys_for(tiled::Range queries, std::int64_t length, std::int64_t reach) {
  if (reach == graph::Attention::kAllKeys) return {0, length};
  // From an even one, so that bfloat16 pairs do not depend on how the queries were cut.
  const std::int64_t first = std::max<std::int64_t>(queries.first - reach, 0) / 2 * 2;
  return {first, std::min(queries.first + queries.count + reach, length) - first};
}

}  // namespace

void attend_in_pack(const tiled::Frame& frame, const tiled::PackedAttention& op,
                    const tiled::View& out, const tiled::StepRows& rows, bool in_pairs) {
  const std::int64_t size = out.extent(2);
  const std::int64_t reach = op.form.reach;
  const std::int64_t live = std::clamp<std::int64_t>(rows.live - op.first_row, 0, out.extent(1));
  for (std::int64_t row = 0; row < live;) {
    const auto rest = rows.places.subspan(op.first_row + row);
    const tiled::Place& place = rest.front();
    const auto is_same = [&](const tiled::Place& each) { return each.sequence == place.sequence; };
    const std::int64_t left = std::ranges::partition_point(rest, is_same) - rest.begin();
    const std::int64_t count = std::min({left, live - row, reach < 0 ? left : kWindowedQueries});
    const tiled::Range keys = keys_for({place.position, count}, place.position + left, reach);
    const std::int64_t past = place.position - keys.first;
    const std::int64_t first_key = op.first_row + row - past;
    for (std::int64_t head = 0; head < out.extent(0); ++head) {
      kernels::Matrix bias;
      if (op.bias)
        bias = {matrix_of(frame, *op.bias, head).data + op.bias->extent(2) / 2 + past, 1, -1};
      kernels::attend({.queries = count,
                       .keys = keys.count,
                       .size = size,
                       .value_size = size,
                       .scale = op.form.scale,
                       .in_pairs = in_pairs,
                       .window = {past, reach, reach},
                       .query = matrix_of(frame, op.query, head).from(row, 0),
                       .key = matrix_of(frame, op.key, head).from(first_key, 0),
                       .value = matrix_of(frame, op.value, head).from(first_key, 0),
                       .mask = bias,
                       .out = matrix_of<float>(frame, out, head).from(row, 0)});
    }
    row += count;
  }
  for (std::int64_t head = 0; head < out.extent(0); ++head) {
    for (std::int64_t row = live; row < out.extent(1); ++row)
      std::fill_n(matrix_of<float>(frame, out, head).from(row, 0).data, size, 0.0F);
  }
}

}  // namespace tw::cpu
