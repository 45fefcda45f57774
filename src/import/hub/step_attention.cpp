// A decoder's layers of attention.

#include "import/hub/step_builder.h"

namespace tw::hub {

using graph::Term;

/// From [rows, width] to [rows, heads, size], through a norm.
Term StepBuilder::as_heads(std::string_view norm_module, Term x, const Layer& layer) {
  const graph::Dims shape{x.dims()[0], x.dims()[1] / layer.head_size, layer.head_size};
  return a_.has_norms_across_heads ? norm(norm_module, x).reshape(shape)
                                   : norm(norm_module, x.reshape(shape));
}

Term StepBuilder::rotated(const char* title, Term x, const Layer& layer) {
  if (!layer.rotates) return x;
  enter(title, "Rotary");
  const auto [cosines, sines] = layer.slides ? angles_.back() : angles_.front();
  return term(b_.add(graph::Rotary{.interleaved = a_.rotates_neighbours}, {x, cosines, sines}));
}

Term StepBuilder::attend(Term x, int index) {
  const Layer& layer = a_.layers[index];
  const graph::Dim rows = x.dims()[0];
  const std::int64_t size = layer.head_size;
  Shape widths{a_.heads * size * (a_.gates_attention ? 2 : 1)};
  widths.resize(layer.shares_cache_of        ? 1
                : layer.takes_keys_as_values ? 2
                                             : 3,
                layer.kv_heads * size);
  const std::vector<Term> parts =
      linears(m_.joint_qkv.empty() ? std::span<const std::string_view>(m_.qkv)
                                   : std::span(&m_.joint_qkv, 1),
              x, widths, a_.has_qkv_bias);
  const auto half_of_heads = [&](std::int64_t first) {
    return parts[0].reshape({rows, a_.heads, 2 * size}).slice(2, first, size);
  };
  const Term queries = rotated("queries",
                               a_.gates_attention ? norm(m_.query_norm, half_of_heads(0))
                                                  : as_heads(m_.query_norm, parts[0], layer),
                               layer);
  if (!layer.shares_cache_of) {
    const Term keys = rotated("keys", as_heads(m_.key_norm, parts[1], layer), layer);
    const Term values = as_heads({}, parts.back(), layer);
    caches_.emplace(index, Cache{static_cast<int>(caches_.size()), keys,
                                 a_.normalizes_values ? plain_norm(values) : values});
  }

  const Cache& cache = caches_.at(layer.shares_cache_of.value_or(index));
  std::vector<ValueId> operands{queries, cache.keys, cache.values};
  if (layer.slides) operands.push_back(first_keys_.value());
  if (!m_.sinks.empty()) operands.push_back(listed(m_.sinks, a_.heads));
  enter("attention", "Attention");
  Term heads = term(b_.add(graph::CachedAttention{cache.number, layer.scale, a_.score_cap,
                                                  layer.slides ? a_.window : 0, !m_.sinks.empty()},
                           operands));
  if (a_.gates_attention) heads = half_of_heads(size).apply(Function::kSigmoid) * heads;
  return heads.merged_from(1);
}

}  // namespace tw::hub
