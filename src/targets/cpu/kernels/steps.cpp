// Pointwise steps, on pieces of a result that stay in the L1 cache from one step to the next.

#include <algorithm>

#include "targets/cpu/kernels/dense.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/cpu/kernels/steps.cpp"
#include <hwy/foreach_target.h>

#include "kernels/functions-inl.h"
#include "targets/cpu/kernels/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {
namespace {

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

HWY_INLINE V value_of(Function function, V a, V b, V c) {
  switch (function) {
    using enum Function;
    case kGeluErf: return gelu_erf(a);
    case kGeluQuick: return times_sigmoid(a, hn::Mul(a, splat(1.702F)));
    case kSilu: return times_sigmoid(a, a);
    case kGeluTanh:  // (1 + tanh u) / 2 is sigmoid(2 u).
      return times_sigmoid(
          a, hn::Mul(a, hn::MulAdd(hn::Mul(a, a), splat(0.0713548163F), splat(1.5957691216F))));
    default: return compute(function, a, b, c, {DType::kF32, 0, 0}, false);
  }
}

/// A part of the result.
struct Piece {
  std::int64_t row, rows, column, columns;
};

/// One row of an operand. One that has a single value reads it from a vector of its own.
class OperandRow {
 public:
  HWY_INLINE void move_to(const Matrix& operand, std::int64_t row, std::int64_t column) {
    data_ = operand.from(row, column).data;
    step_ = operand.column_stride;
    if (step_ != 0) return;
    store(splat(*data_), lanes_.data());
    data_ = lanes_.data();
  }
  HWY_INLINE const float* at(std::int64_t i) const { return data_ + i * step_; }

 private:
  const float* data_ = nullptr;
  std::int64_t step_ = 0;
  std::array<float, kLanes> lanes_;
};

/// Function::kCount stands for any.
template <Function kFunction>
HWY_NOINLINE void apply_step(const Step& step, const Piece& piece, const MutableMatrix& out) {
  constexpr bool kIsAny = kFunction == Function::kCount;
  constexpr int kArity = kIsAny ? 3 : kFunctionTraits[kIsAny ? 0 : index_of(kFunction)].arity;
  const Function function = kIsAny ? step.function : kFunction;
  std::array<Matrix, kArity> operands;
  for (int i = 0; i < kArity; ++i) {
    operands[i] =
        step.operands[i].data != nullptr ? step.operands[i] : Matrix{out.data, out.row_stride};
  }
  const FirstLanes last(piece.columns % kLanes);
  const std::int64_t columns = piece.columns;
  OperandRow a;
  OperandRow b;
  OperandRow c;
  for (std::int64_t row = piece.row; row < piece.row + piece.rows; ++row) {
    a.move_to(operands[0], row, piece.column);
    if constexpr (kArity > 1) b.move_to(operands[1], row, piece.column);
    if constexpr (kArity > 2) c.move_to(operands[2], row, piece.column);
    float* const to = out.from(row, piece.column).data;
    const auto value_at = [&](std::int64_t i, const auto& read) HWY_ATTR {
      const V x = read(a.at(i));
      return value_of(function, x, kArity > 1 ? read(b.at(i)) : x, kArity > 2 ? read(c.at(i)) : x);
    };
    const auto whole = [](const float* from) HWY_ATTR { return load(from); };
    std::int64_t i = 0;
    // Several chains at once, since each may be longer than the processor looks ahead.
    for (; !kIsAny && i + 4 * kLanes <= columns; i += 4 * kLanes) {
      const V first = value_at(i, whole);
      const V second = value_at(i + kLanes, whole);
      const V third = value_at(i + 2 * kLanes, whole);
      const V fourth = value_at(i + 3 * kLanes, whole);
      store(first, to + i);
      store(second, to + i + kLanes);
      store(third, to + i + 2 * kLanes);
      store(fourth, to + i + 3 * kLanes);
    }
    for (; i + kLanes <= columns; i += kLanes) store(value_at(i, whole), to + i);
    if (i < columns)
      last.store(value_at(i, [&](const float* from) HWY_ATTR { return last.load(from); }), to + i);
  }
}

/// These functions get loops of their own.
template <Function... kCommon>
void apply_among(const Step& step, const Piece& piece, const MutableMatrix& out) {
  if (!((step.function == kCommon && (apply_step<kCommon>(step, piece, out), true)) || ...))
    apply_step<Function::kCount>(step, piece, out);
}

/// Whether the step's rows follow one another as the result's do.
bool is_flat(const Step& step, const MutableMatrix& out, std::int64_t columns) {
  return out.row_stride == columns && std::ranges::all_of(step.operands, [&](const Matrix& x) {
           return x.data == nullptr || x.row_stride == x.column_stride * columns;
         });
}

void apply_in_pieces(std::span<const Step> steps, std::int64_t first_row, std::int64_t rows,
                     std::int64_t columns, MutableMatrix out) {
  using enum Function;
  constexpr std::int64_t kValuesInPiece = 2048;
  const std::int64_t height = std::max<std::int64_t>(1, kValuesInPiece / columns);
  for (std::int64_t row = first_row; row < rows; row += height) {
    for (std::int64_t column = 0; column < columns; column += kValuesInPiece) {
      const Piece piece{row, std::min(height, rows - row), column,
                        std::min(kValuesInPiece, columns - column)};
      for (const Step& step : steps) {
        apply_among<kAdd, kMul, kSub, kDiv, kMax, kMin, kGeluErf, kGeluTanh, kGeluQuick, kSilu,
                    kHardSwish, kLeakyRelu, kSigmoid, kTanh, kExp, kRoundToByte, kWhere>(
            step,
            is_flat(step, out, columns) ? Piece{row, 1, column, piece.rows * piece.columns} : piece,
            out);
      }
    }
  }
}

/// Short rows that share an operand, as pixels share a batch norm's, would each end in a partial
/// vector. So kLanes of them become one row, for which that operand is repeated. Returns how many
/// rows it has done.
std::int64_t apply_to_joined_rows(std::span<const Step> steps, std::int64_t rows,
                                  std::int64_t columns, MutableMatrix out) {
  constexpr std::int64_t kLongestRow = 128;
  if (columns > kLongestRow || rows < 4 * kLanes || out.row_stride != columns) return 0;
  const std::int64_t width = kLanes * columns;
  thread_local AlignedFloats storage;
  thread_local std::vector<Step> joined;
  float* repeated = storage.at_least(std::ssize(steps) * 3 * width);
  joined.assign(steps.begin(), steps.end());
  for (Step& step : joined) {
    for (Matrix& x : step.operands) {
      if (x.data == nullptr || x.row_stride == x.column_stride * columns) {
        x.row_stride *= kLanes;
      } else if (x.row_stride == 0) {
        copy(kLanes, columns, x, {repeated, columns});
        x.data = std::exchange(repeated, repeated + width);
      } else {
        return 0;
      }
    }
  }
  apply_in_pieces(joined, 0, rows / kLanes, width, {out.data, width});
  return rows / kLanes * kLanes;
}

}  // namespace

void apply_each(std::span<const Step> steps, std::int64_t rows, std::int64_t columns,
                MutableMatrix out) {
  const std::int64_t done = apply_to_joined_rows(steps, rows, columns, out);
  apply_in_pieces(steps, done, rows, columns, out);
}

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tw::kernels {

HWY_EXPORT(apply_each);

void apply_steps(std::span<const Step> steps, std::int64_t rows, std::int64_t columns,
                 MutableMatrix out) {
  HWY_DYNAMIC_DISPATCH(apply_each)(steps, rows, columns, out);
}

}  // namespace tw::kernels
#endif
