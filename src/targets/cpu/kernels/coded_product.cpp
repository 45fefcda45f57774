// Products with a CodedMatrix, in integers. The left operand is rounded to bytes, with a scale for
// each of the weights' groups. A group is summed exactly and then scaled, so a result depends only
// on its own row.

#include "support/arithmetic.h"
#include "targets/cpu/kernels/product_parts.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/cpu/kernels/coded_product.cpp"
#include <hwy/foreach_target.h>

#include "formats/mixing-inl.h"
#include "targets/cpu/kernels/coded_slices-inl.h"
#include "targets/cpu/kernels/dots-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {
namespace {

/// Each result has a register for its group's sum and one for its total.
constexpr int kTileRows = kSums / (2 * kStrips);
/// So many tiles each take the codes apart in registers. For more, that is done once, into memory.
/// Portable code always does that, since it is slow to compile and seldom runs.
constexpr std::int64_t kMostTilesOnCodes = TW_HAS_AVX2 || TW_HAS_NEON ? 4 : 0;

/// For one tile. It is further than for floats, since fetching pauses while scales are decoded.
constexpr std::int64_t kStreamAhead = 3 * kFetchAhead;

/// There are kernels for a last tile of one row and of two. Any other is padded.
std::int64_t padded_rows(std::int64_t rows) {
  return rows % kTileRows <= 2 ? rows : round_up(rows, kTileRows);
}

/// A group of one row of the left operand.
template <int kGroup>
struct LeftGroup {
  std::array<std::int32_t, kGroup / 4> bytes;
  float scale;
  std::int32_t start;  // Cancels the offset of the weights' levels.
  float total;         // Of the values that its bytes stand for.
};

template <int kGroup>
HWY_INLINE void round_group(const float* x, int offset, LeftGroup<kGroup>& group) {
  Words largest = words(0);
#pragma GCC unroll 4
  for (int i = 0; i < kGroup; i += kLanes) largest = larger(largest, load(x + i));
  const V limit = from_bits(hn::MaxOfLanes(kWords, largest));
  group.scale = hn::GetLane(limit) * (1.0F / 127);
  const auto is_usual = hn::And(hn::Gt(limit, splat(1e-35F)), hn::Lt(limit, splat(kInfinity)));
  const V to_steps = hn::Div(splat(127), limit);
  const hn::Rebind<std::int8_t, Floats> bytes;
  Words sum = words(0);
#pragma GCC unroll 4
  for (int i = 0; i < kGroup; i += kLanes) {
    const Words steps =
        hn::NearestInt(hn::IfThenElseZero(is_usual, hn::Mul(load(x + i), to_steps)));
    hn::StoreU(hn::DemoteTo(bytes, steps), bytes, reinterpret_cast<std::int8_t*>(&group.bytes) + i);
    sum = hn::Add(sum, steps);
  }
  const std::int32_t total = hn::GetLane(hn::SumOfLanes(kWords, sum));
  group.start = -total * offset;
  group.total = static_cast<float>(total) * group.scale;
}

/// A dense row with the matrix's padding, balanced and mixed if the weights are.
const float* prepared_row(const Linear& p, std::int64_t row) {
  const CodedMatrix& matrix = *p.coded;
  const std::int64_t padded = matrix.padded_rows();
  thread_local AlignedFloats scratch;
  float* const own = scratch.at_least(padded);
  const float* x = p.left.from(row, 0).data;
  if (p.inner < padded || p.left.column_stride != 1) {
    copy(1, p.inner, p.left.from(row, 0), {own, padded});
    std::fill(own + p.inner, own + padded, 0.0F);
    x = own;
  }
  if (!matrix.format().coding.is_mixed) return x;
  const float* const balance = matrix.balance().empty() ? nullptr : matrix.balance().data();
  for (std::int64_t k = 0; k < padded; k += kMixedRun) {
    mix_run(
        [=](int i) HWY_ATTR {
          const V given = load(x + k + i);
          return balance == nullptr ? given : hn::Mul(given, load(balance + k + i));
        },
        own + k);
  }
  return own;
}

/// As [tile][group][row in the tile]. Rows past the last are zeros.
template <int kGroup>
HWY_NOINLINE const LeftGroup<kGroup>* round_left(const Linear& p, int offset) {
  const std::int64_t groups = p.coded->padded_rows() / kGroup;
  const std::int64_t rows = padded_rows(p.rows);
  thread_local std::vector<LeftGroup<kGroup>> rounded;
  rounded.resize(std::max<std::size_t>(rounded.size(), round_up(rows, kTileRows) * groups));
  for (std::int64_t row = 0; row < rows; ++row) {
    LeftGroup<kGroup>* to = &rounded[round_down(row, kTileRows) * groups + row % kTileRows];
    const float* x = row < p.rows ? prepared_row(p, row) : nullptr;
    for (std::int64_t i = 0; i < groups; ++i, to += kTileRows)
      x != nullptr ? round_group(x + i * kGroup, offset, *to) : void(*to = {});
  }
  return rounded.data();
}

/// A slice of a panel, times some rows.
template <int kGroup>
struct SliceJob {
  const formats::Coding& coding;
  Codes codes;
  const float* scales;
  std::int64_t depth;
  Fetcher fetcher;
  const LeftGroup<kGroup>* left;
  std::int64_t groups;  // In a whole row.
  Matrix earlier;       // The totals of the slices before, or the bias.
  MutableMatrix later;
};

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array drops the target attribute of its vectors.

/// Adds to the totals of `tiles` times kRows rows, and moves the job on.
template <class Dot, int kBits, bool kHasTable, int kGroup, bool kHasMin, int kRows>
HWY_NOINLINE void multiply_tiles(SliceJob<kGroup>& job, std::int64_t tiles) {
  constexpr int kResults = kRows * kStrips;
  constexpr int kDepth = std::max<int>(kGroup, kUnitRows);  // Of one turn of the loop.
  const LevelReader<kBits, kHasTable> read(job.coding);
  const std::int64_t pitch = job.codes.pitch;
  Fetcher fetcher = job.fetcher;
  for (; tiles > 0; --tiles, job.left += kTileRows * job.groups) {
    const std::byte* units = job.codes.first;
    const float* scales = job.scales;
    const LeftGroup<kGroup>* left = job.left;
    V totals[kResults];
#pragma GCC unroll 12
    for (int i = 0; i < kResults; ++i)
      totals[i] = load(job.earlier.from(i / kStrips, i % kStrips * kLanes).data);
    for (std::int64_t rest = job.depth; rest > 0; rest -= kDepth) {
      fetcher.fetch();
#pragma GCC unroll 2
      for (int first = 0; first < kDepth / 4; first += kGroup / 4) {
        Words sums[kResults];
#pragma GCC unroll 12
        for (int i = 0; i < kResults; ++i) sums[i] = words(left[i / kStrips].start);
#pragma GCC unroll 16
        for (int step = first; step < first + kGroup / 4; ++step) {
          const std::byte* unit = units + step / kStepsInUnit * read.kUnitBytes;
          Words levels[kStrips];
#pragma GCC unroll 3
          for (int strip = 0; strip < kStrips; ++strip)
            levels[strip] = read(unit + strip * pitch, step % kStepsInUnit);
#pragma GCC unroll 12
          for (int i = 0; i < kResults; ++i) {
            sums[i] = Dot::add(sums[i], levels[i % kStrips],
                               words(left[i / kStrips].bytes[step - first]));
          }
        }
#pragma GCC unroll 12
        for (int i = 0; i < kResults; ++i) {
          const float* own = scales + i % kStrips * kLanes;
          const V scale = hn::Mul(load(own), splat(left[i / kStrips].scale));
          totals[i] = hn::MulAdd(to_floats(sums[i]), scale, totals[i]);
          if (!kHasMin) continue;
          totals[i] = hn::NegMulAdd(load(own + SliceScales::kToMin), splat(left[i / kStrips].total),
                                    totals[i]);
        }
        left += kTileRows;
        scales += kWidth;
      }
      units += kDepth / kUnitRows * read.kUnitBytes;
    }
#pragma GCC unroll 12
    for (int i = 0; i < kResults; ++i)
      store(totals[i], job.later.from(i / kStrips, i % kStrips * kLanes).data);
    job.earlier = job.earlier.from(kRows, 0);
    job.later = job.later.from(kRows, 0);
  }
  job.fetcher = fetcher;
}

// NOLINTEND(modernize-avoid-c-arrays)

template <class Dot, int kBits, bool kHasTable, int kGroup, bool kHasMin>
HWY_INLINE void multiply_slice(SliceJob<kGroup>& job, std::int64_t rows) {
  const std::int64_t whole = padded_rows(rows) / kTileRows;
  const std::int64_t rest = padded_rows(rows) % kTileRows;
  if (whole > 0) multiply_tiles<Dot, kBits, kHasTable, kGroup, kHasMin, kTileRows>(job, whole);
  if (rest == 1) multiply_tiles<Dot, kBits, kHasTable, kGroup, kHasMin, 1>(job, 1);
  if (rest == 2) multiply_tiles<Dot, kBits, kHasTable, kGroup, kHasMin, 2>(job, 1);
}

/// Every tile of rows takes a slice of a panel while that is in L1, and meanwhile the next slice is
/// fetched.
template <class Dot, CodeShape kShape>
void multiply_panels(const Linear& p) {
  constexpr int kGroup = kShape.group;
  const CodedMatrix& matrix = *p.coded;
  const formats::Coding& coding = matrix.format().coding;
  const LeftGroup<kGroup>* left = round_left<kGroup>(p, coding.offset - Dot::kTakenOff);
  const std::int64_t groups = matrix.padded_rows() / kGroup;
  const std::int64_t tiles = ceil_div(p.rows, kTileRows);
  const std::int64_t turns = tiles * kSliceRows / std::max<int>(kGroup, kUnitRows);
  const std::int64_t fetched = ceil_div(matrix.slice_bytes(), turns);
  const std::int64_t ahead = tiles == 1 ? kStreamAhead : kFetchAhead + matrix.slice_bytes();
  thread_local AlignedFloats scratch;
  float* const totals = scratch.at_least(tiles * kTileRows * kWidth);
  SliceScales scales;
  SliceOfBytes bytes;

  for (std::int64_t column = 0; column < p.columns; column += kWidth) {
    const std::int64_t width = std::min(kWidth, p.columns - column);
    std::array<float, kWidth> bias{};
    if (p.bias != nullptr) std::copy_n(p.bias + column, width, bias.data());
    const bool fills_its_tiles = width == kWidth && padded_rows(p.rows) == p.rows;
    for (std::int64_t first = 0; first < matrix.padded_rows(); first += kSliceRows) {
      const CodedMatrix::Slice slice = matrix.slice(first, p.first_packed_column + column);
      const bool is_last = first + slice.rows == matrix.padded_rows();
      scales.fill(matrix, slice);
      SliceJob<kGroup> job{
          coding,
          {slice.codes, matrix.pitch()},
          scales.scales(),
          slice.rows,
          {{slice.fields + ahead, matrix.pitch()}, fetched},
          left + first / kGroup * kTileRows,
          groups,
          first == 0 ? Matrix{bias.data(), 0} : Matrix{totals, kWidth},
          is_last && fills_its_tiles ? p.out.from(0, column) : MutableMatrix{totals, kWidth}};
      if constexpr (kMostTilesOnCodes > 0) {
        if (tiles <= kMostTilesOnCodes) {
          multiply_slice<Dot, kShape.bits, kShape.has_table, kGroup, kShape.has_min>(job, p.rows);
          continue;
        }
      }
      if (kShape.bits < 8) job.codes = bytes.fill(matrix, slice, 0);
      multiply_slice<Dot, 8, false, kGroup, kShape.has_min>(job, p.rows);
    }
    if (!fills_its_tiles) copy(p.rows, width, {totals, kWidth}, p.out.from(0, column));
  }
}

}  // namespace

void multiply_coded(const Linear& p) {
  const CodeShape own = shape_of(p.coded->format().coding);
  with_code_shape([&](const CodeShape& row) { return row == own; },
                  [&]<CodeShape kShape>() {
                    using enum ByteRanges;
                    with_byte_dot<kShape.is_small ? kSmallUnsigned : kSymmetric>(
                        [&]<class Dot>(Dot) { multiply_panels<Dot, kShape>(p); });
                  });
}

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tw::kernels {

HWY_EXPORT(multiply_coded);

void coded_product(const Linear& product) { HWY_DYNAMIC_DISPATCH(multiply_coded)(product); }

}  // namespace tw::kernels
#endif
