#pragma once

#include "targets/cuda/kernels/attend.cuh"

/// A decoder's cache: writing to it, and attending to it.
namespace tw::gpu {

__device__ __forceinline__ void append(Task& task, const Append& op) {
  const CacheHead& head = op.head;
  const Int width = head.key_pitch() + head.value_pitch();
#pragma unroll 2
  for (Int i = thread_id(); i < op.rows * width; i += kThreads) {
    const RowPlace place = op.places[i / width];
    const bool is_key = i % width < head.key_pitch();
    const Int column = i % width - (is_key ? 0 : head.key_pitch());
    const float x = column < (is_key ? head.key_size : head.value_size)
                        ? element(is_key ? op.key : op.value, {0, 0, i / width, column})
                        : 0;
    if (!head.is_bf16 && fabsf(x) >= 65520 && fabsf(x) != INFINITY)
      task.raise("a key or a value is past float16's largest, 65,504", place.position);
    std::byte* to = place.pages[place.position / kPageTokens] +
                    (is_key ? head.key_at(place.position) : head.value_at(place.position));
    reinterpret_cast<std::uint16_t*>(to)[column] = head.is_bf16
                                                       ? __bfloat16_as_ushort(__float2bfloat16(x))
                                                       : __half_as_ushort(__float2half(x));
  }
}

struct KeyRange {
  Int begin, end;
  Int splits;  // That share the whole range. None of it is this task's if its index is past them.
};

__device__ inline KeyRange share_of(const KeySplit& split, Int begin, Int end) {
  const Int splits = min(split.count, units_in(end - begin, kKeysInSplit));
  const Int first_chunk = begin / kKeyChunk;
  const Int chunks = units_in(end, kKeyChunk) - first_chunk;
  const auto edge = [&](Int index) { return (first_chunk + chunks * index / splits) * kKeyChunk; };
  return {edge(split.index), min(end, edge(split.index + 1)), splits};
}

/// Queries of one sequence. They are numbered by row, and then within the group. See attend.cuh.
struct PagedSource {
  static constexpr Int kGroups = 4;
  static constexpr bool kHasFloatKeys = false;

  const PagedAttention& op;
  Int first_query;
  bool is_split;

  __device__ Int size() const { return op.head.key_size; }
  __device__ Int value_size() const { return op.head.value_size; }
  __device__ static bool keeps_all_digits() { return false; }
  __device__ Int row_of(Int q) const { return (first_query + q) / op.group; }
  __device__ Index at(Int q, Int i) const {
    return {0, row_of(q), (first_query + q) % op.group, i};
  }
  __device__ Int first_key(Int row) const {
    return op.first_keys != nullptr ? static_cast<Int>(op.first_keys[row]) : 0;
  }
  __device__ __forceinline__ float4 query(Int q, Int first) const {
    return load_four(&element(op.query, at(q, 0)), 1, first, size(), op.is_vector);
  }

  struct Chunk {
    const std::byte* keys;
    const std::byte* values;
    Int key_pitch, value_pitch;

    __device__ __forceinline__ uint2 key(Int i, Int first) const {
      return *reinterpret_cast<const uint2*>(keys + 2 * (i * key_pitch + first));
    }
    __device__ __forceinline__ uint2 value(Int i, Int first) const {
      return *reinterpret_cast<const uint2*>(values + 2 * (i * value_pitch + first));
    }
  };
  __device__ __forceinline__ Chunk chunk(Int first) const {
    static_assert(kPageTokens % kKeyChunk == 0);
    const std::byte* page = op.places[row_of(0)].pages[first / kPageTokens];
    return {page + op.head.key_at(first), page + op.head.value_at(first), op.head.key_pitch(),
            op.head.value_pitch()};
  }
  __device__ __forceinline__ float4 widen(uint2 bits) const {
    const auto two = [&](std::uint32_t pair) {
      return op.head.is_bf16 ? __bfloat1622float2(bits_as<__nv_bfloat162>(pair))
                             : __half22float2(bits_as<__half2>(pair));
    };
    return {two(bits.x).x, two(bits.x).y, two(bits.y).x, two(bits.y).y};
  }

  __device__ __forceinline__ float score(float dot, Int q, Int key) const {
    if (key < first_key(row_of(q)) || key > op.places[row_of(q)].position) return -INFINITY;
    const float scaled = dot * op.scale;
    return op.soft_cap > 0 ? op.soft_cap * tanhf(scaled / op.soft_cap) : scaled;
  }

  __device__ float* split_sums(Int split, Int q) const {
    return op.split.sums + (split * op.group + q) * (value_size() + 2);
  }
  __device__ __forceinline__ void store(Int q, Int i, float sum, float largest, float total) const {
    if (!is_split) {
      element(op.out, at(q, i)) = sum / total;
      return;
    }
    float* sums = split_sums(op.split.index, q);
    sums[i] = sum;
    if (i != 0) return;
    sums[value_size()] = largest;
    sums[value_size() + 1] = total;
  }
};

/// After a block barrier. The fences make a release before the add and an acquire after it, so the
/// last to arrive sees the sums of all.
__device__ __forceinline__ void join_splits(const PagedSource& source, Int splits) {
  using cuda::detail::DeviceMemory;
  const PagedAttention& op = source.op;
  bool is_last = false;
  if (thread_id() == 0) {
    DeviceMemory::fence();
    is_last = static_cast<Int>(DeviceMemory::fetch_add(op.split.arrivals, 1)) == splits - 1;
    DeviceMemory::fence();
    if (is_last) DeviceMemory::store(op.split.arrivals, 0);
  }
  if (!__syncthreads_or(is_last)) return;
  const Int size = source.value_size();
#pragma unroll 1
  for (Int i = thread_id(); i < op.group * size; i += kThreads) {
    float largest = -INFINITY;
    for (Int split = 0; split < splits; ++split)
      largest = fmaxf(largest, source.split_sums(split, i / size)[size]);
    float sum = 0;
    float total = 0;
    for (Int split = 0; split < splits; ++split) {
      const float* sums = source.split_sums(split, i / size);
      const float weight = weight_of(sums[size], largest);
      sum += weight * sums[i % size];
      total += weight * sums[size + 1];
    }
    element(op.out, source.at(i / size, i % size)) = sum / total;
  }
}

__device__ __forceinline__ void paged_attention(const Task& task, const PagedAttention& op) {
#pragma unroll 1
  for (Int first = 0, queries = 0; first < op.rows * op.group; first += queries) {
    PagedSource source{op, first, false};
    const Int sequence = op.places[source.row_of(0)].sequence;
    Int begin = INT32_MAX;
    Int end = 0;
#pragma unroll 1
    for (Int row = source.row_of(0); row < op.rows && row * op.group < first + kQueryTile &&
                                     op.places[row].sequence == sequence;
         ++row) {
      begin = min(begin, source.first_key(row));
      end = max(end, op.places[row].position + 1);
      queries = min(kQueryTile, (row + 1) * op.group - first);
    }
    const KeyRange own = share_of(op.split, begin, end);
    if (op.split.index >= own.splits) return;
    source.is_split = own.splits > 1;
    Attender<PagedSource>(task, source, queries).run(own.begin, own.end);
    if (source.is_split) join_splits(source, own.splits);
  }
}

/// While the task waits for its queries, the first pages that it reads come into L2. Only the end
/// of a round changes a row's place, and a prefetch reads nothing else.
__device__ inline void prefetch_pages(const PagedAttention& op) {
  constexpr Int kMostPages = 8;
  if (op.rows > 1 || op.first_keys != nullptr) return;
  const RowPlace place = op.places[0];
  const KeyRange own = share_of(op.split, 0, place.position + 1);
  if (op.split.index >= own.splits) return;
  const Int first = own.begin / kPageTokens;
  for (Int page = first; page < min(first + kMostPages, units_in(own.end, kPageTokens)); ++page)
    prefetch_bytes(place.pages[page] + op.head.offset, op.head.bytes());
}

}  // namespace tw::gpu
