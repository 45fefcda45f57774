// Operators whose kernels work on row-major blocks.

#include <algorithm>

#include "targets/ipu21/mid/images.h"
#include "targets/ipu21/mid/traffic.h"
#include "targets/ipu21/mid/vector_op.h"
#include "targets/ipu21/target/cost.h"

namespace tw::ipu::mid {
namespace {

using Form = Operand::Form;

/// A longer row is reduced in pieces, on several tiles.
constexpr std::int64_t kLongestReducedRow = 4096;

/// Each tile finds the moments of its part of a row, and hears those of the other parts.
ValueId plan_moments(Planner& planner, ValueId x, const Layout& layout) {
  const std::int64_t values = kMomentValues * layout.grid()[kColumn];
  Layout own = layout;
  own.cuts[kColumn] = even_cuts(values, layout.grid()[kColumn], kMomentValues);
  const ValueId moments = planner.add_value(own, DType::kF32, "moments");
  planner.compute({{.kernel = Kernel::kMoments,
                    .dtype = planner.program().values[x].dtype,
                    .operands = {kFullOperand, kFullOperand}},
                   {moments, x}});
  Layout all = collapsed(layout, kColumn);
  all.cuts[kColumn] = {0, values};
  return planner.place(planner.stored(moments, {layout.shape()[kRow], values}), all);
}

/// The norm of a part of each row, given the moments of all parts.
KernelCall with_moments(KernelCall norm) {
  if (norm.kernel == Kernel::kLayerNorm) norm.kernel = Kernel::kApplyMoments;
  norm.operands[4] = kFullOperand;
  return norm;
}

/// With no gain and no bias it has no kernel of its own, and always goes by its moments.
bool is_plain_layer_norm(const KernelCall& call) {
  return call.kernel == Kernel::kLayerNorm && !call.operands[2].in_memory();
}

Cycles layer_norm_cycles(const KernelCall& whole, std::int64_t parts, const Machine& machine) {
  if (parts == 1 && !is_plain_layer_norm(whole)) return price(whole, machine).cycles;
  KernelCall call = whole;
  call.kernel = Kernel::kMoments;
  const Cycles moments = price(call, machine).cycles;
  call = with_moments(whole);
  call.inner = static_cast<std::int32_t>(parts);
  const Cycles meeting =
      empty_phase(machine) +
      gather_cycles(call.rows * parts * kMomentValues * kWordBytes, call.rows * parts);
  return moments + (parts > 1 ? meeting : 0) + price(call, machine).cycles;
}

Shape with_an_axis(const Shape& shape) { return shape.empty() ? Shape{1} : shape; }

/// From F16 to F32, or back.
Source change_type(Planner& planner, Kernel kernel, const Source& x) {
  const Source& stored = x.channels_last ? *x.channels_last : x;
  VectorOp op(planner,
              {.kernel = kernel,
               .dtype = DType::kF16,
               .operands = {Operand{.wide = x.dtype == DType::kF16}},
               .in_panels = x.channels_last != nullptr},
              with_an_axis(stored.shape));
  op.add(stored, Form::kFull);
  const Source result = op.emit(op.choose_owners());
  return x.channels_last ? as_images(planner, result, x.shape) : result.reshaped(x.shape);
}

/// Pointwise work on images stays in their panels.
Source plan_on_images(Planner& planner, Function function, std::span<const Argument> arguments,
                      const TensorType& type) {
  const Shape& shape = type.shape;
  VectorOp op(
      planner,
      {.kernel = Kernel::kPointwise, .dtype = type.dtype, .function = function, .in_panels = true},
      {shape[0], type.count() / shape[0] / shape[1], shape[1]});
  for (const Argument& argument : arguments) {
    const auto* source = std::get_if<Source>(&argument);
    op.add(source == nullptr ? argument : channels_last(planner, *source, shape));
  }
  return as_images(planner, op.emit(op.choose_owners()), shape);
}

Source plan_norm(Planner& planner, VectorOp& op, const Source& x, const Layout* where) {
  const Layout layout = where != nullptr ? *where : op.choose_owners(layer_norm_cycles);
  if (layout.grid()[kColumn] == 1 && !is_plain_layer_norm(op.call())) return op.emit(layout);
  Compute compute = op.prepare(layout);
  compute.call = with_moments(compute.call);
  compute.values[4] = plan_moments(planner, compute.values[1].value(), layout);
  compute.values[0] = planner.add_value(layout, x.dtype);
  planner.compute(compute);
  return planner.stored(*compute.values[0], x.shape);
}

}  // namespace

Layout whole_rows(const Planner& planner, const Shape& shape) {
  const Index3 rows = as_rows(shape);
  return on_first_tiles(
      Order::kRows, {Cuts{0, 1}, even_cuts(rows[kRow], planner.tiles()), Cuts{0, rows[kColumn]}});
}

Source plan_pointwise(Planner& planner, Kernel kernel, Function function,
                      std::span<const Argument> arguments, const TensorType& type) {
  const auto is_image = [&](const Argument& argument) {
    const auto* source = std::get_if<Source>(&argument);
    return source != nullptr && source->channels_last && source->shape == type.shape;
  };
  if (kernel == Kernel::kPointwise && std::ranges::any_of(arguments, is_image))
    return plan_on_images(planner, function, arguments, type);
  VectorOp op(planner, {.kernel = kernel, .dtype = type.dtype, .function = function},
              with_an_axis(type.shape));
  if (kernel == Kernel::kBiasGelu) {
    op.add(std::get<Source>(arguments[0]), Form::kFull)
        .add(std::get<Source>(arguments[1]), Form::kRow);
  } else {
    for (const Argument& argument : arguments) op.add(argument);
  }
  return op.emit(op.choose_owners()).reshaped(type.shape);
}

Source plan_conversion(Planner& planner, const Source& x, DType dtype) {
  if (x.dtype == dtype) return x;
  if (!x.is_constant()) {
    return planner.in_part(dtype == DType::kF32 ? " (to float32)" : " (to float16)",
                           [&] { return change_type(planner, Kernel::kConvert, x); });
  }
  Unplaced& constant = *x.unplaced;
  if (!constant.converted)
    constant.converted = std::make_shared<Unplaced>(Unplaced{constant.name, constant.data});
  return {x.shape, dtype, nullptr, constant.converted};
}

Source plan_rounding(Planner& planner, const Source& x) {
  return change_type(planner, Kernel::kRoundToHalf, x);
}

Source plan_running_sums(Planner& planner, const Source& x) {
  const auto [one, rows, width] = as_rows(x.shape);
  if (width <= kLongestReducedRow) {
    VectorOp op(planner, {.kernel = Kernel::kRunningSums, .dtype = x.dtype}, x.shape);
    return op.add(x, Form::kFull).emit(whole_rows(planner, x.shape));
  }
  // Each piece is summed by itself, and then gets the total of those before it.
  constexpr std::int64_t kPiece = kLongestReducedRow / 4;
  const std::int64_t pieces = ceil_div(width, kPiece);
  const auto with_zeros = [&, rows = rows](const Source& data, std::int64_t count, bool in_front) {
    if (count == 0) return data;
    const Source zeros =
        planner.constant("zero padding", {Tensor({DType::kF32, {rows, count}})}, x.dtype);
    return planner.concatenate(in_front ? std::array{zeros, data} : std::array{data, zeros}, 1);
  };
  const Source padded = with_zeros(x.reshaped({rows, width}), pieces * kPiece - width, false);
  const Source own = plan_running_sums(planner, padded.reshaped({rows, pieces, kPiece}));
  const Source totals = planner.slice(own, -1, kPiece - 1, kPiece).reshaped({rows, pieces});
  const Source before =
      plan_running_sums(planner, with_zeros(planner.slice(totals, -1, 0, pieces - 1), 1, true));
  const Source sums = plan_pointwise(
      planner, Kernel::kPointwise, Function::kAdd,
      std::array<Argument, 2>{own, before.reshaped({rows, pieces, 1})}, {x.dtype, own.shape});
  return planner.slice(sums.reshaped(padded.shape), -1, 0, width).reshaped(x.shape);
}

Source plan_select(Planner& planner, const Source& x, const Source& positions) {
  Shape shape = x.shape;
  shape.back() = positions.shape.back();
  const Layout layout = planner.spread(as_rows(shape));
  Layout whole = collapsed(layout, kColumn);  // Each tile has all of its rows to pick from.
  whole.cuts[kColumn] = {0, x.shape.back()};
  const bool shared = positions.count() != element_count(shape);
  const Operand indices{.form = shared ? Form::kRow : Form::kFull, .wide = x.dtype != DType::kF32};
  const ValueId result = planner.add_value(layout, x.dtype);
  planner.compute({{.kernel = Kernel::kSelect,
                    .dtype = x.dtype,
                    .operands = {kFullOperand, kFullOperand, indices}},
                   {result, planner.place(x, whole),
                    planner.place(positions, shared ? collapsed(layout, kRow) : layout)}});
  return planner.stored(result, shape);
}

Source plan_layer_norm(Planner& planner, const Source& x, const Source& gain, const Source& bias,
                       float epsilon) {
  VectorOp op(planner, {.kernel = Kernel::kLayerNorm, .dtype = x.dtype, .parameter = epsilon},
              x.shape);
  op.add(x, Form::kFull);
  if (!gain.is_all(1) || !bias.is_all(0)) op.add(gain, Form::kRow).add(bias, Form::kRow);
  return plan_norm(planner, op, x, nullptr);
}

Source plan_rms_norm(Planner& planner, const Source& x, const Source& gain, float epsilon,
                     const Layout* where) {
  VectorOp op(planner, {.kernel = Kernel::kRmsNorm, .dtype = x.dtype, .parameter = epsilon},
              x.shape);
  op.add(x, Form::kFull);
  if (!gain.is_all(1)) op.add(gain, Form::kRow);
  return plan_norm(planner, op, x, where);
}

Source plan_gate(Planner& planner, Function function, const Source& x, const Source& y) {
  VectorOp op(planner, {.kernel = Kernel::kGate, .dtype = x.dtype, .function = function},
              with_an_axis(x.shape));
  op.add(x, Form::kFull).add(y, Form::kFull);
  return op.emit(op.choose_owners()).reshaped(x.shape);
}

Source plan_rotation(Planner& planner, const Source& x, const Source& cosines,
                     const Source& sines) {
  const Layout layout = whole_rows(planner, x.shape);
  Layout of_angles = layout;
  Shape angles = x.shape;
  of_angles.cuts[kColumn].back() = angles.back() = cosines.shape.back();
  const ValueId result = planner.add_value(layout, x.dtype);
  planner.compute(
      {{.kernel = Kernel::kRotate,
        .dtype = x.dtype,
        .operands = {kFullOperand, kFullOperand, kFullOperand, kFullOperand}},
       {result, planner.place(x, layout), planner.place(planner.expand(cosines, angles), of_angles),
        planner.place(planner.expand(sines, angles), of_angles)}});
  return planner.stored(result, x.shape);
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
  VectorOp op(
      planner,
      {.kernel = maximum ? Kernel::kRowMax : Kernel::kRowSum, .dtype = x.dtype, .parameter = scale},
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

}  // namespace tw::ipu::mid
