// A decoder's recurrent layers.

#include "import/hub/step_builder.h"

namespace tw::hub {

using graph::Term;

Term StepBuilder::convolved(Term x) {
  const std::string_view module = m_.recurrent.conv;
  const Shape by_channel{b_.shape(x)[1], a_.recurrence.taps};
  enter(module, "Conv1d");
  const Tensor taps = read_strided(vector(module, ".weight", element_count(by_channel)),
                                   transposed(by_channel, {1, 0}));
  x = term(b_.add(graph::CausalConv{states_++}, {x, b_.constant(taps)}));
  return a_.recurrence.has_conv_bias ? x + listed(module, by_channel[0], ".bias") : x;
}

Term StepBuilder::decays(Term steps) {
  Tensor speeds = vector(m_.recurrent.decay, "", a_.recurrence.heads).part(0, a_.recurrence.heads);
  if (a_.recurrence.has_log_of_decay) {
    for (float& speed : speeds.mutable_span<float>()) speed = -std::exp(speed);
  }
  return (steps * term(b_.constant(speeds))).apply(Function::kExp);
}

/// LFM2's: a convolution between two gates.
Term StepBuilder::short_conv(Term x) {
  const std::vector<Term> parts =
      linears({&m_.recurrent.in, 1}, x, Shape(3, a_.width), a_.recurrence.has_bias);
  return convolved(parts[0] * parts[2]) * parts[1];
}

/// Mamba-2 (Dao and Gu, 2024). Its B is the key, and its C the query.
Term StepBuilder::mamba(Term x) {
  const Architecture::Recurrence& r = a_.recurrence;
  const RecurrentModules& own = m_.recurrent;
  const graph::Dim rows = x.dims()[0];
  const std::int64_t inner = r.heads * r.value_size;
  const std::int64_t keys = r.key_heads * r.key_size;
  const std::vector<Term> parts =
      linears({&own.in, 1}, x, {inner, inner + 2 * keys, r.heads}, r.has_bias);
  const Term smooth = term(activated(a_.activation, convolved(parts[1])));

  enter("mamba", "Mamba2");
  const auto key_heads = [&](std::int64_t first) {
    return smooth.slice(1, first, keys).reshape({rows, r.key_heads, r.key_size});
  };
  Term steps = softplus(parts[2] + listed(own.step_bias, r.heads));
  if (r.step_limits != Architecture::Recurrence().step_limits)
    steps = steps.clamp(r.step_limits[0], r.step_limits[1]);
  const Term values = smooth.slice(1, 0, inner).reshape({rows, r.heads, r.value_size});
  const Term scanned =
      term(b_.add(graph::LinearAttention{states_++}, {key_heads(inner + keys), key_heads(inner),
                                                      values * steps.widened(2), decays(steps)}));
  const Term sum = values * listed(own.skip, r.heads).widened(1) + scanned;
  const Term gated = parts[0].apply(Function::kSilu) * sum.merged_from(1);
  if (r.key_heads == 1) return norm(own.norm, gated);
  enter(own.norm, "Norm");
  return plain_norm(gated.reshape({rows, r.key_heads, inner / r.key_heads})).merged_from(1) *
         listed(own.norm, inner, ".weight");
}

/// A gated delta net (Yang, Kautz and Hatamizadeh, 2024), as Qwen3.5 has it.
Term StepBuilder::delta_net(Term x) {
  constexpr float kLeastSquaredLength = 1e-6F;
  const Architecture::Recurrence& r = a_.recurrence;
  const RecurrentModules& own = m_.recurrent;
  const graph::Dim rows = x.dims()[0];
  const std::int64_t inner = r.heads * r.value_size;
  const std::int64_t keys = r.key_heads * r.key_size;
  const std::vector<Term> small = linears(std::array{own.rate, own.step}, x, {r.heads, r.heads});
  const Term rates = small[0].apply(Function::kSigmoid);
  const Term decay = decays(softplus(small[1] + listed(own.step_bias, r.heads)));
  const std::vector<Term> parts =
      linears(std::array{own.in, own.gate}, x, {2 * keys + inner, inner});
  const Term smooth = term(activated(a_.activation, convolved(parts[0])));

  enter("delta_net", "GatedDeltaNet");
  // Keys get a length of 1, and queries one over the root of their size.
  const auto size = static_cast<float>(r.key_size);
  const auto key_heads = [&](std::int64_t first, float gain) {
    const Term heads =
        plain_norm(smooth.slice(1, first, keys).reshape({rows, r.key_heads, r.key_size}), gain,
                   kLeastSquaredLength / size);
    if (!r.alternates_key_heads) return heads;
    return heads.widened(1)
        .expand({rows, r.heads / r.key_heads, r.key_heads, r.key_size})
        .reshape({rows, r.heads, r.key_size});
  };
  const graph::Dims by_head{rows, r.heads, r.value_size};
  const ValueId scanned = b_.add(graph::LinearAttention{states_++},
                                 {key_heads(0, 1 / size), key_heads(keys, 1 / std::sqrt(size)),
                                  smooth.slice(1, 2 * keys, inner).reshape(by_head), decay, rates});
  const Term normal = term(normalized(own.norm, scanned, {a_.epsilon, false}, false));
  return parts[1].apply(Function::kSilu) * normal.merged_from(1);
}

}  // namespace tw::hub
