// The F32 product, and the choice among all products.

#include <algorithm>

#include "support/arithmetic.h"
#include "targets/cpu/kernels/processor.h"
#include "targets/cpu/kernels/product_parts.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/cpu/kernels/linear.cpp"
#include <hwy/foreach_target.h>

#include "targets/cpu/kernels/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {
namespace {

constexpr std::int64_t kPanelWidth = StripedPanel::kVectors * kLanes;
/// Inner values in one pass over a panel. Fewer load and store the sums more often.
constexpr std::int64_t kMostDepth = kLanes == 16 ? 192 : 384;
/// The left operand is copied to rows an odd number of cache lines apart. At its own pitch, often a
/// multiple of 4 KiB, a tile's rows would all compete for one cache set.
constexpr std::int64_t kLeftPitch = kMostDepth + 16;
constexpr std::int64_t kCopiedPitch = kMostDepth * kLanes;
/// Rows that are copied at a time, few enough to stay in the L2 cache.
constexpr std::int64_t kMostRows = 200;

/// The copy of the left operand gets a third of the L2 cache, beside the results and the weights.
std::int64_t depth_of_pass() {
  constexpr std::int64_t kColumnBytes = kMostRows * sizeof(float);
  static const std::int64_t depth = std::clamp<std::int64_t>(
      round_down(second_cache_bytes() / 3 / kColumnBytes, 64), 128, kMostDepth);
  return depth;
}

/// One call of `linear`, of at most kMostRows rows.
class Multiplication {
 public:
  explicit Multiplication(const Linear& product) : p_(product), tiles_(product.rows) {
    thread_local AlignedFloats scratch(kMostRows * kLeftPitch + kMostDepth * kPanelWidth);
    left_ = scratch.data();
    copied_panel_ = left_ + kMostRows * kLeftPitch;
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
    const MutableMatrix sums = p_.out.from(0, column);
    std::array<float, kPanelWidth> bias{};
    if (first == 0 && p_.bias != nullptr) std::copy_n(p_.bias + column, width, bias.data());
    const Tail tail = first + depth == p_.inner ? p_.tail.from(0, column) : Tail();
    const auto multiply = [&]<class Panel>(Panel panel) HWY_ATTR {
      RowTiles<Panel::kVectors>(p_.rows).multiply(
          PanelPass<WithTail<Panel>, Fixed<kLeftPitch>, Fixed<1>>{
              .left = left_,
              .row_stride = {},
              .column_stride = {},
              .panel = {panel, tail, width - (Panel::kVectors - 1) * kLanes},
              .depth = depth,
              .start = first == 0 ? bias.data() : sums.data,
              .start_pitch = first == 0 ? 0 : sums.row_stride,
              .out = sums.data,
              .out_pitch = sums.row_stride});
    };
    const StripedPanel panel = p_.packed != nullptr   ? packed_panel(first, column)
                               : p_.narrow != nullptr ? widened_halves(first, depth, column)
                               : p_.coded != nullptr  ? widened_codes(first, depth, column)
                                                      : copied_panel(first, depth, column, width);
    if (width <= 2 * kLanes) {
      width <= kLanes ? multiply(FewerStrips<1>{panel}) : multiply(FewerStrips<2>{panel});
    } else {
      tiles_.count() == 1 ? multiply(StreamedPanel{panel.data, panel.strip_pitch})
                          : multiply(panel);
    }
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

  StripedPanel widened_halves(std::int64_t first, std::int64_t depth, std::int64_t column) {
    const NarrowMatrix& matrix = *p_.narrow;
    const std::int64_t own = p_.first_packed_column;
    widen_panel(matrix, first, depth, own + column, copied_panel_, kCopiedPitch);
    const std::byte* next =
        column + kPanelWidth < p_.columns
            ? matrix.block_at(first, own + column + kPanelWidth)
            : matrix.block_at(first + depth_ < p_.inner ? first + depth_ : first, own);
    return {copied_panel_, kCopiedPitch, reinterpret_cast<const float*>(next), matrix.pitch() / 4,
            ceil_div(kLanes, tiles_.count())};
  }

  StripedPanel widened_codes(std::int64_t first, std::int64_t depth, std::int64_t column) {
    const CodedMatrix& matrix = *p_.coded;
    const std::int64_t own = p_.first_packed_column + column;
    widen_panel(matrix, first, depth, own, copied_panel_, kCopiedPitch);
    const std::byte* next = matrix.slice(first, own).fields + matrix.panel_bytes();
    return {copied_panel_, kCopiedPitch, reinterpret_cast<const float*>(next), matrix.pitch() / 4,
            ceil_div(matrix.slice_bytes(), CodedMatrix::kSliceRows * tiles_.count())};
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
  float* copied_panel_;
};

/// For the products that do not apply it themselves.
void apply_tail(const Linear& p) {
  if (p.tail.gain == nullptr && p.tail.addend.data == nullptr && !p.tail.clips) return;
  const Tail tail = p.tail;  // A copy, which the stores cannot change.
  for (std::int64_t row = 0; row < p.rows; ++row) {
    for (std::int64_t column = 0; column < p.columns; column += kLanes) {
      const FirstLanes lanes(p.columns - column);
      float* out = p.out.from(row, column).data;
      V sum = lanes.load(out);
      finish_tile<1, 1>(&sum, tail.from(row, column), lanes);
      lanes.store(sum, out);
    }
  }
}

void multiply_rows(const Linear& part) {
  const Packing packing = part.coded != nullptr    ? Packing::kCoded
                          : part.narrow != nullptr ? part.narrow->layout().packing
                                                   : Packing::kF32;
  if (packing == Packing::kF32) return Multiplication(part).run();
  if (is_of_bytes(packing)) {
    byte_product(part);
  } else if (packing == Packing::kCoded && part.coded->rounds_left()) {
    coded_product(part);
  } else if (packing == Packing::kBF16Pairs) {
    pair_product(part);
  } else if (RowTiles<StripedPanel::kVectors>(part.rows).count() == 1) {
    stream_product(part);
  } else {
    return Multiplication(part).run();
  }
  apply_tail(part);
}

}  // namespace

void multiply(const Linear& product) {
  const std::int64_t height = ceil_div(product.rows, ceil_div(product.rows, kMostRows));
  for (std::int64_t row = 0; row < product.rows; row += height) {
    Linear part = product;
    part.rows = std::min(height, product.rows - row);
    part.left = product.left.from(row, 0);
    part.tail = product.tail.from(row, 0);
    part.out = product.out.from(row, 0);
    multiply_rows(part);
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
