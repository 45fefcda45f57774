// Products with kInt8 and kInt4 weights. Each run of 32 is summed exactly in integers, and then
// scaled. So a result depends only on its own row.

#include <atomic>
#include <bit>

#include "support/arithmetic.h"
#include "targets/cpu/kernels/narrow_products.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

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
constexpr std::int64_t kInt8BlockBytes = (1 + 2 * kStepsInRun) * kVectorBytes;

/// A run of one row of the left operand.
struct Run {
  std::array<std::int32_t, kStepsInRun> bytes;
  float scale;
  std::int32_t start;  // Cancels what was added to the weights to make them unsigned.
};

/// The steps of `mix_vectors`, between the lanes of one vector.
HWY_INLINE V mix_lanes(V x) {
  const Words lanes = hn::Iota(kWords, 0);
#pragma GCC unroll 4
  for (int apart = 1; apart < kLanes; apart *= 2) {
    const V other = hn::TableLookupLanes(x, hn::IndicesFromVec(kD, hn::Xor(lanes, words(apart))));
    const auto is_first = hn::RebindMask(kD, hn::Eq(hn::And(lanes, words(apart)), words(0)));
    x = hn::MulAdd(x, hn::IfThenElse(is_first, splat(1), splat(-1)), other);
  }
  return x;
}

HWY_INLINE void round_run(const float* given, int offset, Run& run) {
  std::array<float, kScaleRun> mixed;
  float* const x = mixed.data();
#pragma GCC unroll 8
  for (std::int64_t i = 0; i < kScaleRun; i += kLanes) store(mix_lanes(load(given + i)), x + i);
  mix_vectors(x, kScaleRun / kLanes, 1);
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
  run.start = -offset * hn::GetLane(hn::SumOfLanes(kWords, sum));
}

/// As [tile][run][row in the tile].
const Run* round_left(const Linear& p, std::int64_t runs, int offset) {
  thread_local std::vector<Run> rounded;
  rounded.resize(std::max<std::size_t>(rounded.size(), round_up(p.rows, kTileRows) * runs));
  for (std::int64_t row = 0; row < p.rows; ++row) {
    Run* run = &rounded[round_down(row, kTileRows) * runs + row % kTileRows];
    for (std::int64_t k = 0; k < runs * kScaleRun; k += kScaleRun, run += kTileRows) {
      const Matrix x = p.left.from(row, k);
      if (HWY_LIKELY(k + kScaleRun <= p.inner && x.column_stride == 1)) {
        round_run(x.data, offset, *run);
        continue;
      }
      std::array<float, kScaleRun> padded{};
      for (std::int64_t i = 0; i < std::min(kScaleRun, p.inner - k); ++i)
        padded[i] = *x.from(0, i).data;
      round_run(padded.data(), offset, *run);
    }
  }
  return rounded.data();
}

struct Blocks {
  const std::byte* first;
  std::int64_t pitch;
};

/// Fetches weights that come later, a few lines at each block.
struct Fetcher {
  Blocks next;
  std::int64_t step;

  HWY_INLINE void fetch() {
    for (std::int64_t byte = 0; byte < step; byte += kLineBytes) {
#pragma GCC unroll 3
      for (int strip = 0; strip < kStrips; ++strip)
        __builtin_prefetch(next.first + strip * next.pitch + byte);
    }
    next.first += step;
  }
};

struct TileJob {
  Blocks weights;
  std::int64_t blocks;
  const Run* left;
  std::int64_t first_row;
  std::int64_t rows;
};

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array drops the target attribute of its vectors.

template <class Dot, bool kIsInt4, int kRows>
HWY_INLINE void sum_run(const std::byte* codes, std::int64_t pitch, const Run* left, Words* sums) {
#pragma GCC unroll 12
  for (int i = 0; i < kRows * kStrips; ++i)
    sums[i] = words(Dot::kCentred ? 0 : left[i / kStrips].start);
#pragma GCC unroll 8
  for (int step = 0; step < kStepsInRun; ++step) {
    Words weights[kStrips];
#pragma GCC unroll 3
    for (int strip = 0; strip < kStrips; ++strip) {
      weights[strip] = load_words(codes + strip * pitch + step / (kIsInt4 ? 2 : 1) * kVectorBytes);
      if (kIsInt4) weights[strip] = int4_levels(weights[strip], step % 2 == 1);
    }
#pragma GCC unroll 12
    for (int i = 0; i < kRows * kStrips; ++i)
      sums[i] = Dot::add(sums[i], weights[i % kStrips], words(left[i / kStrips].bytes[step]));
  }
}

template <class Dot, bool kIsInt4, int kRows = kTileRows>
HWY_NOINLINE void multiply_tile(const TileJob& job, const PanelEdge& edge, Fetcher& shared) {
  if constexpr (kRows > 1) {
    if (job.rows < kRows) return multiply_tile<Dot, kIsInt4, kRows - 1>(job, edge, shared);
  }
  constexpr std::int64_t kRunBytes = kStepsInRun / (kIsInt4 ? 2 : 1) * kVectorBytes;
  Fetcher fetcher = shared;
  const std::int64_t pitch = job.weights.pitch;
  const std::byte* block = job.weights.first;
  const Run* left = job.left;
  V totals[kRows * kStrips];
#pragma GCC unroll 12
  for (int i = 0; i < kRows * kStrips; ++i) totals[i] = edge.bias(i % kStrips);
  for (std::int64_t count = job.blocks; count > 0; --count, block += kVectorBytes + 2 * kRunBytes) {
    fetcher.fetch();
#pragma GCC unroll 2
    for (int run = 0; run < 2; ++run, left += kTileRows) {
      Words sums[kRows * kStrips];
      sum_run<Dot, kIsInt4, kRows>(block + kVectorBytes + run * kRunBytes, pitch, left, sums);
#pragma GCC unroll 12
      for (int i = 0; i < kRows * kStrips; ++i) {
        const V scales = half_of(load_words(block + i % kStrips * pitch), run);
        totals[i] = hn::MulAdd(to_floats(sums[i]), hn::Mul(scales, splat(left[i / kStrips].scale)),
                               totals[i]);
      }
    }
  }
#pragma GCC unroll 12
  for (int i = 0; i < kRows * kStrips; ++i)
    edge.put(job.first_row + i / kStrips, i % kStrips, totals[i]);
  shared = fetcher;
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
    for (std::int64_t i = 0; i < blocks * (1 + kStepsInRun); ++i, from += kVectorBytes) {
      const Words word = load_words(from);
      const bool is_header = i % (1 + kStepsInRun) == 0;
      store_words(is_header ? word : int4_levels(word, false), to);
      if (!is_header) store_words(int4_levels(word, true), to += kVectorBytes);
      to += kVectorBytes;
    }
  }
  return {first, pitch};
}

template <class Dot, bool kIsInt4>
void multiply_panels(const Linear& p) {
  const NarrowMatrix& matrix = *p.narrow;
  const std::int64_t blocks = matrix.blocks();
  const std::int64_t tiles = ceil_div(p.rows, kTileRows);
  const Run* left = round_left(p, 2 * blocks, kIsInt4 ? kInt4Offset : 128);
  const bool looks_up_once = kIsInt4 && tiles > 2;
  for (std::int64_t column = 0; column < p.columns; column += kWidth) {
    const PanelEdge edge(p, column);
    Blocks panel{matrix.block_at(0, p.first_packed_column + column), matrix.pitch()};
    // Several tiles share out the fetching of the next panel.
    Fetcher fetcher{
        {panel.first + (tiles == 1 ? kFetchAhead : blocks * matrix.block_bytes()), panel.pitch},
        ceil_div(matrix.block_bytes(), tiles)};
    if (looks_up_once) panel = with_levels(panel, blocks);
    for (std::int64_t row = 0; row < p.rows; row += kTileRows) {
      const TileJob job{panel, blocks, left + row * 2 * blocks, row, p.rows - row};
      looks_up_once ? multiply_tile<Dot, false>(job, edge, fetcher)
                    : multiply_tile<Dot, kIsInt4>(job, edge, fetcher);
    }
  }
}

bool has_vnni() {
#if HWY_TARGET == HWY_AVX3
  return __builtin_cpu_supports("avx512vnni") != 0;
#elif HWY_TARGET == HWY_AVX2
  std::array<unsigned, 4> found{};
  const auto& [eax, ebx, ecx, edx] = std::tie(found[0], found[1], found[2], found[3]);
  return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) != 0 && (eax & bit_AVXVNNI) != 0;
#else
  return false;
#endif
}

}  // namespace

void multiply_integers(const Linear& p, bool may_use_vnni) {
  static const bool can_use_vnni = has_vnni();
  const bool is_int4 = p.narrow->layout().format == Format::kInt4;
  if (may_use_vnni && can_use_vnni)
    return is_int4 ? multiply_panels<VnniDot, true>(p) : multiply_panels<VnniDot, false>(p);
  is_int4 ? multiply_panels<SmallDot, true>(p) : multiply_panels<LargeDot, false>(p);
}

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tw::kernels {
namespace {

std::atomic<bool> vnni_is_allowed = true;

}  // namespace

HWY_EXPORT(multiply_integers);

void allow_vnni(bool allowed) { vnni_is_allowed = allowed; }

void integer_product(const Linear& product) {
  HWY_DYNAMIC_DISPATCH(multiply_integers)(product, vnni_is_allowed);
}

}  // namespace tw::kernels
#endif
