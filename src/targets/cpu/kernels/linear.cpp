// The F32 product, with its bias, activation and residual.

#include <algorithm>

#include "support/arithmetic.h"
#include "targets/cpu/kernels/narrow_products.h"
#include "targets/cpu/kernels/processor.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/cpu/kernels/linear.cpp"
#include <hwy/foreach_target.h>

#include "targets/cpu/kernels/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {
namespace {

constexpr std::int64_t kPanelWidth = StripedPanel::kVectors * kLanes;
/// Inner values in one pass over a panel. Fewer would load and store the sums more often; more
/// would leave the L2 cache too little room for the left operand.
constexpr std::int64_t kMostDepth = kLanes == 16 ? 192 : 384;
/// The left operand is copied to rows an odd number of cache lines apart. At its own pitch, often a
/// multiple of 4 KiB, a tile's rows would all compete for one cache set.
constexpr std::int64_t kLeftPitch = kMostDepth + 16;
constexpr std::int64_t kCopiedPitch = kMostDepth * kLanes;
/// Rows that are copied at a time, few enough to stay in the L2 cache.
constexpr std::int64_t kMostRows = 200;

/// A panel is read once for each tile of rows, so it should stay in the L1 cache beside them.
std::int64_t depth_of_pass() {
  constexpr std::int64_t kRowBytes = kPanelWidth * sizeof(float);
  static const std::int64_t depth =
      std::min(kMostDepth, round_down(first_cache_bytes() * 3 / 4 / kRowBytes, 64));
  return depth;
}

/// x Phi(x) is max(x, 0) - |x| Phi(-|x|), and the logarithm of that tail is nearly a parabola.
/// The series is a minimax fit, and leaves an error of 1.2e-7 in the result.
HWY_INLINE V gelu_erf(V x) {
  const V distance = hn::Min(hn::Abs(x), splat(6));
  V series = splat(1.91759274e-5F);
#pragma GCC unroll 8
  for (const float c : {-0.000499413692F, 0.00548719911F, -0.0368415485F, -0.318133641F,
                        -0.79790716F, -0.693146731F})
    series = hn::MulAdd(series, distance, splat(c));
  const V tail = hn::IfThenElseZero(hn::Lt(distance, splat(6)), exp_in_range(series));
  // A product and not a choice, so that -inf gives NaN as the formula does.
  return hn::NegMulAdd(distance, tail,
                       hn::Mul(x, hn::IfThenZeroElse(hn::Lt(x, splat(0)), splat(1))));
}

HWY_INLINE V times_sigmoid(V x, V gate) {
  const V tail = exp_of_negative(hn::Neg(hn::Abs(gate)));
  return hn::Div(hn::IfThenElse(hn::Lt(gate, splat(0)), hn::Mul(x, tail), x),
                 hn::Add(tail, splat(1)));
}

template <Activation kActivation>
HWY_INLINE V activated(V x) {
  using enum Activation;
  if constexpr (kActivation == kRelu) return hn::IfThenZeroElse(hn::Lt(x, splat(0)), x);
  if constexpr (kActivation == kGeluErf) return gelu_erf(x);
  if constexpr (kActivation == kGeluQuick) return times_sigmoid(x, hn::Mul(x, splat(1.702F)));
  if constexpr (kActivation == kSilu) return times_sigmoid(x, x);
  if constexpr (kActivation == kGeluTanh) {  // (1 + tanh u) / 2 is sigmoid(2 u).
    const V factor = hn::MulAdd(hn::Mul(x, x), splat(0.0713548163F), splat(1.5957691216F));
    return times_sigmoid(x, hn::Mul(x, factor));
  }
  return x;
}

template <Activation kActivation>
HWY_NOINLINE void finish_vectors(std::int64_t count, float* HWY_RESTRICT sums,
                                 const float* HWY_RESTRICT gate,
                                 const float* HWY_RESTRICT residual) {
  const auto finish = [&](std::int64_t i, V x) HWY_ATTR {
    if (gate != nullptr) x = hn::Mul(x, load(gate + i));
    store(residual != nullptr ? hn::Add(x, load(residual + i)) : x, sums + i);
  };
  std::int64_t i = 0;
  // Several chains at once, since each is longer than the processor looks ahead.
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    const V a = activated<kActivation>(load(sums + i));
    const V b = activated<kActivation>(load(sums + i + kLanes));
    const V c = activated<kActivation>(load(sums + i + 2 * kLanes));
    const V d = activated<kActivation>(load(sums + i + 3 * kLanes));
    finish(i, a);
    finish(i + kLanes, b);
    finish(i + 2 * kLanes, c);
    finish(i + 3 * kLanes, d);
  }
  for (; i < count; i += kLanes) finish(i, activated<kActivation>(load(sums + i)));
}

void finish_rows(const Linear& p) {
  using enum Activation;
  if (p.activation == kNone && p.gate.data == nullptr && p.residual.data == nullptr) return;
  constexpr std::array kFinishers{finish_vectors<kNone>,      finish_vectors<kRelu>,
                                  finish_vectors<kGeluErf>,   finish_vectors<kGeluTanh>,
                                  finish_vectors<kGeluQuick>, finish_vectors<kSilu>};
  const auto finish = kFinishers[static_cast<int>(p.activation)];
  const std::int64_t whole = round_down(p.columns, kLanes);
  const std::int64_t rest = p.columns - whole;
  for (std::int64_t row = 0; row < p.rows; ++row) {
    float* sums = p.out.from(row, 0).data;
    const auto row_of = [&](const Matrix& x) { return x.data ? x.from(row, 0).data : nullptr; };
    finish(whole, sums, row_of(p.gate), row_of(p.residual));
    if (rest == 0) continue;
    std::array<std::array<float, kLanes>, 3> last{};
    const auto padded = [&](const float* x, int i) -> float* {
      return x != nullptr ? std::copy_n(x + whole, rest, last[i].data()) - rest : nullptr;
    };
    finish(kLanes, padded(sums, 0), padded(row_of(p.gate), 1), padded(row_of(p.residual), 2));
    std::copy_n(last[0].data(), rest, sums + whole);
  }
}

/// One call of `linear`, of at most kMostRows rows.
class Multiplication {
 public:
  explicit Multiplication(const Linear& product) : p_(product), tiles_(product.rows) {
    thread_local AlignedFloats scratch(kMostRows * (kLeftPitch + kPanelWidth) +
                                       kMostDepth * kPanelWidth);
    left_ = scratch.data();
    narrow_sums_ = left_ + kMostRows * kLeftPitch;
    copied_panel_ = narrow_sums_ + kMostRows * kPanelWidth;
  }

  void run() {
    for (std::int64_t first = 0; first < p_.inner; first += depth_) {
      const std::int64_t depth = std::min(depth_, p_.inner - first);
      copy(p_.rows, depth, p_.left.from(0, first), {left_, kLeftPitch});
      for (std::int64_t column = 0; column < p_.columns; column += kPanelWidth)
        add_panel(first, depth, column);
    }
  }

 private:
  void add_panel(std::int64_t first, std::int64_t depth, std::int64_t column) {
    const std::int64_t width = std::min(kPanelWidth, p_.columns - column);
    const MutableMatrix out = p_.out.from(0, column);
    const MutableMatrix sums =
        width == kPanelWidth ? out : MutableMatrix{narrow_sums_, kPanelWidth};
    std::array<float, kPanelWidth> bias{};
    if (first == 0 && p_.bias != nullptr) std::copy_n(p_.bias + column, width, bias.data());
    const auto multiply = [&]<class Panel>(Panel panel) HWY_ATTR {
      tiles_.multiply(PanelPass<Panel, Fixed<kLeftPitch>, Fixed<1>>{
          .left = left_,
          .row_stride = {},
          .column_stride = {},
          .panel = panel,
          .depth = depth,
          .start = first == 0 ? bias.data() : sums.data,
          .start_pitch = first == 0 ? 0 : sums.row_stride,
          .out = sums.data,
          .out_pitch = sums.row_stride});
    };
    const StripedPanel panel = p_.packed != nullptr   ? packed_panel(first, column)
                               : p_.narrow != nullptr ? decoded_panel(first, depth, column)
                                                      : copied_panel(first, depth, column, width);
    tiles_.count() == 1 ? multiply(StreamedPanel{panel.data, panel.strip_pitch}) : multiply(panel);
    if (width < kPanelWidth && first + depth == p_.inner)
      copy(p_.rows, width, {narrow_sums_, kPanelWidth}, out);
  }

  StripedPanel packed_panel(std::int64_t first, std::int64_t column) const {
    const auto at = [&](std::int64_t row, std::int64_t own_column) {
      return p_.packed->panel(row, p_.first_packed_column + own_column);
    };
    const PackedMatrix::Panel panel = at(first, column);
    const PackedMatrix::Panel next = column + kPanelWidth < p_.columns
                                         ? at(first, column + kPanelWidth)
                                     : first + depth_ < p_.inner ? at(first + depth_, 0)
                                                                 : panel;
    return {panel.data, panel.pitch, next.data, next.pitch, ceil_div(2 * kLanes, tiles_.count())};
  }

  StripedPanel decoded_panel(std::int64_t first, std::int64_t depth, std::int64_t column) {
    const NarrowMatrix& matrix = *p_.narrow;
    const std::int64_t own = p_.first_packed_column;
    decode_panel(matrix, first, depth, own + column, copied_panel_, kCopiedPitch);
    const std::byte* next =
        column + kPanelWidth < p_.columns
            ? matrix.block_at(first, own + column + kPanelWidth)
            : matrix.block_at(first + depth_ < p_.inner ? first + depth_ : first, own);
    return {copied_panel_, kCopiedPitch, reinterpret_cast<const float*>(next), matrix.pitch() / 4,
            ceil_div(matrix.block_bytes() / 2, matrix.layout().depth * tiles_.count())};
  }

  StripedPanel copied_panel(std::int64_t first, std::int64_t depth, std::int64_t column,
                            std::int64_t width) {
    pack_panel({depth, StripedPanel::kVectors, kLanes}, width, p_.right.from(first, column),
               copied_panel_, kCopiedPitch);
    return {copied_panel_, kCopiedPitch, copied_panel_, 0, 0};
  }

  const Linear& p_;
  const std::int64_t depth_ = depth_of_pass();
  RowTiles<StripedPanel::kVectors> tiles_;
  float* left_;
  float* narrow_sums_;  // For a last panel that is wider than what is left of `out`.
  float* copied_panel_;
};

}  // namespace

void multiply(const Linear& product) {
  const std::int64_t height = ceil_div(product.rows, ceil_div(product.rows, kMostRows));
  for (std::int64_t row = 0; row < product.rows; row += height) {
    Linear part = product;
    part.rows = std::min(height, product.rows - row);
    part.left = product.left.from(row, 0);
    part.gate = product.gate.from(row, 0);
    part.residual = product.residual.from(row, 0);
    part.out = product.out.from(row, 0);
    const Format format = part.narrow != nullptr ? part.narrow->layout().format : Format::kF32;
    if (format == Format::kBytes || format == Format::kMixedBytes) {
      byte_product(part);
    } else if (format == Format::kInt8 || format == Format::kInt4 ||
               (format != Format::kF32 && part.narrow->layout().may_round)) {
      integer_product(part);
    } else if (format == Format::kBF16Pairs) {
      pair_product(part);
    } else if (format != Format::kF32 && RowTiles<StripedPanel::kVectors>(part.rows).count() == 1) {
      stream_product(part);
    } else {
      Multiplication(part).run();
    }
    finish_rows(part);
  }
}

PanelShape shape_of_panel() { return {depth_of_pass(), StripedPanel::kVectors, kLanes}; }

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tw::kernels {

HWY_EXPORT(multiply);
HWY_EXPORT(shape_of_panel);

void linear(const Linear& product) { HWY_DYNAMIC_DISPATCH(multiply)(product); }

PanelShape panel_shape() { return HWY_DYNAMIC_DISPATCH(shape_of_panel)(); }

}  // namespace tw::kernels
#endif
