// Operators that move or convert values, and those that are left to the interpreter.

#include <algorithm>

#include "tiled/operators.h"

namespace tw::tiled {
namespace {

Box along(const Shape& shape, int axis, Range range) {
  Box box;
  for (int i = 0; i < axis; ++i) box.push_back({0, shape[i]});
  box.push_back(range);
  return box;
}

View padded(Emitter& emitter, const View& x, const Shape& pads) {
  if (std::ranges::all_of(pads, [](std::int64_t pad) { return pad == 0; })) return x;
  const std::size_t axes = pads.size() / 2;
  Shape shape = x.shape();
  Box inside = along(shape, 1, {0, shape[1]});
  for (std::size_t i = 0; i < axes; ++i) {
    inside.push_back({pads[i], shape[2 + i]});
    shape[2 + i] += pads[i] + pads[axes + i];
  }
  View result = emitter.temporary({held_as(emitter.dtype(x)), shape});
  emitter.copy(emitter.constant({}).broadcast(shape), result);
  emitter.copy(x, result.within(inside));
  return result;
}

}  // namespace

DType held_as(DType dtype) { return is_half(dtype) || dtype == DType::kBool ? DType::kF32 : dtype; }

View emit_cast(Emitter& emitter, const View& x, DType from, DType to) {
  const bool widens = held_as(from) == DType::kF32 && (to == DType::kF32 || to == DType::kF64);
  return widens ? x : emitter.as(to, x);
}

View emit_concat(Emitter& emitter, int axis, std::span<const View> parts, const TensorType& type) {
  // Images that have their channels last keep them so.
  const View& largest = *std::ranges::max_element(parts, {}, &View::count);
  const bool is_image = largest.rank() > 2 && largest.extent(1) > 1 && largest.stride(1) == 1;
  View out = emitter.temporary({held_as(type.dtype), type.shape},
                               is_image ? axes_by_stride(largest) : Shape());
  std::int64_t first = 0;
  for (const View& part : parts) {
    emitter.copy(part, out.within(along(type.shape, axis, {first, part.extent(axis)})));
    first += part.extent(axis);
  }
  return out;
}

View emit_patches(Emitter& emitter, const graph::Patches& op, const View& x, const Shape& shape) {
  const View image = padded(emitter, x, op.pads);
  const int axes = static_cast<int>(op.kernel.size());
  View windows{image.buffer, {shape, {image.stride(0)}, image.layout.offset}};
  windows.layout.shape.back() = image.extent(1);  // Now [n, position..., c], and then [kernel...].
  for (int i = 0; i < axes; ++i)
    windows.layout.strides.push_back(image.stride(2 + i) * op.strides[i]);
  windows.layout.strides.push_back(image.stride(1));
  for (int i = 0; i < axes; ++i) {
    windows.layout.shape.push_back(op.kernel[i]);
    windows.layout.strides.push_back(image.stride(2 + i) * op.dilations[i]);
  }
  return emitter.reshaped(windows, shape);
}

View emit_gather(Emitter& emitter, const graph::Gather& op, std::span<const View> operands,
                 const TensorType& type, const std::string& context) {
  using enum graph::Gather::Form;
  const std::span<const std::int64_t> data = operands[0].shape();
  const View& indices = operands[1];
  std::int64_t width = op.form == kElements ? indices.extent(-1)
                       : op.form == kSlices
                           ? element_count(data.subspan(op.axis + 1))
                           : element_count(data.subspan(op.axis + indices.extent(-1)));
  Gather gather{op, operands[0], indices, indices, context};
  if (gather.picks_values() && op.form == kSlices) width = indices.count();
  gather.data = emitter.as_dense(
      gather.picks_values() ? held_as(type.dtype) : emitter.dtype(operands[0]), operands[0]);
  if (op.form == kSlices) gather.indices = emitter.reshaped(indices, {indices.count()});
  if (op.form == kTuples) gather.indices = emitter.as_dense(emitter.dtype(indices), indices);
  View out = emitter.temporary({held_as(type.dtype), type.shape});
  emitter.add(std::move(gather), {out.buffer, dense({out.count() / width, width})});
  return out;
}

View emit_scatter(Emitter& emitter, const graph::Scatter& form, std::span<const View> operands) {
  const View& indices = operands[1];
  const View updates = emitter.as_dense(DType::kF32, operands[2]);
  const bool has_tuples = form.places.form == graph::Gather::Form::kTuples;
  const std::int64_t places = indices.count() / (has_tuples ? indices.extent(-1) : 1);
  const std::int64_t width = updates.count() / places;
  View out = emitter.temporary({DType::kF32, operands[0].shape()});
  emitter.copy(operands[0], out);
  emitter.add(Scatter{form, out.shape(), indices, updates.reshaped({places, width}).value()},
              {out.buffer, dense({out.count() / width, width})});
  return out;
}

View emit_interpreted(Emitter& emitter, const graph::Op& op, std::span<const View> operands,
                      std::span<const DType> dtypes, const TensorType& type) {
  std::vector<View> views;
  for (std::size_t i = 0; i < operands.size(); ++i)
    views.push_back(emitter.as(dtypes[i], operands[i]));
  View out = emitter.temporary({held_as(type.dtype), type.shape});
  emitter.add(Interpret{op, std::move(views)}, out);
  return out;
}

}  // namespace tw::tiled
