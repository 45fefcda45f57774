// Between floats and a NarrowMatrix or a CodedMatrix. A product of a few rows widens the weights in
// registers, and one of more rows into memory.

#include "support/arithmetic.h"
#include "targets/cpu/kernels/product_parts.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/cpu/kernels/stream_product.cpp"
#include <hwy/foreach_target.h>

#include "targets/cpu/kernels/coded_slices-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {
namespace {

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array drops the target attribute of its vectors.

// A reader's `read(row, depth, column, use)` calls `use(k, strip, weights)` for `depth` rows of a
// panel in order, and for the padding after them.

struct Pair {};

template <class T>
struct HalfReader {
  static constexpr int kBlockRows = 8;
  static constexpr std::int64_t kRowBytes = 2 * kLanes;
  const NarrowMatrix& matrix;

  static HWY_INLINE V value(const std::byte* block, int row) {
    if constexpr (std::is_same_v<T, Pair>) {
      return half_of(load_words(block + row / 2 * kVectorBytes), row % 2);
    } else {
      return load(reinterpret_cast<const T*>(block) + row * kLanes);
    }
  }

  template <class Use>
  HWY_INLINE void read(std::int64_t row, std::int64_t depth, std::int64_t column, Use use) const {
    const std::int64_t pitch = matrix.pitch();
    const std::byte* at = matrix.block_at(row, column);
    for (std::int64_t k = 0; k < depth; k += kBlockRows, at += kBlockRows * kRowBytes) {
#pragma GCC unroll 8
      for (int i = 0; i < kBlockRows; ++i) {
#pragma GCC unroll 3
        for (int strip = 0; strip < kStrips; ++strip) {
          if (i * kRowBytes % kLineBytes == 0)
            __builtin_prefetch(at + strip * pitch + i * kRowBytes + kFetchAhead);
          use(k + i, strip, value(at + strip * pitch, i));
        }
      }
    }
  }
};

struct CodeReader {
  const CodedMatrix& matrix;

  template <class Use>
  HWY_INLINE void read(std::int64_t row, std::int64_t depth, std::int64_t column, Use use) const {
    const formats::Coding& coding = matrix.format().coding;
    SliceScales scales;
    SliceOfBytes levels;
    for (std::int64_t k = 0; k < depth;) {
      // Of the slice's codes, only those that are asked for.
      CodedMatrix::Slice slice = matrix.slice(row + k, column);
      scales.fill(matrix, slice);
      const std::int64_t skipped = (row + k) % kSliceRows;
      Fetcher fetcher{{slice.fields + matrix.slice_bytes(), matrix.pitch()},
                      ceil_div(matrix.slice_bytes(), kSliceRows / kLeastGroup)};
      slice.codes += skipped / kUnitRows * coding.bits * kVectorBytes;
      slice.rows = std::min(slice.rows - skipped, round_up(depth - k, kUnitRows));
      const std::byte* at = levels.fill(matrix, slice, coding.offset).first;
      const float* next = scales.scales() + skipped / coding.group * kWidth;
      for (const std::int64_t end = k + slice.rows; k < end; next += kWidth) {
        V factors[kStrips];
        V mins[kStrips];
#pragma GCC unroll 3
        for (int strip = 0; strip < kStrips; ++strip) {
          factors[strip] = load(next + strip * kLanes);
          mins[strip] =
              coding.has_min ? load(next + SliceScales::kToMin + strip * kLanes) : splat(0);
        }
        for (const std::int64_t stop = k + coding.group; k < stop; k += 4, at += kVectorBytes) {
          if (k % kLeastGroup == 0) fetcher.fetch();
#pragma GCC unroll 12
          for (int i = 0; i < 4 * kStrips; ++i) {
            const int strip = i % kStrips;
            const Words level =
                signed_byte(load_words(at + strip * SliceOfBytes::kPitch), i / kStrips);
            use(k + i / kStrips, strip, hn::MulSub(to_floats(level), factors[strip], mins[strip]));
          }
        }
      }
    }
  }
};

/// `left` is [depth][kRows]. Each sum takes its terms in order, as in the product of many rows.
template <int kRows, class Reader>
HWY_NOINLINE void stream_rows(const Linear& p, const Reader& reader, const float* left) {
  if constexpr (kRows > 1) {
    if (p.rows < kRows) return stream_rows<kRows - 1>(p, reader, left);
  }
  for (std::int64_t column = 0; column < p.columns; column += kWidth) {
    const PanelEdge edge(p, column);
    V sums[kRows * kStrips];
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kStrips; ++i) sums[i] = edge.bias(i % kStrips);
    reader.read(
        0, p.inner, p.first_packed_column + column,
        [&](std::int64_t k, int strip, V weights) HWY_ATTR __attribute__((always_inline)) {
#pragma GCC unroll 8
          for (int row = 0; row < kRows; ++row) {
            V& sum = sums[row * kStrips + strip];
            sum = hn::MulAdd(splat(left[k * kRows + row]), weights, sum);
          }
        });
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kStrips; ++i) edge.put(i / kStrips, i % kStrips, sums[i]);
  }
}

// NOLINTEND(modernize-avoid-c-arrays)

template <class Reader>
void widen(const Reader& reader, std::int64_t row, std::int64_t depth, std::int64_t column,
           float* to, std::int64_t pitch) {
  reader.read(row, depth, column, [=](std::int64_t k, int strip, V weights) HWY_ATTR {
    store(weights, to + strip * pitch + k * kLanes);
  });
}

/// The bits of the nearest bfloat16, with ties to even.
HWY_INLINE Words nearest_bfloat16(V x) {
  const Words bits = bits_of(x);
  const Words rounded = hn::Add(bits, hn::Add(field(bits, 16, 1), words(0x7FFF)));
  return field(
      bits_of(hn::IfThenElse(hn::IsNaN(x), from_bits(words(0x7FC00000)), from_bits(rounded))), 16,
      16);
}

}  // namespace

void stream(const Linear& p) {
  constexpr int kRows = kSums / kStrips;
  thread_local AlignedFloats scratch;
  const std::int64_t padded = round_up(p.inner, kUnitRows);
  float* const left = scratch.at_least(padded * p.rows);
  p.rows == 1 ? copy(1, p.inner, p.left, {left, p.inner})
              : copy(p.rows, p.inner, p.left, {left, 1, p.rows});
  std::fill(left + p.inner * p.rows, left + padded * p.rows, 0.0F);
  if (p.coded != nullptr) return stream_rows<kRows>(p, CodeReader{*p.coded}, left);
  p.narrow->layout().packing == Packing::kF16
      ? stream_rows<kRows>(p, HalfReader<Half>{*p.narrow}, left)
      : stream_rows<kRows>(p, HalfReader<BFloat16>{*p.narrow}, left);
}

void widen_halves(const NarrowMatrix& matrix, std::int64_t row, std::int64_t depth,
                  std::int64_t column, float* to, std::int64_t pitch) {
  const Packing packing = matrix.layout().packing;
  if (packing == Packing::kF16) widen(HalfReader<Half>{matrix}, row, depth, column, to, pitch);
  if (packing == Packing::kBF16) widen(HalfReader<BFloat16>{matrix}, row, depth, column, to, pitch);
  if (packing == Packing::kBF16Pairs)
    widen(HalfReader<Pair>{matrix}, row, depth, column, to, pitch);
}

void widen_codes(const CodedMatrix& matrix, std::int64_t row, std::int64_t depth,
                 std::int64_t column, float* to, std::int64_t pitch) {
  widen(CodeReader{matrix}, row, depth, column, to, pitch);
}

void narrow(Packing packing, std::int64_t depth, const float* from, std::byte* to) {
  const hn::Rebind<std::uint16_t, Floats> halves;
  for (std::int64_t i = 0; i < depth * kLanes; i += kLanes) {
    if (packing == Packing::kF16) {
      store(load(from + i), reinterpret_cast<Half*>(to) + i);
    } else if (packing == Packing::kBF16Pairs) {
      const Words high = hn::ShiftLeft<16>(nearest_bfloat16(load(from + i + kLanes)));
      store_words(hn::Or(nearest_bfloat16(load(from + i)), high), to + 2 * i);
      i += kLanes;
    } else {
      hn::StoreU(hn::DemoteTo(halves, nearest_bfloat16(load(from + i))), halves,
                 reinterpret_cast<std::uint16_t*>(to) + i);
    }
  }
}

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tw::kernels {

HWY_EXPORT(stream);
HWY_EXPORT(widen_halves);
HWY_EXPORT(widen_codes);
HWY_EXPORT(narrow);

void stream_product(const Linear& product) { HWY_DYNAMIC_DISPATCH(stream)(product); }

void widen_panel(const NarrowMatrix& matrix, std::int64_t row, std::int64_t depth,
                 std::int64_t column, float* to, std::int64_t pitch) {
  HWY_DYNAMIC_DISPATCH(widen_halves)(matrix, row, depth, column, to, pitch);
}

void widen_panel(const CodedMatrix& matrix, std::int64_t row, std::int64_t depth,
                 std::int64_t column, float* to, std::int64_t pitch) {
  HWY_DYNAMIC_DISPATCH(widen_codes)(matrix, row, depth, column, to, pitch);
}

void narrow_strip(Packing packing, std::int64_t depth, const float* from, std::byte* to) {
  HWY_DYNAMIC_DISPATCH(narrow)(packing, depth, from, to);
}

}  // namespace tw::kernels
#endif
