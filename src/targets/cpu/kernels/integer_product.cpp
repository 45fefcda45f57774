// Products with kInt8 and kInt4 weights, and with a file's codes.
// Each run of 32 is summed exactly in integers, and then
// scaled. So a result depends only on its own row.

#include "support/arithmetic.h"
#include "targets/cpu/kernels/product_parts.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/cpu/kernels/integer_product.cpp"
#include <hwy/foreach_target.h>

#include "targets/cpu/kernels/byte_dots-inl.h"
#include "targets/cpu/kernels/narrow_panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {
namespace {

/// Each result has a register for its run's sum and one for its total.
constexpr int kTileRows = kSums / (2 * kStrips);
constexpr int kStepsInRun = kScaleRun / 4;
/// Every tile of rows takes a slice of a panel while that is in L1, and meanwhile the next slice
/// is fetched. A longer slice would not fit there; a shorter one loads and stores totals more
/// often.
constexpr std::int64_t kBlocksInSlice = 4;
/// More tiles are bound by arithmetic and not by memory, so they take whole panels.
constexpr std::int64_t kMostSlicedTiles = 4;
constexpr std::int64_t kInt8BlockBytes = (1 + 2 * kStepsInRun) * kVectorBytes;

/// How a run of weights is stored.
enum class Stored : std::uint8_t {
  kBytes,
  kLevels,   // As kInt4 has them.
  kNibbles,  // As kCodes4 has them: the low halves of a lane's bytes are its even rows.
};

/// A run of one row of the left operand.
struct Run {
  std::array<std::int32_t, kStepsInRun> bytes;
  float scale;
  std::int32_t start;  // Cancels what was added to the weights to make them unsigned.
  float total;         // Of its bytes.
};

HWY_INLINE void round_run(const float* given, Format format, Run& run) {
  std::array<float, kScaleRun> arranged;
  float* const x = arranged.data();
  if (format == Format::kInt8 || format == Format::kInt4) {
#pragma GCC unroll 8
    for (std::int64_t i = 0; i < kScaleRun; i += kLanes) store(mix_lanes(load(given + i)), x + i);
    mix_vectors(x, kScaleRun / kLanes, 1);
  } else if (format == Format::kCodes4) {
    for (int i = 0; i < kScaleRun; ++i) x[i] = given[i / 8 * 8 + i % 4 * 2 + i % 8 / 4];
  } else {
    std::copy_n(given, kScaleRun, x);
  }
  Words largest = words(0);
  for (std::int64_t i = 0; i < kScaleRun; i += kLanes) largest = larger(largest, load(x + i));
  const V limit = from_bits(hn::MaxOfLanes(kWords, largest));
  run.scale = hn::GetLane(limit) * (1.0F / 127);
  const auto is_usual = hn::And(hn::Gt(limit, splat(1e-35F)), hn::Lt(limit, splat(kInfinity)));
  const V to_steps = hn::Div(splat(127), limit);
  const hn::Rebind<std::int8_t, Floats> bytes;
  Words sum = words(0);
  for (std::int64_t i = 0; i < kScaleRun; i += kLanes) {
    const Words steps =
        hn::NearestInt(hn::IfThenElseZero(is_usual, hn::Mul(load(x + i), to_steps)));
    hn::StoreU(hn::DemoteTo(bytes, steps), bytes, reinterpret_cast<std::int8_t*>(&run.bytes) + i);
    sum = hn::Add(sum, steps);
  }
  const std::int32_t total = hn::GetLane(hn::SumOfLanes(kWords, sum));
  run.start = -total * (format == Format::kInt4     ? kInt4Offset
                        : format == Format::kCodes4 ? 0
                                                    : 128);
  run.total = static_cast<float>(total);
}

/// As [tile][run][row in the tile].
const Run* round_left(const Linear& p, std::int64_t runs) {
  const Format format = p.narrow->layout().format;
  thread_local std::vector<Run> rounded;
  rounded.resize(std::max<std::size_t>(rounded.size(), round_up(p.rows, kTileRows) * runs));
  for (std::int64_t row = 0; row < p.rows; ++row) {
    Run* run = &rounded[round_down(row, kTileRows) * runs + row % kTileRows];
    for (std::int64_t k = 0; k < runs * kScaleRun; k += kScaleRun, run += kTileRows) {
      const Matrix x = p.left.from(row, k);
      if (HWY_LIKELY(k + kScaleRun <= p.inner && x.column_stride == 1)) {
        round_run(x.data, format, *run);
        continue;
      }
      std::array<float, kScaleRun> padded{};
      for (std::int64_t i = 0; i < std::min(kScaleRun, p.inner - k); ++i)
        padded[i] = *x.from(0, i).data;
      round_run(padded.data(), format, *run);
    }
  }
  return rounded.data();
}

struct Blocks {
  const std::byte* first;
  std::int64_t pitch;
};

/// Fetches weights that come later, a little at a time, so that memory is busy at an even pace.
struct Fetcher {
  Blocks next;
  std::int64_t step;  // For each block.

  HWY_INLINE void fetch() {
    for (std::int64_t byte = 0; byte < step; byte += kLineBytes) {
#pragma GCC unroll 3
      for (int strip = 0; strip < kStrips; ++strip)
        __builtin_prefetch(next.first + strip * next.pitch + byte);
    }
    next.first += step;
  }
};

/// A slice of a panel, times some rows.
struct TileJob {
  Blocks weights;
  std::int64_t blocks;
  const Run* left;
  std::int64_t first_row;
  std::int64_t rows;
  const PanelEdge& edge;
  /// Where the totals wait between slices, [row][kWidth]. Null before the first and after the last.
  const float* earlier;
  float* later;

  HWY_INLINE V start(int i) const {
    return earlier == nullptr ? edge.bias(i % kStrips) : load(earlier + i * kLanes);
  }
  HWY_INLINE void finish(int i, V total) const {
    later == nullptr ? edge.put(first_row + i / kStrips, i % kStrips, total)
                     : store(total, later + i * kLanes);
  }
};

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array drops the target attribute of its vectors.

template <class Dot, Stored kStored, int kRows>
HWY_INLINE void sum_run(const std::byte* codes, std::int64_t pitch, const Run* left, Words* sums) {
#pragma GCC unroll 12
  for (int i = 0; i < kRows * kStrips; ++i)
    sums[i] = words(Dot::kCentred ? 0 : left[i / kStrips].start);
#pragma GCC unroll 8
  for (int step = 0; step < kStepsInRun; ++step) {
    Words weights[kStrips];
#pragma GCC unroll 3
    for (int strip = 0; strip < kStrips; ++strip) {
      weights[strip] = load_words(codes + strip * pitch +
                                  step / (kStored == Stored::kBytes ? 1 : 2) * kVectorBytes);
      if (kStored == Stored::kLevels) weights[strip] = int4_levels(weights[strip], step % 2 == 1);
      if (kStored == Stored::kNibbles)
        weights[strip] = halves_of_bytes(weights[strip], step % 2 == 1);
    }
#pragma GCC unroll 12
    for (int i = 0; i < kRows * kStrips; ++i)
      sums[i] = Dot::add(sums[i], weights[i % kStrips], words(left[i / kStrips].bytes[step]));
  }
}

template <class Dot, bool kIsInt4, int kRows = kTileRows>
HWY_NOINLINE void multiply_tile(const TileJob& job, Fetcher& shared) {
  if constexpr (kRows > 1) {
    if (job.rows < kRows) return multiply_tile<Dot, kIsInt4, kRows - 1>(job, shared);
  }
  constexpr std::int64_t kRunBytes = kStepsInRun / (kIsInt4 ? 2 : 1) * kVectorBytes;
  Fetcher fetcher = shared;
  const std::int64_t pitch = job.weights.pitch;
  const std::byte* block = job.weights.first;
  const Run* left = job.left;
  V totals[kRows * kStrips];
#pragma GCC unroll 12
  for (int i = 0; i < kRows * kStrips; ++i) totals[i] = job.start(i);
  for (std::int64_t count = job.blocks; count > 0; --count, block += kVectorBytes + 2 * kRunBytes) {
    fetcher.fetch();
#pragma GCC unroll 2
    for (int run = 0; run < 2; ++run, left += kTileRows) {
      Words sums[kRows * kStrips];
      sum_run<Dot, kIsInt4 ? Stored::kLevels : Stored::kBytes, kRows>(
          block + kVectorBytes + run * kRunBytes, pitch, left, sums);
#pragma GCC unroll 12
      for (int i = 0; i < kRows * kStrips; ++i) {
        const V scales = half_of(load_words(block + i % kStrips * pitch), run);
        totals[i] = hn::MulAdd(to_floats(sums[i]), hn::Mul(scales, splat(left[i / kStrips].scale)),
                               totals[i]);
      }
    }
  }
#pragma GCC unroll 12
  for (int i = 0; i < kRows * kStrips; ++i) job.finish(i, totals[i]);
  shared = fetcher;
}

/// The same for a file's codes, whose scales and zero points are floats.
template <class Dot, bool kIsNibbles, int kRows = kTileRows>
HWY_NOINLINE void multiply_codes(const NarrowMatrix::Layout& layout, const TileJob& job,
                                 Fetcher& fetcher) {
  if constexpr (kRows > 1) {
    if (job.rows < kRows) return multiply_codes<Dot, kIsNibbles, kRows - 1>(layout, job, fetcher);
  }
  const std::int64_t pitch = job.weights.pitch;
  const std::byte* at = job.weights.first;
  const Run* left = job.left;
  V totals[kRows * kStrips];
#pragma GCC unroll 12
  for (int i = 0; i < kRows * kStrips; ++i) totals[i] = job.start(i);
  for (std::int64_t count = job.blocks; count > 0; --count) {
    fetcher.fetch();
    const std::byte* header = std::exchange(at, at + (layout.has_zeros ? 2 : 1) * kVectorBytes);
    for (std::int64_t row = 0; row < layout.depth; row += kScaleRun, left += kTileRows) {
      Words sums[kRows * kStrips];
      sum_run<Dot, kIsNibbles ? Stored::kNibbles : Stored::kBytes, kRows>(at, pitch, left, sums);
      at += kStepsInRun / (kIsNibbles ? 2 : 1) * kVectorBytes;
#pragma GCC unroll 12
      for (int i = 0; i < kRows * kStrips; ++i) {
        const auto* own = reinterpret_cast<const float*>(header + i % kStrips * pitch);
        const V zero = layout.has_zeros ? load(own + kLanes) : splat(layout.middle);
        const V sum = hn::NegMulAdd(hn::Sub(zero, splat(kIsNibbles ? 0 : 128)),
                                    splat(left[i / kStrips].total), to_floats(sums[i]));
        totals[i] = hn::MulAdd(sum, hn::Mul(load(own), splat(left[i / kStrips].scale)), totals[i]);
      }
    }
  }
#pragma GCC unroll 12
  for (int i = 0; i < kRows * kStrips; ++i) job.finish(i, totals[i]);
}

// NOLINTEND(modernize-avoid-c-arrays)

/// A panel of kInt4 with a byte for each level, so that many tiles need not each look them up.
Blocks with_levels(const Blocks& panel, std::int64_t blocks) {
  thread_local AlignedFloats scratch;
  const std::int64_t pitch = blocks * kInt8BlockBytes;
  auto* const first = reinterpret_cast<std::byte*>(scratch.at_least(kStrips * pitch / 4));
  std::byte* to = first;
  for (int strip = 0; strip < kStrips; ++strip) {
    const std::byte* from = panel.first + strip * panel.pitch;
    for (std::int64_t block = 0; block < blocks; ++block) {
#pragma GCC unroll 9
      for (int i = 0; i <= kStepsInRun; ++i, from += kVectorBytes, to += kVectorBytes) {
        const Words word = load_words(from);
        store_words(i == 0 ? word : int4_levels(word, false), to);
        if (i > 0) store_words(int4_levels(word, true), to += kVectorBytes);
      }
    }
  }
  return {first, pitch};
}

template <class Dot, bool kIsInt4>
void multiply_panels(const Linear& p) {
  const NarrowMatrix& matrix = *p.narrow;
  const std::int64_t blocks = matrix.blocks();
  const std::int64_t tiles = ceil_div(p.rows, kTileRows);
  const std::int64_t runs = blocks * matrix.layout().depth / kScaleRun;
  const Run* left = round_left(p, runs);
  const bool has_codes = matrix.layout().may_round;
  const bool looks_up_once = kIsInt4 && !has_codes && tiles > kMostSlicedTiles;
  const std::int64_t runs_in_block = matrix.layout().depth / kScaleRun;
  const std::int64_t slice_blocks =
      tiles == 1 || tiles > kMostSlicedTiles ? blocks : kBlocksInSlice;
  const std::int64_t ahead = kFetchAhead + (tiles == 1 ? 0 : slice_blocks * matrix.block_bytes());
  const std::int64_t fetched_in_block = ceil_div(matrix.block_bytes(), tiles);
  thread_local AlignedFloats scratch;
  float* const totals = scratch.at_least(p.rows * kWidth);

  for (std::int64_t column = 0; column < p.columns; column += kWidth) {
    const PanelEdge edge(p, column);
    const std::byte* const panel = matrix.block_at(0, p.first_packed_column + column);
    for (std::int64_t first = 0; first < blocks; first += slice_blocks) {
      const std::int64_t count = std::min(slice_blocks, blocks - first);
      Blocks slice{panel + first * matrix.block_bytes(), matrix.pitch()};
      Fetcher fetcher{{slice.first + ahead, slice.pitch}, fetched_in_block};
      if (looks_up_once) slice = with_levels(slice, count);
      for (std::int64_t row = 0; row < p.rows; row += kTileRows) {
        float* const own = totals + row * kWidth;
        const TileJob job{slice,
                          count,
                          left + row * runs + first * runs_in_block * kTileRows,
                          row,
                          p.rows - row,
                          edge,
                          first > 0 ? own : nullptr,
                          first + count < blocks ? own : nullptr};
        if (has_codes)
          multiply_codes<Dot, kIsInt4>(matrix.layout(), job, fetcher);
        else if (kIsInt4 && !looks_up_once)
          multiply_tile<Dot, true>(job, fetcher);
        else
          multiply_tile<Dot, false>(job, fetcher);
      }
    }
  }
}

}  // namespace

void multiply_integers(const Linear& p) {
  const Format format = p.narrow->layout().format;
  const bool is_int4 = format == Format::kInt4 || format == Format::kCodes4;
  if (uses_vnni())
    return is_int4 ? multiply_panels<VnniDot, true>(p) : multiply_panels<VnniDot, false>(p);
  is_int4 ? multiply_panels<SmallDot, true>(p) : multiply_panels<LargeDot, false>(p);
}

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tw::kernels {

HWY_EXPORT(multiply_integers);

void integer_product(const Linear& product) { HWY_DYNAMIC_DISPATCH(multiply_integers)(product); }

}  // namespace tw::kernels
#endif
