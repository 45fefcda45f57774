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

/// Queries of one sequence. They are numbered by row, and then within the group. See attend.cuh.
struct PagedSource {
  static constexpr Int kGroups = 4;
  static constexpr bool kHasFloatKeys = false;

  const PagedAttention& op;
  Int first_query;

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

  __device__ __forceinline__ void store(Int q, Int i, float sum, float largest, float total) const {
    if (op.part.count == 1) {
      element(op.out, at(q, i)) = sum / total;
      return;
    }
    const Int member = (first_query + q) % op.group;
    float* sums = &element(op.out, {0, row_of(q), 0, member * (value_size() + 2)});
    sums[i] = sum;
    if (i != 0) return;
    sums[value_size()] = total;
    sums[value_size() + 1] = largest;
  }
};

__device__ __forceinline__ void paged_attention(const Task& task, const PagedAttention& op) {
#pragma unroll 1
  for (Int first = 0, queries = 0; first < op.rows * op.group; first += queries) {
    const PagedSource source{op, first};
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
    Attender<PagedSource>(task, source, queries).run(begin, end, op.part);
  }
}

__device__ inline void merge_parts(const MergeParts& op) {
#pragma unroll 1
  for (Int i = thread_id(); i < op.group * op.size; i += kThreads) {
    const Int member = i / op.size;
    const auto of_part = [&](Int part, Int column) {
      return element(op.parts, {0, 0, part, member * (op.size + 2) + column});
    };
    float largest = -INFINITY;
    for (Int part = 0; part < op.count; ++part)
      largest = fmaxf(largest, of_part(part, op.size + 1));
    float sum = 0;
    float total = 0;
    for (Int part = 0; part < op.count; ++part) {
      const float weight = weight_of(of_part(part, op.size + 1), largest);
      sum += weight * of_part(part, i % op.size);
      total += weight * of_part(part, op.size);
    }
    element(op.out, {0, 0, member, i % op.size}) = sum / total;
  }
}

/// While the task waits for its queries, the first pages that it reads come into L2. Only the end
/// of a round changes a row's place, and a prefetch reads nothing else.
__device__ inline void prefetch_pages(const PagedAttention& op) {
  constexpr Int kMostPages = 8;
  if (op.rows > 1 || op.first_keys != nullptr) return;
  const RowPlace place = op.places[0];
  const Int keys = min(op.part.keys_before(place.position + 1), kMostPages * kPageTokens);
  for (Int key = 0; key < keys; key += kPageTokens) {
    prefetch_bytes(place.pages[op.part.position_of(key) / kPageTokens] + op.head.offset,
                   op.head.bytes());
  }
}

}  // namespace tw::gpu
