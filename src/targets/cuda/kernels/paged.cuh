#pragma once

#include "targets/cuda/kernels/query_tile.cuh"
#include "targets/cuda/kernels/tensor_cores.cuh"

namespace tw::gpu {

/// A tile of queries against a decoder's cache, which the tensor cores take as it lies. See
/// softmax.cuh. Registers hold `kSpans` of each key and value; larger heads take more passes.
///
/// Scores are queries times keys, so lane 4 g + t has those of query g. Sums are values times
/// weights, so it has those of queries 2 t and 2 t + 1, in columns 8 g to 8 g + 7 of each span.
template <Int kSpans, bool kIsBF16>
class PagedAttender {
 public:
  __device__ __forceinline__ PagedAttender(const PagedAttention& op, const QueryTile& tile)
      : op_(op), tile_(tile), scratch_(op.head) {
    const Int query = min(g(), tile.count - 1);  // What is past the end is dropped.
    const Int row = op.first_row + quotient(tile.first + query, op.group);
    const RowPlace place = in_global(op.places)[row];
    query_ = reinterpret_cast<const uint4*>(scratch_.query(query)) + 2 * t();
    pages_ = place.pages;
    lowest_ = first_key_of(op, row);
    highest_ = place.position;
  }

  /// The first keys and values are on their way before the gate opens. It ends with a barrier.
  __device__ __forceinline__ bool run(Task& task) const {
    const Int step = op_.parts * kRunOfKeys;
#pragma unroll 1
    for (Int slice = 0; slice < op_.head.value_size; slice += kSpans * kSpan) {
      Int position = first_position();
      bool has_chunk = position < tile_.end;
      Chunk chunk;
      load(chunk, has_chunk ? cached(position) : fresh(), slice, has_chunk);
      if (slice == 0 && !fill(task)) return false;

      // Of the warps, this one has had the fewest chunks.
      bool takes_fresh =
          tile_.fresh_rows != 0 && warp_id() == units_in(tile_.end, kKeyChunk) % kWarps;
      Running running{};
#pragma unroll 1
      for (;; has_chunk = true) {
        if (has_chunk) take(chunk, running);
        position += step;
        const bool is_cached = position < tile_.end;
        if (!is_cached && !takes_fresh) break;
        takes_fresh &= is_cached;
        load(chunk, is_cached ? cached(position) : fresh(), slice, true);
      }
      add_up(running, slice);
    }
    return true;
  }

 private:
  using Instruction = SixteenBitProduct<kIsBF16>;
  static_assert(kRunOfKeys == kWarps * kKeyChunk && kPageTokens % kKeyChunk == 0);

  /// A lane loads values 8 t to 8 t + 7 of each *group* of a key.
  static constexpr Int kGroupValues = 32;
  static constexpr Int kGroups = kSpans * kSpan / kGroupValues;

  struct Source {
    const std::byte* keys;
    const std::byte* values;
    Int first, last;  // Positions.
  };
  struct Chunk {
    uint4 keys[kGroups][2];
    uint4 values[kSpans][4];
    const uint4* key_rows[2];
    Int first, last;
  };
  struct Running {
    RunningSoftmax softmax;
    float sums[kSpans][4][4];
  };

  /// A warp has the same chunk of each of its part's runs.
  __device__ __forceinline__ Int first_position() const {
    const Int round = op_.parts * kRunOfKeys;
    const Int first = op_.part * kRunOfKeys + warp_id() * kKeyChunk;
    const Int missed = tile_.begin - (first + kKeyChunk - 1);
    return missed <= 0 ? first : first + units_in(missed, round) * round;
  }

  __device__ __forceinline__ Source cached(Int position) const {
    const std::byte* page = page_of(pages_, position);
    return {page + op_.head.key_at(position), page + op_.head.value_at(position), position,
            min(position + kKeyChunk, tile_.end) - 1};
  }
  __device__ __forceinline__ Source fresh() const {
    return {scratch_.fresh_key(0), scratch_.fresh_value(0), tile_.end,
            tile_.end + tile_.fresh_rows - 1};
  }

  __device__ __forceinline__ bool fill(Task& task) const {
    const Int last = tile_.end + tile_.fresh_rows - 1;
    std::byte* last_page = tile_.fresh_rows != 0 ? page_of(pages_, last) : nullptr;
    if (!task.await_producers()) return false;
    raise_any_overflow(task, fill_scratch(op_, tile_, last_page));
    Task::sync();
    return true;
  }

  /// Keys past the last are read from the last one again, and get no weight.
  __device__ __forceinline__ void load(Chunk& chunk, const Source& from, Int slice,
                                       bool is_there) const {
    const Int key_pitch = op_.head.key_pitch();
    const Int value_pitch = op_.head.value_pitch();
    const Int last = from.last - from.first;
    chunk.first = from.first;
    chunk.last = from.last;
#pragma unroll
    for (Int half = 0; half < 2; ++half) {
      const auto* row =
          reinterpret_cast<const uint4*>(from.keys + 2 * min(g() + 8 * half, last) * key_pitch) +
          t();
      chunk.key_rows[half] = row;
#pragma unroll
      for (Int group = 0; group < kGroups; ++group)
        chunk.keys[group][half] =
            is_there && group * kGroupValues < key_pitch ? row[4 * group] : uint4{};
    }
#pragma unroll
    for (Int i = 0; i < 4; ++i) {
      const auto* row = reinterpret_cast<const uint4*>(
                            from.values + 2 * (min(key_in_chunk(i), last) * value_pitch + slice)) +
                        g();
#pragma unroll
      for (Int span = 0; span < kSpans; ++span)
        chunk.values[span][i] =
            is_there && slice + span * kSpan + 8 * g() < value_pitch ? row[8 * span] : uint4{};
    }
  }

  __device__ __forceinline__ void multiply_group(Int group, const uint4 (&keys)[2],
                                                 float (&dots)[2][4]) const {
    const uint4 a = query_[8 * group];
    const uint4 b = query_[8 * group + 1];
#pragma unroll
    for (Int half = 0; half < 2; ++half)
      issue<Instruction>(dots[half], {a.x, a.y, a.z, a.w}, {keys[half].x, keys[half].y});
#pragma unroll
    for (Int half = 0; half < 2; ++half)
      issue<Instruction>(dots[half], {b.x, b.y, b.z, b.w}, {keys[half].z, keys[half].w});
  }

  __device__ __forceinline__ void score(const Chunk& chunk, float (&scores)[4]) const {
    const Int groups = op_.head.key_pitch() / kGroupValues;
    float dots[2][4] = {};
#pragma unroll
    for (Int group = 0; group < kGroups; ++group) {
      if (group == 0 || group < groups) multiply_group(group, chunk.keys[group], dots);
    }
    if constexpr (kSpans > 1) {
#pragma unroll 1
      for (Int group = kGroups; group < groups; ++group)
        multiply_group(group, {chunk.key_rows[0][4 * group], chunk.key_rows[1][4 * group]}, dots);
    }
    const float factor = scratch_.fixed().factors[min(g(), tile_.count - 1)];
#pragma unroll
    for (Int i = 0; i < 4; ++i) scores[i] = (dots[i / 2][i % 2] + dots[i / 2][2 + i % 2]) * factor;
    if (const float cap = op_.soft_cap; cap > 0) {
#pragma unroll
      for (float& score : scores)  // cap * tanh(score / cap)
        score = cap - __fdividef(2 * cap, __expf(score * __fdividef(2, cap)) + 1);
    }
    const Int highest = min(highest_, chunk.last);
#pragma unroll
    for (Int i = 0; i < 4; ++i) {
      const Int key = chunk.first + key_in_chunk(i);
      if (key < lowest_ || key > highest) scores[i] = -INFINITY;
    }
  }

  __device__ __forceinline__ void take(const Chunk& chunk, Running& running) const {
    float p[4];
    score(chunk, p);
    const float own = running.softmax.weigh(p);
    const float shrink[2] = {__shfl_sync(kAllLanes, own, 8 * t()),
                             __shfl_sync(kAllLanes, own, 8 * t() + 4)};
    const std::uint32_t weights[2] = {to_pair({p[0], p[1]}, kIsBF16),
                                      to_pair({p[2], p[3]}, kIsBF16)};
#pragma unroll
    for (Int i = 0; i < 4 * kSpans; ++i) {
      float(&sums)[4] = running.sums[i / 4][i % 4];
#pragma unroll
      for (Int j = 0; j < 4; ++j) sums[j] *= shrink[j % 2];
      // A word has two columns of one key, and a register needs one column of two keys.
      const auto column = [&](Int first_key, unsigned selector) {
        const auto word = [&](uint4 x) {
          return i % 4 == 0 ? x.x : i % 4 == 1 ? x.y : i % 4 == 2 ? x.z : x.w;
        };
        const uint4(&values)[4] = chunk.values[i / 4];
        return __byte_perm(word(values[first_key]), word(values[first_key + 1]), selector);
      };
      issue<Instruction>(
          sums, {column(0, 0x5410), column(0, 0x7632), column(2, 0x5410), column(2, 0x7632)},
          weights);
    }
  }

  __device__ __forceinline__ void add_up(const Running& running, Int slice) const {
    auto& results = scratch_.fixed().results;
    results.note(g(), running.softmax);
#pragma unroll
    for (Int span = 0; span < kSpans; ++span) {
      const Int first = slice + span * kSpan;
      if (span > 0 && first >= op_.head.value_size) break;
      const float(&sums)[4][4] = running.sums[span];
#pragma unroll
      for (Int i = 0; i < 4; ++i) {
        const Int query = i % 2;
        const Int word = i / 2 * 2;
        *reinterpret_cast<float4*>(
            &results.sums[warp_id()][2 * t() + query][8 * g() + 2 * word]) = {
            sums[word][query], sums[word][2 + query], sums[word + 1][query],
            sums[word + 1][2 + query]};
      }
      Task::sync();
      results.add_up(tile_.count, op_.head.value_size - first,
                     [&](Int query, Int column, float4 sum, float largest, float total) {
                       store(tile_.first + query, first + column, sum, largest, total);
                     });
      Task::sync();
    }
  }

  __device__ __forceinline__ void store(Int query, Int column, float4 sum, float largest,
                                        float total) const {
    const Int size = op_.head.value_size;
    const Int row = quotient(query, op_.group);
    const Int member = query - row * op_.group;
    const bool is_whole = op_.parts == 1;
    float* to = &element(
        op_.out, is_whole ? Index{0, row, member, 0} : Index{0, row, 0, member * (size + 2)});
    store_four(to + column, 1, size - column, is_whole ? times(sum, __fdividef(1, total)) : sum);
    if (is_whole || column != 0) return;
    to[size] = total;
    to[size + 1] = largest;
  }

  const PagedAttention& op_;
  const QueryTile& tile_;
  AttentionScratch scratch_;
  const uint4* query_;
  std::byte* const* pages_;
  Int lowest_, highest_;  // The keys that this lane's query sees.
};

__device__ __forceinline__ void paged_attention(Task& task, const PagedAttention& op) {
  if (op.may_skip_gate && op.part * kRunOfKeys > in_global(op.places)[op.first_row].position)
    return;
  // Otherwise a producer writes the cache, or says where to start in it.
  const bool starts_early = op.key.view.data != nullptr && !op.computes_first_keys;
  if (!starts_early && !task.await_producers()) return;
  prefetch_constants(op.query, op.first_row, op.head.key_size);
  prefetch_constants(op.key, op.first_row, op.head.key_size);

  const bool is_narrow = max(op.head.key_size, op.head.value_size) <= kSpan;
  bool goes_on = true;
#pragma unroll 1
  for (Int first = 0; goes_on && first < op.rows * op.group;) {
    const QueryTile tile = tile_from(op, first);
    if (op.head.is_bf16) {
      goes_on = is_narrow ? PagedAttender<1, true>(op, tile).run(task)
                          : PagedAttender<2, true>(op, tile).run(task);
    } else {
      goes_on = is_narrow ? PagedAttender<1, false>(op, tile).run(task)
                          : PagedAttender<2, false>(op, tile).run(task);
    }
    first += tile.count;
  }
}

}  // namespace tw::gpu
