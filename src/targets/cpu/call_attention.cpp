// Attention: to keys in a buffer, in an encoder's pack, or in a decoder's cache.

#include <algorithm>

#include "targets/cpu/calls.h"

namespace tw::cpu {
namespace {

static_assert(kernels::kRunOfKeys == tiled::PagedAttention::kRunOfKeys);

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

/// For a view that starts with heads and rows.
float* start_of_row(const Part& part, const tiled::View& view, std::int64_t head,
                    std::int64_t row) {
  return part.frame.first_of(view) + head * view.stride(0) + row * view.stride(1);
}

float sink_of(const Part& part, const std::optional<tiled::View>& sinks, std::int64_t head,
              std::int64_t member) {
  return sinks ? *start_of_row(part, *sinks, head, member) : kernels::kNoSink;
}

/// Calls `visit` with each index of the range.
template <class Visit>
void for_each_in(tiled::Range range, const Visit& visit) {
  for (std::int64_t i = range.first; i < range.first + range.count; ++i) visit(i);
}

void attend_to_cache(const Part& part, const tiled::PagedAttention& op, const RunParameters& run,
                     int layer, std::int64_t head, std::optional<std::int64_t> key_part) {
  const tiled::View& out = part.out;
  const std::int64_t group = op.query.extent(2);
  const std::int64_t size = out.extent(3) / (key_part ? group : 1);
  const std::int64_t end = part.along(1).first + part.along(1).count;
  const auto places = run.rows.places;
  thread_local std::vector<kernels::PagedQuery> queries;
  queries.clear();
  for_each_in(part.along(1), [&](std::int64_t row) {
    const bool is_padding = places[row].sequence == tiled::Place::kPadding;
    const std::int64_t first_key =
        op.first_keys ? part.frame.first_of<std::int64_t>(*op.first_keys)[row] : 0;
    for (std::int64_t member = 0; member < group; ++member) {
      float* to = start_of_row(part, out, head, row) +
                  (key_part ? *key_part * out.stride(2) + member * size : member * out.stride(2));
      const float* query = start_of_row(part, op.query, head, row) + member * op.query.stride(2);
      if (!is_padding) {
        queries.push_back(
            {query, to, first_key, places[row].position, sink_of(part, op.sinks, head, member)});
        continue;
      }
      std::fill_n(to, size, 0.0F);
      if (key_part) to[size - 2] = 1;  // So that merging gives zeros.
    }
    if (is_padding || (row + 1 < end && places[row + 1].sequence == places[row].sequence)) return;
    attend_to_pages(run.cache->head(layer, head), run.cache->pages_of(places[row].sequence, layer),
                    queries, op.form.scale, op.form.soft_cap, key_part);
    queries.clear();
  });
}

}  // namespace

void run_attention(Part& part, const tiled::Attention& op, bool in_pairs) {
  const auto rows_if = [&](const std::optional<tiled::View>& view) {
    return view ? part.own_rows(*view) : kernels::Matrix{};
  };
  part.for_each_matrix([&] {
    kernels::attend({.queries = part.rows().count,
                     .keys = op.key.extent(-2),
                     .size = op.key.extent(-1),
                     .value_size = part.out.extent(-1),
                     .scale = op.form.scale,
                     .guarded = op.form.guarded,
                     .zeros_if_hidden = op.form.zeros_if_hidden,
                     .in_pairs = in_pairs,
                     .window = {op.form.past + part.rows().first, op.form.before, op.form.after},
                     .query = part.own_rows(op.query),
                     .key = part.whole(op.key),
                     .value = part.whole(op.value),
                     .mask = rows_if(op.mask),
                     .keep = rows_if(op.keep),
                     .out = part.result()});
  });
}

void run_packed_attention(Part& part, const tiled::PackedAttention& op, const tiled::StepRows& rows,
                          bool in_pairs) {
  const std::int64_t size = part.out.extent(2);
  const std::int64_t reach = op.form.reach;
  const std::int64_t end = part.rows().first + part.rows().count;
  const std::int64_t live_end = std::clamp(rows.live, part.rows().first, end);
  for (std::int64_t row = part.rows().first; row < live_end;) {
    const auto rest = rows.places.subspan(row);
    const tiled::Place& place = rest.front();
    const auto is_same = [&](const tiled::Place& each) { return each.sequence == place.sequence; };
    const std::int64_t left = std::ranges::partition_point(rest, is_same) - rest.begin();
    const std::int64_t count =
        std::min({left, live_end - row, reach < 0 ? left : kWindowedQueries});
    const tiled::Range keys = keys_for({place.position, count}, place.position + left, reach);
    const std::int64_t past = place.position - keys.first;
    part.for_each_matrix([&] {
      kernels::Matrix bias;
      if (op.bias) bias = {part.whole(*op.bias).data + op.bias->extent(2) / 2 + past, 1, -1};
      kernels::attend({.queries = count,
                       .keys = keys.count,
                       .size = size,
                       .value_size = size,
                       .scale = op.form.scale,
                       .in_pairs = in_pairs,
                       .window = {past, reach, reach},
                       .query = part.whole(op.query).from(row, 0),
                       .key = part.whole(op.key).from(row - past, 0),
                       .value = part.whole(op.value).from(row - past, 0),
                       .mask = bias,
                       .out = part.whole<float>(part.out).from(row, 0)});
    });
    row += count;
  }
  part.for_each_matrix([&] {
    for (std::int64_t row = live_end; row < end; ++row)
      std::fill_n(part.whole<float>(part.out).from(row, 0).data, size, 0.0F);
  });
}

void run_append(const Part& part, const tiled::Append& op, const RunParameters& run, int layer) {
  for_each_in(part.along(0), [&](std::int64_t head) {
    const kernels::PagedHead layout = run.cache->head(layer, head);
    for (std::int64_t row = 0; row < run.rows.live; ++row) {
      const tiled::Place& place = run.rows.places[row];
      std::byte* page =
          run.cache->pages_of(place.sequence, layer)[place.position / kernels::kPageTokens];
      append_to_page(layout, page, place.position, start_of_row(part, op.key, head, row),
                     start_of_row(part, op.value, head, row));
    }
  });
}

void run_paged_attention(const Part& part, const tiled::PagedAttention& op,
                         const RunParameters& run, int layer) {
  for_each_in(part.along(0), [&](std::int64_t head) {
    if (!op.parts) return attend_to_cache(part, op, run, layer, head, {});
    for_each_in(part.along(2),
                [&](std::int64_t keys) { attend_to_cache(part, op, run, layer, head, keys); });
  });
}

void run_merge(const Part& part, const tiled::MergeParts& op) {
  const std::int64_t size = part.out.extent(3);
  for_each_in(part.along(0), [&](std::int64_t head) {
    for_each_in(part.along(1), [&](std::int64_t row) {
      for (std::int64_t member = 0; member < part.out.extent(2); ++member) {
        kernels::merge_parts(start_of_row(part, op.parts, head, row) + member * (size + 2),
                             op.parts.stride(2), size, sink_of(part, op.sinks, head, member),
                             start_of_row(part, part.out, head, row) + member * part.out.stride(2));
      }
    });
  });
}

}  // namespace tw::cpu
