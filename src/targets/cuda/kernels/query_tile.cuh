#pragma once

#include "targets/cuda/kernels/heads.cuh"
#include "targets/cuda/kernels/softmax.cuh"

/// What paged attention keeps in shared memory: some queries, and the keys and values that it
/// appends.
namespace tw::gpu {

/// The tensor cores take sixteen rows: eight queries, each as a high and a low half in 16 bits.
inline constexpr Int kPagedQueries = 8;

/// Queries of one sequence. A task's queries are numbered by row, and then within the group.
struct QueryTile {
  Int first, count;
  Int last_row;    // In the step.
  Int begin, end;  // The positions that are read from the cache.
  /// *Fresh* keys are those of the sequence's rows in this step, up to the last of this tile. They
  /// come from shared memory, since other tasks may still be appending them. They start at `end`.
  Int fresh_rows;
};

__device__ __forceinline__ Int first_key_of(const PagedAttention& op, Int row) {
  return op.first_keys != nullptr ? static_cast<Int>(in_global(op.first_keys)[row]) : 0;
}

__device__ __forceinline__ QueryTile tile_from(const PagedAttention& op, Int first) {
  const RowPlace* places = in_global(op.places);
  const Int own = quotient(first, op.group);
  QueryTile tile{first, 0, 0, INT32_MAX, 0, 0};
  const Int sequence = places[op.first_row + own].sequence;
#pragma unroll 1
  for (Int row = own; row < op.rows && row * op.group < first + kPagedQueries &&
                      places[op.first_row + row].sequence == sequence;
       ++row) {
    tile.last_row = op.first_row + row;
    tile.begin = min(tile.begin, first_key_of(op, tile.last_row));
    tile.count = min(kPagedQueries, (row + 1) * op.group - first);
  }
  const Int position = places[tile.last_row].position;
  tile.end = position + 1;
  if (op.key.view.data == nullptr) return tile;
  Int rows = 1;
  while (rows <= tile.last_row && places[tile.last_row - rows].sequence == sequence) ++rows;
  tile.end -= rows;
  // They all go to the part that has the last one.
  if (position / kRunOfKeys % op.parts == op.part) tile.fresh_rows = rows;
  return tile;
}

class AttentionScratch {
 public:
  struct Fixed {
    WarpResults<kPagedQueries> results;
    float factors[kPagedQueries];  // From each query's products to its scores.
  };

  __device__ explicit AttentionScratch(const CacheHead& head) : head_(head) {}

  __device__ static Fixed& fixed() { return *Task::scratch<Fixed>(); }
  /// Each two values have a word of high halves and a word of low ones, so 16 bytes are a fragment.
  __device__ std::byte* query(Int i) const {
    return Task::scratch<std::byte>() + sizeof(Fixed) + i * query_bytes(head_.key_pitch());
  }
  // As in a page.
  __device__ std::byte* fresh_key(Int i) const {
    return query(kPagedQueries) + 2 * i * head_.key_pitch();
  }
  __device__ std::byte* fresh_value(Int i) const {
    return fresh_key(kFewRows) + 2 * i * head_.value_pitch();
  }

  /// The padding spreads queries over the banks.
  TW_HOST_DEVICE static constexpr Int query_bytes(Int pitch) { return 4 * pitch + 16; }

 private:
  const CacheHead& head_;
};
static_assert(sizeof(AttentionScratch::Fixed) +
                  kPagedQueries * AttentionScratch::query_bytes(kLargestKey) <=
              kLeastScratchBytes);
static_assert(sizeof(AttentionScratch::Fixed) +
                  kPagedQueries * AttentionScratch::query_bytes(kLargestFreshHead) +
                  4 * kFewRows * kLargestFreshHead <=
              kLeastScratchBytes);

/// A power of two brings the largest value near the top of float16's range, so that no query
/// overflows, and its low halves keep their digits.
__device__ __forceinline__ void split_query(const PagedAttention& op, Int i, float largest) {
  const Int own = power_in(__reduce_max_sync(kAllLanes, bits_as<std::uint32_t>(largest)));
  const Int power = min(max(14 - own, -kLargestPower), kLargestPower);
  const float scale = power_of_two(power);
  if (lane_id() == 0) AttentionScratch::fixed().factors[i] = op.scale * power_of_two(-power);
  auto* pairs = reinterpret_cast<uint2*>(AttentionScratch(op.head).query(i));
#pragma unroll 2
  for (Int pair = lane_id(); pair < op.head.key_pitch() / 2; pair += kLanes) {
    const float2 x{bits_as<float>(pairs[pair].x) * scale, bits_as<float>(pairs[pair].y) * scale};
    const std::uint32_t high = to_pair(x, op.head.is_bf16);
    const float2 rounded = from_pair(high, op.head.is_bf16);
    pairs[pair] = {high, to_pair({x.x - rounded.x, x.y - rounded.y}, op.head.is_bf16)};
  }
}

/// Each warp takes a query, a key or a value at a time, and the tile's own rows go on to the cache.
/// Returns the position of one that does not fit there, if this thread has met one.
inline __device__ __noinline__ Int fill_scratch(const PagedAttention& arguments, QueryTile tile,
                                                std::byte* last_page) {
  const PagedAttention& op = in_shared(arguments);
  const CacheHead& head = op.head;
  const AttentionScratch scratch(head);
  Int overflow = kNoOverflow;
#pragma unroll 1
  for (Int i = warp_id(); i < tile.count + 2 * tile.fresh_rows; i += kWarps) {
    const bool is_query = i < tile.count;
    const Int fresh = (i - tile.count) / 2;
    const bool is_value = !is_query && (i - tile.count) % 2 == 1;
    const Heads& heads = is_query ? op.query : is_value ? op.value : op.key;
    const Int size = is_value ? head.value_size : head.key_size;
    const Int own_row = quotient(tile.first + i, op.group);
    const Int row = is_query ? op.first_row + own_row : tile.last_row + 1 - tile.fresh_rows + fresh;
    const Index at =
        is_query ? Index{0, own_row, tile.first + i - own_row * op.group, 0} : Index{0, row, 0, 0};
    std::byte* to = is_query   ? scratch.query(i)
                    : is_value ? scratch.fresh_value(fresh)
                               : scratch.fresh_key(fresh);

    const Int position = tile.end + fresh;
    std::byte* cached = nullptr;  // If the row's first query is in this tile.
    if (!is_query && (row - op.first_row) * op.group >= tile.first) {
      cached =
          (row == tile.last_row ? last_page : page_of(in_global(op.places)[row].pages, position)) +
          (is_value ? head.value_at(position) : head.key_at(position));
    }
    float largest = 0;
    read_head(heads, &element(heads.view, at), row, size, CacheHead::padded(size),
              [&](Int column, float2 x) {
                largest = fmaxf(largest, fmaxf(fabsf(x.x), fabsf(x.y)));
                if (is_query) {
                  reinterpret_cast<float2*>(to)[column / 2] = x;
                  return;
                }
                if (overflows(head, x)) overflow = position;
                const std::uint32_t pair = to_pair(x, head.is_bf16);
                reinterpret_cast<std::uint32_t*>(to)[column / 2] = pair;
                if (cached != nullptr)
                  in_global(reinterpret_cast<std::uint32_t*>(cached))[column / 2] = pair;
              });
    if (is_query) split_query(op, i, largest);
  }
  return overflow;
}

}  // namespace tw::gpu
