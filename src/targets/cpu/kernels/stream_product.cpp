// Widens a NarrowMatrix to floats: in registers for a product of a few rows, or into memory.

#include "targets/cpu/kernels/product_parts.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/cpu/kernels/stream_product.cpp"
#include <hwy/foreach_target.h>

#include "targets/cpu/kernels/narrow_panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {
namespace {

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array drops the target attribute of its vectors.

/// A reader gives the rows of a panel in groups of this many.
constexpr int kGroup = 8;

template <class T>
struct Halves {
  static constexpr std::int64_t kGroupBytes = kGroup * kLanes * sizeof(T);

  HWY_INLINE void start_block(const NarrowMatrix& /*matrix*/, const std::byte*& /*at*/) {}
  HWY_INLINE V value(const std::byte* group, int /*strip*/, int row) const {
    return load(reinterpret_cast<const T*>(group) + row * kLanes);
  }
};

struct Pairs : Halves<BFloat16> {
  static HWY_INLINE V value(const std::byte* group, int /*strip*/, int row) {
    return half_of(load_words(group + row / 2 * kVectorBytes), row % 2);
  }
};

template <int kWidthOfCode>
struct Codes {
  static constexpr std::int64_t kGroupBytes = kGroup * kLanes * kWidthOfCode / 8;
  V scales[kStrips];
  V zeros[kStrips];

  HWY_INLINE void start_block(const NarrowMatrix& matrix, const std::byte*& at) {
    const bool has_zeros = matrix.layout().has_zeros;
#pragma GCC unroll 3
    for (int strip = 0; strip < kStrips; ++strip) {
      const auto* header = reinterpret_cast<const float*>(at + strip * matrix.pitch());
      scales[strip] = load(header);
      zeros[strip] = has_zeros ? load(header + kLanes) : splat(matrix.layout().middle);
    }
    at += (has_zeros ? 2 : 1) * kVectorBytes;
  }
  HWY_INLINE V value(const std::byte* group, int strip, int row) const {
    const int bit = row * kWidthOfCode;
    const Words code = field(load_words(group + bit / 32 * kVectorBytes), bit % 32, kWidthOfCode);
    return hn::Mul(hn::Sub(to_floats(code), zeros[strip]), scales[strip]);
  }
};

/// Calls `use(row, strip, weights)` for the blocks of a panel that start at `at`, in order.
template <class Reader, class Use>
HWY_INLINE void read_blocks(const NarrowMatrix& matrix, const std::byte* at, std::int64_t depth,
                            Use use) {
  const std::int64_t pitch = matrix.pitch();
  const std::int64_t block_depth = matrix.layout().depth;
  Reader reader;
  for (std::int64_t row = 0; row < depth;) {
    reader.start_block(matrix, at);
    for (const std::int64_t end = row + block_depth; row < end; row += kGroup) {
#pragma GCC unroll 8
      for (int i = 0; i < kGroup; ++i) {
#pragma GCC unroll 3
        for (int strip = 0; strip < kStrips; ++strip) {
          const std::int64_t byte = i * Reader::kGroupBytes / kGroup;
          if (byte % kLineBytes == 0) __builtin_prefetch(at + strip * pitch + byte + kFetchAhead);
          use(row + i, strip, reader.value(at + strip * pitch, strip, i));
        }
      }
      at += Reader::kGroupBytes;
    }
  }
}

/// `left` is [depth][kRows]. Each sum takes its terms in order, as in the product of many rows.
template <class Reader, int kRows>
HWY_NOINLINE void stream_rows(const Linear& p, const float* left) {
  if constexpr (kRows > 1) {
    if (p.rows < kRows) return stream_rows<Reader, kRows - 1>(p, left);
  }
  for (std::int64_t column = 0; column < p.columns; column += kWidth) {
    const PanelEdge edge(p, column);
    V sums[kRows * kStrips];
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kStrips; ++i) sums[i] = edge.bias(i % kStrips);
    read_blocks<Reader>(
        *p.narrow, p.narrow->block_at(0, p.first_packed_column + column),
        p.inner, [&](std::int64_t k, int strip, V weights) HWY_ATTR __attribute__((always_inline)) {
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

template <class Work>
void with_reader(Format format, Work work) {
  switch (format) {
    case Format::kF16: return work(static_cast<Halves<Half>*>(nullptr));
    case Format::kBF16: return work(static_cast<Halves<BFloat16>*>(nullptr));
    case Format::kCodes4: return work(static_cast<Codes<4>*>(nullptr));
    default: return work(static_cast<Codes<8>*>(nullptr));
  }
}

/// What the codes stand for, which tests hold the products to. It need not be fast.
void decode_integers(const NarrowMatrix& matrix, const std::byte* block, float* const first) {
  float* to = first;
  const bool is_int4 = matrix.layout().format == Format::kInt4;
  for (int row = 0; row < 2 * kScaleRun; ++row, to += kLanes) {
    const Words word = load_words(block + (1 + row / (is_int4 ? 8 : 4)) * kVectorBytes);
    store(to_floats(field(word, row % 4 * 8 + (is_int4 ? row % 8 / 4 * 4 : 0), is_int4 ? 4 : 8)),
          to);
    for (float& x : std::span(to, kLanes))
      x = is_int4 ? static_cast<float>(kInt4Levels[static_cast<int>(x)]) : x - 128;
    store(hn::Mul(load(to), half_of(load_words(block), row < kScaleRun ? 0 : 1)), to);
  }
  for (float* run : {first, first + kScaleRun * kLanes}) mix_vectors(run, kScaleRun, 1);
}

void decode_bytes(const NarrowMatrix& matrix, std::int64_t column, const std::byte* block,
                  float* to) {
  for (int row = 0; row < kMixedRun; ++row) {
    const Words byte = hn::ShiftRight<24>(
        hn::ShiftLeftSame(load_words(block + row / 4 * kVectorBytes), 24 - row % 4 * 8));
    store(hn::Mul(to_floats(byte), load(&matrix.columns().scales[column])), to + row * kLanes);
  }
  if (matrix.layout().format == Format::kMixedBytes) mix_vectors(to, kMixedRun, 1);
}

}  // namespace

void stream(const Linear& p) {
  thread_local AlignedFloats scratch;
  const std::int64_t padded = p.narrow->blocks() * p.narrow->layout().depth;
  float* const left = scratch.at_least(padded * p.rows);
  p.rows == 1 ? copy(1, p.inner, p.left, {left, p.inner})
              : copy(p.rows, p.inner, p.left, {left, 1, p.rows});
  std::fill(left + p.inner * p.rows, left + padded * p.rows, 0.0F);
  with_reader(p.narrow->layout().format,
              [&]<class Reader>(Reader*) { stream_rows<Reader, kSums / kStrips>(p, left); });
}

void decode(const NarrowMatrix& matrix, std::int64_t row, std::int64_t depth, std::int64_t column,
            float* to, std::int64_t pitch) {
  const Format format = matrix.layout().format;
  if (format == Format::kInt8 || format == Format::kInt4 || matrix.has_bytes()) {
    for (std::int64_t k = 0; k < depth; k += matrix.layout().depth) {
      for (int strip = 0; strip < kStrips; ++strip) {
        const std::byte* block = matrix.block_at(row + k, column) + strip * matrix.pitch();
        float* rows = to + strip * pitch + k * kLanes;
        matrix.has_bytes() ? decode_bytes(matrix, column + strip * kLanes, block, rows)
                           : decode_integers(matrix, block, rows);
      }
    }
    return;
  }
  const auto widen = [&]<class Reader>(Reader*) HWY_ATTR {
    read_blocks<Reader>(matrix, matrix.block_at(row, column), depth,
                        [=](std::int64_t k, int strip, V weights)
                            HWY_ATTR { store(weights, to + strip * pitch + k * kLanes); });
  };
  format == Format::kBF16Pairs ? widen(static_cast<Pairs*>(nullptr)) : with_reader(format, widen);
}

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tw::kernels {

HWY_EXPORT(stream);
HWY_EXPORT(decode);

void stream_product(const Linear& product) { HWY_DYNAMIC_DISPATCH(stream)(product); }

void decode_panel(const NarrowMatrix& matrix, std::int64_t row, std::int64_t depth,
                  std::int64_t column, float* to, std::int64_t pitch) {
  HWY_DYNAMIC_DISPATCH(decode)(matrix, row, depth, column, to, pitch);
}

}  // namespace tw::kernels
#endif
