// Products with a scale for each column and each row, so that a whole sum stays in integers. Four
// bytes stand where a float would, and the float32 product's inner loop serves.

#include <bit>

#include "support/arithmetic.h"
#include "targets/cpu/kernels/product_parts.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/cpu/kernels/byte_product.cpp"
#include <hwy/foreach_target.h>

#include "formats/mixing-inl.h"
#include "targets/cpu/kernels/dots-inl.h"
#include "targets/cpu/kernels/narrow_panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {
namespace {

/// What a row's sums need at the end.
struct RowFacts {
  float scale = 1;
  std::int32_t total = 0;  // Of its bytes, less their zero point.
};

/// `x` is whole blocks. Zero becomes `middle`.
RowFacts mix_and_round(const float* x, std::int64_t count, int middle, float* mixed,
                       std::uint8_t* to) {
  Words largest = words(0);
  for (std::int64_t first = 0; first < count; first += kMixedRun) {
    mix_run([=](int i) HWY_ATTR { return load(x + first + i); }, mixed + first);
#pragma GCC unroll 16
    for (int i = 0; i < kMixedRun; i += kLanes) largest = larger(largest, load(mixed + first + i));
  }
  const auto limit = std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(kWords, largest)));
  if (!(limit > 1e-35F && limit < kInfinity)) {  // Then the scale says it all.
    std::fill_n(to, count, middle);
    return {limit};
  }
  const auto top = static_cast<float>(middle - 1);
  const V to_steps = splat(top / limit);
  for (std::int64_t i = 0; i < count; i += kLanes)
    store_bytes(hn::NearestInt(hn::MulAdd(load(mixed + i), to_steps, splat(top + 1))), to + i);
  return {limit / top};
}

/// As the model says.
RowFacts round_as_given(const float* x, std::int64_t count, const Linear::Rounding& rounding,
                        std::uint8_t* to) {
  const V lowest = splat(rounding.lowest);
  const V highest = splat(rounding.lowest + 255);
  const Words zero = hn::NearestInt(hn::Neg(lowest));
  Words total = words(0);
  for (std::int64_t i = 0; i < count; i += kLanes) {
    const V ratio = hn::Div(load(x + i), splat(rounding.scale));
    const Words steps =
        hn::NearestInt(hn::Min(hn::IfThenElse(hn::Gt(ratio, lowest), ratio, lowest), highest));
    total = hn::Add(total, steps);
    store_bytes(hn::Add(steps, zero), to + i);
  }
  return {1, hn::GetLane(hn::SumOfLanes(kWords, total))};
}

template <class Panel, class Dot>
struct OfBytes : Panel {
  const RowFacts* rows;
  const float* scales;
  const float* biases;
  const float* zeros;  // If any is not 0.

  static HWY_INLINE V multiply_add(V left, V right, V sums) {
    return from_bits(Dot::add(bits_of(sums), bits_of(left), bits_of(right)));
  }
  HWY_INLINE V finish(V bits, int row, int strip) const {
    Words sums = bits_of(bits);
    if (zeros != nullptr)
      sums = hn::Sub(sums,
                     hn::Mul(hn::NearestInt(load(zeros + strip * kLanes)), words(rows[row].total)));
    return hn::MulAdd(to_floats(sums),
                      hn::Mul(load(scales + strip * kLanes), splat(rows[row].scale)),
                      load(biases + strip * kLanes));
  }
  HWY_INLINE void pass_rows(int count) { rows += count; }
};

class ByteMultiplication {
 public:
  explicit ByteMultiplication(const Linear& product)
      : p_(product),
        matrix_(*p_.narrow),
        padded_(round_up(p_.inner, kMixedRun)),
        pitch_(round_up(padded_ / 4, 32) + 16),
        tiles_(p_.rows) {
    thread_local AlignedFloats scratch;
    left_ = scratch.at_least(p_.rows * (pitch_ + kWidth + 2) + padded_);
    float* const row = left_ + p_.rows * pitch_;
    narrow_sums_ = row + padded_;
    facts_ = reinterpret_cast<RowFacts*>(narrow_sums_ + p_.rows * kWidth);
    for (std::int64_t i = 0; i < p_.rows; ++i) {
      const float* x = p_.left.from(i, 0).data;
      if (p_.inner < padded_ || p_.left.column_stride != 1) {
        copy(1, p_.inner, p_.left.from(i, 0), {row, padded_});
        std::fill(row + p_.inner, row + padded_, 0.0F);
        x = row;
      }
      auto* bytes = reinterpret_cast<std::uint8_t*>(left_ + i * pitch_);
      facts_[i] = p_.rounding ? round_as_given(x, padded_, *p_.rounding, bytes)
                              : mix_and_round(x, padded_, middle_, row, bytes);
    }
  }

  void run() const {
    with_byte_dot(matrix_.ranges_with(p_.rounding ? 255 : 2 * middle_ - 1), [&]<class Dot>(Dot) {
      for (std::int64_t column = 0; column < p_.columns; column += kWidth)
        multiply_panel<Dot>(column);
    });
  }

 private:
  template <class Dot>
  void multiply_panel(std::int64_t column) const {
    const NarrowMatrix::Columns& all = matrix_.columns();
    const std::int64_t own = p_.first_packed_column + column;
    const std::int64_t width = std::min(kWidth, p_.columns - column);
    // Sums start by taking off what the left operand's zero point will add.
    const Words zero =
        hn::Sub(p_.rounding ? hn::NearestInt(splat(-p_.rounding->lowest)) : words(middle_),
                words(Dot::kTakenOff));
    std::array<float, kWidth> starts;
    for (std::int64_t i = 0; i < kWidth; i += kLanes)
      store(from_bits(hn::Neg(hn::Mul(zero, hn::LoadU(kWords, &all.totals[own + i])))), &starts[i]);
    std::array<float, kWidth> scales{};
    std::array<float, kWidth> biases{};
    std::copy_n(&all.scales[own], kWidth, scales.data());
    if (p_.scale.data != nullptr) copy(1, width, p_.scale.from(0, column), {scales.data(), kWidth});
    if (p_.bias != nullptr) std::copy_n(p_.bias + column, width, biases.data());

    const MutableMatrix sums =
        width == kWidth ? p_.out.from(0, column) : MutableMatrix{narrow_sums_, kWidth};
    const auto multiply = [&]<class Panel>(Panel panel) HWY_ATTR {
      const OfBytes<Panel, Dot> bytes{panel, facts_, scales.data(), biases.data(),
                                      all.zeros.empty() ? nullptr : &all.zeros[own]};
      tiles_.multiply(PanelPass<OfBytes<Panel, Dot>, std::int64_t, Fixed<1>>{
          left_, pitch_, {}, bytes, padded_ / 4, starts.data(), 0, sums.data, sums.row_stride});
    };
    const auto* first = reinterpret_cast<const float*>(matrix_.block_at(0, own));
    const std::int64_t apart = matrix_.pitch() / 4;
    tiles_.count() == 1 ? multiply(StreamedPanel{first, apart})
                        : multiply(StripedPanel{first, apart, first + padded_ / 4 * kLanes, apart,
                                                ceil_div(2 * kLanes, tiles_.count())});
    if (width < kWidth) copy(p_.rows, width, {narrow_sums_, kWidth}, p_.out.from(0, column));
  }

  const Linear& p_;
  const NarrowMatrix& matrix_;
  const int middle_ = (largest_activation() + 1) / 2;
  std::int64_t padded_;
  std::int64_t pitch_;  // An odd number of cache lines.
  RowTiles<kStrips> tiles_;
  float* left_;
  float* narrow_sums_;
  RowFacts* facts_;
};

}  // namespace

void multiply_bytes(const Linear& p) { ByteMultiplication(p).run(); }

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tw::kernels {

HWY_EXPORT(multiply_bytes);

void byte_product(const Linear& product) { HWY_DYNAMIC_DISPATCH(multiply_bytes)(product); }

}  // namespace tw::kernels
#endif
