// What a decoder's attention adds: rotating, and the cache.

#include "tiled/operators.h"

namespace tw::tiled {
namespace {

/// From [rows, heads, size] to [heads, rows, size].
View by_head(const View& view) { return view.permuted({1, 0, 2}); }

}  // namespace

View emit_rotation(Emitter& emitter, const graph::Rotary& form, std::span<const View> operands) {
  const View x = emitter.with_dense_rows(operands[0]);
  Shape angles = x.shape();
  angles.back() = operands[1].extent(-1);
  const auto as_stack = [](View view) {
    if (view.rank() > 1) return view;
    return view.broadcast({1, view.extent(0)});
  };
  const auto spread = [&](const View& view) {
    return as_stack(emitter.with_dense_rows(view).broadcast(angles));
  };
  Rotation op{form, as_stack(x), spread(operands[1]), spread(operands[2])};
  View out = emitter.temporary({DType::kF32, x.shape()});
  emitter.add(std::move(op), as_stack(out));
  return out;
}

View emit_cached_attention(Emitter& emitter, const graph::CachedAttention& form,
                           std::span<const View> operands, const Shape& shape) {
  using enum graph::CachedAttention::Operand;
  const auto heads_of = [&](int operand) {
    return by_head(emitter.with_dense_rows(operands[operand]));
  };
  const std::int64_t heads = operands[kKey].extent(1);
  std::optional<View> cache = emitter.known_cache(form.layer);
  if (!cache) {
    cache = emitter.cache(form.layer, {heads, operands[kKey].extent(2), shape[2], form.window});
    emitter.add(Append{heads_of(kKey), heads_of(kValue)}, *cache);
  }

  // From [rows, query heads, size] to [heads, rows, group, size].
  const auto by_group = [&](const View& view) {
    return emitter.reshaped(view, {shape[0], heads, shape[1] / heads, view.extent(2)})
        .permuted({1, 0, 2, 3});
  };
  PagedAttention op{form, by_group(emitter.with_dense_rows(operands[kQuery])), *cache, {}};
  if (form.has_sinks) {
    op.sinks = emitter.as_dense(DType::kF32, operands.back()).reshaped({heads, shape[1] / heads});
    operands = operands.first(operands.size() - 1);
  }
  if (operands.size() > kFirstKey)
    op.first_keys = emitter.as_dense(DType::kI64, operands[kFirstKey]);
  View out = emitter.temporary({DType::kF32, shape});
  emitter.add(std::move(op), by_group(out));
  return out;
}

}  // namespace tw::tiled
