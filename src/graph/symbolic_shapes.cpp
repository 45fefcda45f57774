#include "graph/symbolic_shapes.h"

#include "support/error.h"
#include "support/overloaded.h"

namespace tw::graph {
namespace {

Dims gathered_dims(const Gather& op, const Dims& data, Dims shape) {
  if (op.form == Gather::Form::kSlices) {
    shape.insert(shape.begin(), data.begin(), data.begin() + op.axis);
    shape.insert(shape.end(), data.begin() + op.axis + 1, data.end());
  } else if (op.form == Gather::Form::kTuples) {
    const std::int64_t indexed = op.axis + shape.back().pinned();
    shape.pop_back();
    shape.insert(shape.end(), data.begin() + indexed, data.end());
  }
  return shape;
}

/// [n, position...]
Dims window_dims(const Patches& op, const Dims& x) {
  const std::size_t axes = op.kernel.size();
  Dims shape{x[0]};
  for (std::size_t i = 0; i < axes; ++i) {
    const std::int64_t span = (op.kernel[i] - 1) * op.dilations[i] + 1;
    shape.push_back((x[2 + i] + (op.pads[i] + op.pads[axes + i] - span)) / op.strides[i] + 1);
  }
  return shape;
}

Dims with_shared_heads(Dims stack, std::int64_t group) {
  if (group != 1) stack.end()[-3] = stack.end()[-3] * group;
  return stack;
}

}  // namespace

Dims product_dims(const Dims& left, const Dims& right) {
  Dims shape =
      broadcast_dims(Dims(left.begin(), left.end() - 2), Dims(right.begin(), right.end() - 2));
  shape.push_back(left.end()[-2]);
  shape.push_back(right.back());
  return shape;
}

Dims result_dims(const Op& op, const Dims& sizes, std::span<const Dims> in) {
  const auto first_sizes = [&](const Shape& shape) {
    return Dims(sizes.begin(), sizes.begin() + std::ssize(shape));
  };
  Dims shape = in.empty() ? Dims() : in[0];  // Many operators keep it.
  match(
      op,
      [&](const Pointwise&) {
        for (const Dims& other : in.subspan(1)) shape = broadcast_dims(shape, other);
      },
      [&](const Reshape& o) { shape = first_sizes(o.shape); },
      [&](const Strided& o) { shape = first_sizes(o.shape); },
      [&](const Generate& o) { shape = first_sizes(o.shape); },
      [&](const Concat& o) {
        for (const Dims& other : in.subspan(1)) shape[o.axis] = shape[o.axis] + other[o.axis];
      },
      [&](const Gather& o) { shape = gathered_dims(o, in[0], in[1]); },
      [&](const Patches& o) {
        shape = window_dims(o, in[0]);
        shape.push_back(in[0][1] * element_count(o.kernel));
      },
      [&](const Conv& o) {
        shape = window_dims(o.window, in[0]);
        shape.insert(shape.begin() + 1, in[1][0]);
      },
      [&](const IntegerConv& o) {
        shape = window_dims(o.conv.window, in[0]);
        shape.insert(shape.begin() + 1, in[IntegerConv::kBytes][0]);
      },
      [&](const Resample& o) { shape[o.axis] = sizes[0]; },
      [&](const Recurrent&) { shape.back() = in[Recurrent::kFirstState].back(); },
      [&](const Pool& o) {
        shape = window_dims(o.window, in[0]);
        shape.insert(shape.begin() + 1, in[0][1]);
      },
      [&](const Sort& o) { shape.back() = o.count; },
      [&](const MatMul&) { shape = product_dims(in[0], in[1]); },
      [&](const Attention& o) {
        shape = product_dims(product_dims(in[0], with_shared_heads(in[1], o.group)),
                             with_shared_heads(in[2], o.group));
      },
      [&](const QuantizedMatMul&) { shape.back() = in[QuantizedMatMul::kCodes][0]; },
      [&](const CachedAttention&) { shape.back() = in[CachedAttention::kValue].back(); },
      [&](const IntegerMatMul&) { shape = product_dims(in[0], in[IntegerMatMul::kRight]); },
      [&](const ByteRange&) { shape = {2}; }, [&](const Reduce&) { shape.back() = 1; },
      [&](const LinearAttention&) { shape = in[LinearAttention::kValue]; },
      [](const Repeat&) { throw InternalError("a Repeat has no symbolic shapes"); },
      [](const OneOf<Cast, CumSum, Softmax, Norm, Rotary, Scatter, Overwrite, PackedAttention,
                     Route, Experts, CausalConv> auto&) {});
  return shape;
}

}  // namespace tw::graph
