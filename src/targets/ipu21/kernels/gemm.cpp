#include "targets/ipu21/kernels/panels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/ipu21/kernels/gemm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {
namespace {

constexpr std::int64_t kGroup = 16;  // Output columns of one weight panel.
template <class T>
constexpr std::int64_t kStrip = 32 / sizeof(T);

// Twelve accumulators, two weight vectors and a broadcast fill AVX2's sixteen registers.
constexpr int kVectors = kLanes == kGroup ? 1 : 2;
constexpr int kBlockRows = 12 / kVectors;

/// sums[kRows][16] += left[kRows][strip] x weights[strip][16]
template <std::int64_t kWidth, int kRows, class T>
HWY_INLINE void accumulate(const float* HWY_RESTRICT left, const float* HWY_RESTRICT weights,
                           T* HWY_RESTRICT sums, Saturation* saturation) {
  for (std::int64_t column = 0; column < kGroup; column += kVectors * kLanes) {
    // NOLINTNEXTLINE(modernize-avoid-c-arrays): std::array drops the target attribute.
    V total[kRows * kVectors];
    const auto at = [&](int i) {
      return sums + i / kVectors * kGroup + column + i % kVectors * kLanes;
    };
#pragma GCC unroll 12
    for (int i = 0; i < kRows * kVectors; ++i) total[i] = load(at(i));
#pragma GCC unroll 2
    for (std::int64_t k = 0; k < kWidth; ++k) {
#pragma GCC unroll 12
      for (int i = 0; i < kRows * kVectors; ++i) {
        total[i] =
            hn::MulAdd(splat(left[i / kVectors * kWidth + k]),
                       load(weights + k * kGroup + column + i % kVectors * kLanes), total[i]);
      }
    }
    // The running sums of F16 products are kept as halves, which is where they get rounded.
    if constexpr (std::is_same_v<T, Half>) {
      HalfRange range;
#pragma GCC unroll 12
      for (const V sum : total) range.add(sum);
      if (HWY_UNLIKELY(!range.holds_all())) {
#pragma GCC unroll 12
        for (V& sum : total) sum = saturated(sum, saturation);
      }
    }
#pragma GCC unroll 12
    for (int i = 0; i < kRows * kVectors; ++i) store(total[i], at(i));
  }
}

/// Streams all rows through one weight panel, in the tallest blocks that fit.
template <std::int64_t kWidth, int kRows = kBlockRows, class T>
HWY_INLINE void stream_rows(const float* left, const float* weights, T* sums, std::int64_t rows,
                            Saturation* saturation) {
  for (; rows >= kRows; rows -= kRows, left += kRows * kWidth, sums += kRows * kGroup) {
    accumulate<kWidth, kRows>(left, weights, sums, saturation);
  }
  if constexpr (kRows > 1) stream_rows<kWidth, kRows - 1>(left, weights, sums, rows, saturation);
}

/// From [16][strip] as stored to [strip][16].
template <std::int64_t kWidth>
HWY_INLINE void transpose_panel(const float* HWY_RESTRICT from, float* HWY_RESTRICT to) {
#if HWY_TARGET == HWY_SCALAR
  for (std::int64_t i = 0; i < kGroup * kWidth; ++i) to[i % kWidth * kGroup + i / kWidth] = from[i];
#else
  const hn::FixedTag<float, 4> quad;
  for (std::int64_t column = 0; column < kGroup; column += 4) {
    for (std::int64_t k = 0; k < kWidth; k += 4) {
      const auto row = [&](int i)
                           HWY_ATTR { return hn::LoadU(quad, from + (column + i) * kWidth + k); };
      const auto even_low = hn::InterleaveLower(quad, row(0), row(2));
      const auto even_high = hn::InterleaveUpper(quad, row(0), row(2));
      const auto odd_low = hn::InterleaveLower(quad, row(1), row(3));
      const auto odd_high = hn::InterleaveUpper(quad, row(1), row(3));
      float* corner = to + k * kGroup + column;
      hn::StoreU(hn::InterleaveLower(quad, even_low, odd_low), quad, corner);
      hn::StoreU(hn::InterleaveUpper(quad, even_low, odd_low), quad, corner + kGroup);
      hn::StoreU(hn::InterleaveLower(quad, even_high, odd_high), quad, corner + 2 * kGroup);
      hn::StoreU(hn::InterleaveUpper(quad, even_high, odd_high), quad, corner + 3 * kGroup);
    }
  }
#endif
}

/// For each output, the row of a strip that it reads at one tap. Padding is zeros.
template <std::int64_t kWidth>
void gather_tap(const ipu::Window& window, std::int64_t tap, const float* strip, float* rows) {
  window.for_each_source(tap, [&](std::int64_t output, std::optional<std::int64_t> input) {
    if (input) {
      std::copy_n(strip + *input * kWidth, kWidth, rows + output * kWidth);
    } else {
      std::fill_n(rows + output * kWidth, kWidth, 0.0F);
    }
  });
}

struct Unbounded {
  std::int64_t at;
  float value;
};

/// Replaces infinities and NaNs with zeros, and gives them back.
std::vector<Unbounded> take_unbounded(std::vector<float>& values) {
  std::vector<Unbounded> taken;
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    if (!std::isfinite(values[i])) taken.push_back({i, std::exchange(values[i], 0.0F)});
  }
  return taken;
}

/// What stream_rows would have added for these values, but for the fillers.
template <std::int64_t kWidth, class T>
void add_unbounded(const std::vector<Unbounded>& left, const float* weights, T* sums) {
  for (const auto& [at, value] : left) {
    for (std::int64_t column = 0; column < kGroup; ++column) {
      const float weight = weights[at % kWidth * kGroup + column];
      T& sum = sums[at / kWidth * kGroup + column];
      if (weight != 0 || !std::signbit(weight)) sum = T(static_cast<float>(sum) + value * weight);
    }
  }
}

/// `read_left` and `read_right` widen `In` values to floats. The sums are of type T.
template <class In, class T, class Read>
void multiply(const PanelProduct& p, Read read_left, Read read_right) {
  constexpr std::int64_t kWidth = kStrip<In>;
  std::vector<float> left(p.window ? p.rows * kWidth : 0);
  std::vector<T> sums(p.columns * p.rows);  // [column group][row][16]
  HWY_ALIGN std::array<float, kGroup * kWidth> stored;
  HWY_ALIGN std::array<float, kGroup * kWidth> weights;
  const ipu::Window window = p.window.value_or(ipu::Window());
  const std::int64_t inputs = p.window ? window.inputs() : p.rows;
  const std::int64_t inner = window.filter_depth(p.inner);
  const std::int64_t filters = window.group_filters == 0 ? p.columns : window.group_filters;
  std::vector<float> strip(inputs * kWidth);
  for (std::int64_t k = 0; k < p.inner; k += kWidth) {
    read_left(reinterpret_cast<const In*>(p.left) + k * inputs, std::ssize(strip), strip.data());
    const bool has_unbounded =
        p.window && !std::ranges::all_of(strip, [](float value) { return std::isfinite(value); });
    for (std::int64_t tap = 0; tap < window.taps(); ++tap) {
      if (p.window) gather_tap<kWidth>(window, tap, strip.data(), left.data());
      const auto unbounded = has_unbounded ? take_unbounded(left) : std::vector<Unbounded>();
      const In* panels =
          reinterpret_cast<const In*>(p.right) + (tap * inner + k % inner) * p.columns;
      const std::int64_t first = k / inner * filters;
      for (std::int64_t column = first; column < std::min(first + filters, p.columns);
           column += kGroup) {
        read_right(panels + column * kWidth, kGroup * kWidth, stored.data());
        transpose_panel<kWidth>(stored.data(), weights.data());
        stream_rows<kWidth>(p.window ? left.data() : strip.data(), weights.data(),
                            &sums[column * p.rows], p.rows, p.saturation);
        add_unbounded<kWidth>(unbounded, weights.data(), &sums[column * p.rows]);
      }
    }
  }
  // An infinity times the weights' padding would leave NaN there, for a later product to read.
  for (std::int64_t row = 1; row <= p.rows; ++row)
    std::fill_n(sums.data() + (p.columns - kGroup) * p.rows + row * kGroup - p.padding, p.padding,
                T{});
  for (std::int64_t column = 0; column < p.columns; column += kStrip<T>) {
    const T* from = &sums[column / kGroup * kGroup * p.rows + column % kGroup];
    for (std::int64_t row = 0; row < p.rows; ++row) {
      std::memcpy(p.out + (column * p.rows + row * kStrip<T>)*sizeof(T), from + row * kGroup,
                  kStrip<T> * sizeof(T));
    }
  }
}

template <class In, class T>
void multiply(const PanelProduct& p) {
  const auto read = [](const In* from, std::int64_t count, float* to)
                        HWY_ATTR { widen(from, count, to); };
  multiply<In, T>(p, read, read);
}

struct F143Reader {
  std::array<float, 256> values;
  void operator()(const std::uint8_t* from, std::int64_t count, float* to) const {
    for (std::int64_t i = 0; i < count; ++i) to[i] = values[from[i]];
  }
};

}  // namespace

void gemm(const PanelProduct& product) {
  if (product.dtype == DType::kF8) {
    return multiply<std::uint8_t, Half>(product, F143Reader{f143_values(0)},
                                        F143Reader{f143_values(product.scale)});
  }
  if (product.dtype == DType::kF32) return multiply<float, float>(product);
  product.wide_sums ? multiply<Half, float>(product) : multiply<Half, Half>(product);
}

void dots(const Extent& extent, std::int64_t inner, const Input& x, const Input& weights,
          const Output& out) {
  RowBuffer row({extent.dtype, 1, inner});
  RowBuffer products({extent.dtype, 1, inner});
  RowBuffer sums(extent);
  for (std::int64_t r = 0; r < extent.rows; ++r) {
    row.read(x, r);
    for (std::int64_t column = 0; column < extent.columns; ++column) {
      products.read(weights, column);
      products.assign([&](std::int64_t i) HWY_ATTR { return hn::Mul(products.at(i), row.at(i)); });
      sums.data()[column] = products.sum();
    }
    sums.write(out, r);
  }
}

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tw::kernels {

HWY_EXPORT(gemm);
HWY_EXPORT(dots);

void gemm(const PanelProduct& product) { HWY_DYNAMIC_DISPATCH(gemm)(product); }

void dots(const Extent& extent, std::int64_t inner, const Input& x, const Input& weights,
          const Output& out) {
  HWY_DYNAMIC_DISPATCH(dots)(extent, inner, x, weights, out);
}

}  // namespace tw::kernels
#endif
