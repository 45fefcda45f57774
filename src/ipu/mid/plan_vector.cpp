// Operators whose kernels work on row-major blocks.

#include <algorithm>

#include "ipu/mid/operators.h"
#include "ipu/target/cost.h"

namespace tw::ipu::mid {
namespace {

using Form = Operand::Form;

/// A longer row is reduced in pieces, on several tiles.
constexpr std::int64_t kLongestReducedRow = 4096;

/// A kernel over the rows of `shape`, with its operands in the forms that it takes them.
class VectorOp {
 public:
  VectorOp(Planner& planner, const KernelCall& call, Shape shape)
      : planner_(planner), call_(call), shape_(std::move(shape)) {
    call_.dtype = planner.precision();
    call_.operands[0].form = Form::kFull;
  }

  VectorOp& add(const Source& source, Form form) {
    Shape wanted = form == Form::kRow ? Shape{shape_.back()} : shape_;
    if (form == Form::kColumn) wanted.back() = 1;
    sources_[next_] = source.count() == element_count(wanted) ? source.reshaped(wanted)
                                                              : planner_.expand(source, wanted);
    call_.operands[next_++].form = form;
    return *this;
  }

  /// In the smallest form that holds it.
  VectorOp& add(const Argument& argument) {
    if (const auto* number = std::get_if<float>(&argument)) {
      call_.operands[next_++] = {.form = Form::kScalar, .value = *number};
      return *this;
    }
    const auto& source = std::get<Source>(argument);
    const Index3 own = as_rows(source.shape);
    const Index3 all = as_rows(shape_);
    return add(source, own == all                     ? Form::kFull
                       : own[kColumn] != all[kColumn] ? Form::kColumn
                       : own[kRow] == 1               ? Form::kRow
                                                      : Form::kFull);
  }

  /// The cheapest of the operands' present layouts and the even grids.
  Layout best_layout() const {
    const Index3 shape = as_rows(shape_);
    std::vector<Layout> candidates;
    for (int i = 1; i < next_; ++i) {
      const Layout* current =
          call_.operands[i].form == Form::kFull ? planner_.current_layout(*sources_[i]) : nullptr;
      if (current && current->order == Order::kRows && current->replicas == 1 &&
          current->shape() == shape)
        candidates.push_back(*current);
    }
    const std::int64_t panels = ceil_div(shape[kColumn], kPanelColumns);
    for (std::int64_t across = 1; across <= std::min<std::int64_t>(panels, planner_.tiles());
         across += ceil_div(across, 8)) {
      candidates.push_back(on_first_tiles(
          Order::kRows, {Cuts{0, 1}, even_cuts(shape[kRow], planner_.tiles() / across),
                         even_cuts(shape[kColumn], across, kPanelColumns)}));
    }
    return std::ranges::min(candidates, {}, [&](const Layout& layout) { return estimate(layout); });
  }

  /// Places the operands for `layout`. The caller adds what the kernel writes.
  Compute prepare(const Layout& layout) const {
    Compute compute{call_};
    for (int i = 1; i < next_; ++i) {
      const Form form = call_.operands[i].form;
      if (!sources_[i]) continue;
      compute.values[i] = planner_.place(
          *sources_[i],
          form == Form::kFull ? layout : collapsed(layout, form == Form::kRow ? kRow : kColumn));
    }
    return compute;
  }

  Source emit(const Layout& layout) const {
    Compute compute = prepare(layout);
    compute.values[0] = planner_.add_value(layout, call_.dtype);
    planner_.compute(compute);
    return planner_.stored(*compute.values[0], shape_);
  }

 private:
  /// Receive what is not in place, then run the kernel, on the first and largest cell.
  Cycles estimate(const Layout& layout) const {
    const ShardFormat cell = layout.format(0, call_.dtype);
    std::int64_t bytes = 0;
    for (int i = 1; i < next_; ++i) {
      if (!sources_[i]) continue;
      const Layout* current = planner_.current_layout(*sources_[i]);
      const Form form = call_.operands[i].form;
      if (form == Form::kRow) bytes += cell.pitch();
      if (form == Form::kColumn) bytes += cell.extent[kRow] * kVectorAlignment;
      if (form != Form::kFull || (current && *current == layout)) continue;
      // An operand on few tiles takes as long to send as its shards are large.
      bytes += std::max(cell.bytes(), current ? current->format(0, call_.dtype).bytes() : 0);
    }
    KernelCall call = call_;
    call.rows = static_cast<std::int32_t>(cell.extent[kRow]);
    call.columns = static_cast<std::int32_t>(cell.extent[kColumn]);
    return price(call).cycles +
           (bytes == 0 ? 0 : cycles::kPhaseOverhead + cycles::kTypicalFlight + bytes / kWordBytes);
  }

  Planner& planner_;
  KernelCall call_;
  Shape shape_;
  std::array<std::optional<Source>, kMostOperands> sources_;
  int next_ = 1;
};

struct Exponentials {
  Source values;
  Source sums;
};

Exponentials plan_exponentials(Planner& planner, const Source& x, float scale, const Source* mask) {
  VectorOp op(planner, {.kernel = Kernel::kSoftmax, .parameter = scale}, x.shape);
  op.add(x, Form::kFull);
  if (mask) op.add(*mask, Form::kFull);
  const Layout layout = whole_rows(planner, x.shape);
  Compute compute = op.prepare(layout);
  compute.call.operands[3].form = Form::kColumn;
  compute.values[0] = planner.add_value(layout, x.dtype, "exponentials");
  compute.values[3] = planner.add_value(collapsed(layout, kColumn), DType::kF32, "row sums");
  planner.compute(compute);
  Shape column = x.shape;
  column.back() = 1;
  return {planner.stored(*compute.values[0], x.shape), planner.stored(*compute.values[3], column)};
}

Source plan_normalize(Planner& planner, const Source& x, const Source& sums) {
  VectorOp op(planner, {.kernel = Kernel::kNormalize}, x.shape);
  op.add(x, Form::kFull).add(sums, Form::kColumn);
  return op.emit(op.best_layout());
}

}  // namespace

Layout whole_rows(const Planner& planner, const Shape& shape) {
  const Index3 rows = as_rows(shape);
  return on_first_tiles(
      Order::kRows, {Cuts{0, 1}, even_cuts(rows[kRow], planner.tiles()), Cuts{0, rows[kColumn]}});
}

Source plan_pointwise(Planner& planner, Kernel kernel, Function function,
                      std::span<const Argument> arguments, const Shape& shape) {
  VectorOp op(planner, {.kernel = kernel, .function = function}, shape.empty() ? Shape{1} : shape);
  if (kernel == Kernel::kBiasGelu) {
    op.add(std::get<Source>(arguments[0]), Form::kFull)
        .add(std::get<Source>(arguments[1]), Form::kRow);
  } else {
    for (const Argument& argument : arguments) op.add(argument);
  }
  return op.emit(op.best_layout()).reshaped(shape);
}

Source plan_layer_norm(Planner& planner, const Source& x, const Source& gain, const Source& bias,
                       float epsilon) {
  VectorOp op(planner, {.kernel = Kernel::kLayerNorm, .parameter = epsilon}, x.shape);
  return op.add(x, Form::kFull)
      .add(gain, Form::kRow)
      .add(bias, Form::kRow)
      .emit(whole_rows(planner, x.shape));
}

Source plan_reduce(Planner& planner, Reduction reduction, const Source& x) {
  const Index3 shape = as_rows(x.shape);
  Layout layout = whole_rows(planner, x.shape);
  const std::int64_t pieces =
      std::min(ceil_div(shape[kColumn], kLongestReducedRow), planner.tiles() / layout.grid()[kRow]);
  layout = on_first_tiles(Order::kRows, {layout.cuts[kMatrix], layout.cuts[kRow],
                                         even_cuts(shape[kColumn], pieces, kPanelColumns)});

  const bool maximum = reduction == Reduction::kMax;
  const float scale = reduction == Reduction::kMean ? 1 / static_cast<float>(shape[kColumn]) : 1;
  VectorOp op(planner, {.kernel = maximum ? Kernel::kRowMax : Kernel::kRowSum, .parameter = scale},
              x.shape);
  Compute compute = op.add(x, Form::kFull).prepare(layout);
  layout.cuts[kColumn] = even_cuts(pieces, pieces);
  compute.call.operands[0].form = Form::kColumn;
  compute.values[0] = planner.add_value(layout, x.dtype);
  planner.compute(compute);

  Shape result = x.shape;
  result.back() = pieces;
  const Source partial = planner.stored(*compute.values[0], result);
  return pieces == 1 ? partial
                     : plan_reduce(planner, maximum ? Reduction::kMax : Reduction::kSum, partial);
}

Source plan_softmax(Planner& planner, const Source& x) {
  const Exponentials exponentials = plan_exponentials(planner, x, 1, nullptr);
  return plan_normalize(planner, exponentials.values, exponentials.sums);
}

Source plan_attention(Planner& planner, std::span<const Source> operands, float scale) {
  const Source scores = plan_matmul(planner, operands[0], operands[1]);
  // Dividing after the second product keeps small probabilities out of F16's subnormal range.
  const Exponentials exponentials =
      plan_exponentials(planner, scores, scale, operands.size() == 4 ? &operands[3] : nullptr);
  return plan_normalize(planner, plan_matmul(planner, exponentials.values, operands[2]),
                        exponentials.sums);
}

}  // namespace tw::ipu::mid
