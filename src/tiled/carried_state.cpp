// A decoder's recurrent layers.

#include "tiled/operators.h"

namespace tw::tiled {

OpenOperator open_causal_conv(const graph::CausalConv& form, std::span<const View> operands) {
  const Shape& shape = operands[0].shape();
  return {dense(shape), shape,
          [form, x = operands[0], taps = operands[1]](Emitter& emitter, Expression steps,
                                                      const View& out) {
            emitter.carry_state(form.state, (taps.extent(0) - 1) * taps.extent(1));
            emitter.add(CausalConv{form, emitter.with_dense_rows(x), emitter.with_dense_rows(taps),
                                   std::move(steps)},
                        out);
          }};
}

View emit_linear_attention(Emitter& emitter, const graph::LinearAttention& form,
                           std::span<const View> operands) {
  using enum graph::LinearAttention::Operand;
  const Shape& shape = operands[kValue].shape();
  const std::int64_t key_heads = operands[kKey].extent(1);
  const std::int64_t group = shape[1] / key_heads;
  // From [rows, heads or key heads, size].
  const auto by_group = [&](const View& view) {
    const std::int64_t size = view.rank() == 3 ? view.extent(2) : 1;
    return emitter.reshaped(view, {shape[0], key_heads, view.extent(1) / key_heads, size})
        .broadcast({shape[0], key_heads, group, size})
        .permuted({1, 2, 0, 3});
  };
  const auto operand = [&](int index) {
    return by_group(emitter.with_dense_rows(operands[index]));
  };
  LinearAttention op{form, operand(kQuery), operand(kKey), operand(kValue), operand(kDecay), {}};
  if (operands.size() > kRate) op.rate = operand(kRate);
  emitter.carry_state(form.state, shape[1] * operands[kKey].extent(2) * shape[2]);
  View out = emitter.temporary({DType::kF32, shape});
  emitter.add(std::move(op), by_group(out));
  return out;
}

}  // namespace tw::tiled
