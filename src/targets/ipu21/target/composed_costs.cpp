#include "targets/ipu21/target/composed_costs.h"

#include <algorithm>

#include "support/error.h"
#include "targets/ipu21/target/vendor.h"

namespace tw::ipu {
namespace {

/// The loops over the block of one call.
class Loops {
 public:
  using enum Function;
  using Form = Operand::Form;

  explicit Loops(const KernelCall& call)
      : call_(call),
        dtype_(call.dtype),
        rows_(call.rows),
        width_(round_up(call.columns, call.in_panels ? kPanelColumns : 4)),
        n_(rows_ * width_) {}

  Cycles total() const {
    using enum Kernel;
    switch (call_.kernel) {
      case kSum: return vendor::sum(dtype_, call_.columns, call_.inner);
      case kInterleavedSum: return vendor::interleaved_sum(call_.columns, call_.inner);
      case kPointwise: return pointwise();
      case kBiasGelu: return by_row(kAdd) + dense(call_.function);
      case kGate: return dense(call_.function) + dense(kMul);
      case kLayerNorm: return moments() + layer_norm();
      case kMoments: return moments();
      case kApplyMoments: return combined_moments() + layer_norm();
      case kRmsNorm: return rms_norm();
      case kRotate: return rotation();
      case kSoftmax: return softmax() + (has(2) ? dense(kAdd) : 0);
      // The mask comes from a row of the keys' positions, less each query's own.
      case kCacheSoftmax: return by_column(kSub) + dense(kAdd) + softmax();
      case kNormalize: return normalized();
      case kMergeKeys: return merged_keys();
      case kRowSum:
      case kRowMax: return reduced();
      case kPack: return vendor::transpose(dtype_, rows_, width_);
      case kPool: return pool();
      case kConvert:
      case kRoundToHalf: return conversion();
      case kWiden: return vendor::cast(DType::kF8, DType::kF16, n_);
      // The sums are F32.
      case kDots:
        return vendor::dots(dtype_, rows_ * call_.columns, call_.inner) +
               (dtype_ == DType::kF16 ? vendor::cast(DType::kF32, dtype_, n_) : 0);
      // A key and a value for each row that could fall on this tile.
      case kWriteCache:
        return vendor::scatter(2 * std::int64_t{std::min(call_.rows, call_.inner)}, rows_ - 1,
                               width_);
      case kSelect: return vendor::scatter(n_, 0, 1);
      case kArgmax: return rows_ * vendor::argmax(call_.columns);
      case kBest: return ceil_div(rows_, 6) * vendor::best_of(call_.inner);
      case kGemm:
      case kConv:
      case kSwappedGemm:
      case kCopy:
      case kZero:
      case kCast:
      case kCastToPanels:
      case kRunningSums: break;
    }
    throw InternalError("a kernel is not made of the vendor's loops");
  }

 private:
  bool has(int operand) const { return call_.operands[operand].form != Form::kNone; }
  bool has(Form form) const { return std::ranges::count(call_.operands, form, &Operand::form) > 0; }

  Cycles dense(Function function) const { return vendor::dense(function, dtype_, n_); }
  Cycles reduced() const { return vendor::along_rows(dtype_, rows_, width_); }
  Cycles by_row(Function function) const { return broadcast(vendor::with_row, function); }
  Cycles by_column(Function function) const { return broadcast(vendor::with_column, function); }

  /// Each panel is a matrix of its own.
  Cycles broadcast(decltype(vendor::with_row) formula, Function function) const {
    const std::int64_t strip = call_.in_panels ? kPanelBytes / size_of(dtype_) : width_;
    return width_ / strip * formula(function, dtype_, rows_, strip);
  }

  Cycles pointwise() const {
    const Function function = call_.function;
    if (has(Form::kRow)) return by_row(function);
    if (has(Form::kColumn)) return by_column(function);
    return has(Form::kScalar) ? vendor::with_scalar(function, dtype_, n_) : dense(function);
  }

  Cycles moments() const { return 2 * reduced() + by_column(kSub); }
  Cycles combined_moments() const {
    return 2 * vendor::along_rows(DType::kF32, rows_, call_.inner) + by_column(kSub);
  }
  Cycles scaled_by_root() const {
    return vendor::reciprocal_root(DType::kF32, rows_) + by_column(kMul);
  }
  Cycles layer_norm() const {
    return scaled_by_root() + (has(2) ? by_row(kMul) : 0) + (has(3) ? by_row(kAdd) : 0);
  }
  Cycles rms_norm() const {
    return (has(4) ? vendor::along_rows(DType::kF32, rows_, call_.inner) : reduced()) +
           scaled_by_root() + (has(2) ? by_row(kMul) : 0);
  }

  /// Wide values are scaled as they are, and then narrowed.
  Cycles normalized() const {
    constexpr DType kWide = DType::kF32;
    return vendor::reciprocal(kWide, rows_) +
           (call_.operands[1].wide
                ? vendor::with_column(kMul, kWide, rows_, width_) + vendor::cast(kWide, dtype_, n_)
                : by_column(kMul));
  }

  /// The row times the cosines, each half times the sines, and the sum of the two.
  Cycles rotation() const {
    return dense(kMul) + 2 * vendor::dense(kMul, dtype_, rows_ * call_.inner) + dense(kAdd);
  }

  Cycles softmax() const {
    return (call_.parameter == 1 ? 0 : vendor::with_scalar(kMul, dtype_, n_)) + reduced() +
           by_column(kSub) + dense(kExp) + reduced();
  }

  /// A weight for each part, from the largest scores and the sums, and then the weighted sum.
  Cycles merged_keys() const {
    constexpr DType kWide = DType::kF32;
    const std::int64_t parts = call_.inner;
    const Cycles weights =
        2 * vendor::along_rows(kWide, rows_, parts) +
        vendor::with_column(kSub, kWide, rows_, parts) + vendor::dense(kExp, kWide, rows_ * parts) +
        vendor::dense(kMul, kWide, rows_ * parts) + vendor::with_column(kDiv, kWide, rows_, parts);
    return weights + vendor::with_column(kMul, dtype_, rows_ * parts, width_) +
           rows_ * vendor::down_columns(dtype_, parts, width_);
  }

  Cycles pool() const {
    const Window& window = call_.window;
    const Cycles sliding = vendor::pool(dtype_, window, call_.columns, call_.function == kMax);
    if (window.y.kernel > 1 || window.x.dilation > 1) return sliding;
    // Such a window is a block of rows.
    const std::int64_t strip = kPanelBytes / size_of(dtype_);
    return std::min(sliding, rows_ * ceil_div(call_.columns, strip) *
                                 vendor::down_columns(dtype_, window.x.kernel, strip));
  }

  Cycles conversion() const {
    const DType to = call_.operands[0].wide ? DType::kF32 : DType::kF16;
    const auto run = [&](std::int64_t n) {
      return vendor::cast(to == DType::kF32 ? DType::kF16 : DType::kF32, to, n);
    };
    constexpr std::int64_t kWideStrip = kPanelBytes / sizeof(float);
    if (call_.in_panels) return width_ / kWideStrip * run(rows_ * kWideStrip);
    // Where the two types pad a row differently, each row is a loop of its own.
    return round_up(call_.columns, 2) == width_ ? run(n_) : rows_ * run(width_);
  }

  const KernelCall& call_;
  DType dtype_;
  std::int64_t rows_;
  std::int64_t width_;
  std::int64_t n_;
};

}  // namespace

Price composed_price(const KernelCall& call) {
  const Price price = vendor::launched(Loops(call).total());
  return {price.cycles, vendor::has_formula(call.function) ? price.basis : Basis::kGuessed};
}

}  // namespace tw::ipu
