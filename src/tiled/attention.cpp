#include "tiled/operators.h"

namespace tw::tiled {
namespace {

/// A kernel reads a mask along the queries. Layers that share a mask share this copy of it.
View mask_by_query(Emitter& emitter, const View& mask, const Shape& scores) {
  View distinct = mask.broadcast(scores).transposed();
  if (distinct.stride(-1) == 0) return emitter.as(DType::kF32, distinct).transposed();
  for (int axis = 0; axis < distinct.rank(); ++axis) {
    if (distinct.stride(axis) == 0) distinct.layout.shape[axis] = 1;
  }
  return emitter.with_dense_rows(distinct).transposed().broadcast(scores);
}

/// Adds an axis after that of the key heads, for the query heads that share each.
View by_group(View view, std::int64_t group, bool is_shared) {
  if (group == 1) return view;
  Shape& shape = view.layout.shape;
  Shape& strides = view.layout.strides;
  const std::int64_t step = is_shared ? 0 : strides.end()[-3];
  if (!is_shared) {
    shape.end()[-3] /= group;
    strides.end()[-3] *= group;
  }
  shape.insert(shape.end() - 2, group);
  strides.insert(strides.end() - 2, step);
  return view;
}

}  // namespace

View emit_attention(Emitter& emitter, graph::Attention form, std::span<const View> operands,
                    const Shape& shape) {
  using enum graph::Attention::Operand;
  const std::int64_t group = std::exchange(form.group, 1);
  Shape shared = shape;
  if (group != 1) shared.end()[-3] /= group;
  const auto floats = [&](int operand, const Shape& stack) {
    return emitter.as(DType::kF32, operands[operand]).over(stack);
  };
  const View query = floats(kQuery, shape);
  Attention op{form,
               by_group(query, group, false),
               by_group(floats(kKey, shared).transposed(), group, true),
               by_group(floats(kValue, shared), group, true),
               {},
               {}};
  Shape scores = shape;
  scores.back() = op.key.extent(-2);
  const auto mask = [&](int operand) {
    return by_group(mask_by_query(emitter, operands[operand], scores), group, false);
  };
  if (operands.size() > kMask) op.mask = mask(kMask);
  if (operands.size() > kKeep) op.keep = mask(kKeep);
  // Laid out as the queries are, so that joining the heads again moves nothing.
  View out = emitter.temporary({DType::kF32, shape}, axes_by_stride(query));
  emitter.add(std::move(op), by_group(out, group, false));
  return out;
}

View emit_packed_attention(Emitter& emitter, const graph::PackedAttention& form,
                           std::span<const View> operands) {
  using enum graph::PackedAttention::Operand;
  const Shape heads_first{1, 0, 2};
  const auto heads_of = [&](int operand) {
    return emitter.with_dense_rows(operands[operand]).permuted(heads_first);
  };
  PackedAttention op{form, heads_of(kQuery), heads_of(kKey), heads_of(kValue), {}};
  if (operands.size() > kBias) {
    const View bias = emitter.as_dense(DType::kF32, operands[kBias]);
    op.bias = emitter.reshaped(bias, {bias.extent(0), 1, bias.extent(1)});
  }
  View out = emitter.temporary({DType::kF32, operands[kQuery].shape()});
  emitter.add(std::move(op), out.permuted(heads_first));
  return out;
}

}  // namespace tw::tiled
