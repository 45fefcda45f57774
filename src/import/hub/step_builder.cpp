#include "import/hub/step_builder.h"

#include <numeric>

#include "graph/decompose.h"

namespace tw::hub {

using graph::Term;

graph::Graph StepBuilder::build(std::int64_t rows, std::int64_t picked_rows) && {
  const ValueId tokens = b_.input("tokens", {DType::kI64, {rows}});
  const ValueId picked = b_.input("picked", {DType::kI64, {picked_rows}});
  add_positional_inputs(rows);

  Term x =
      times(term(lookup(tables_.embedding, {a_.vocabulary, a_.width}, tokens)), a_.embedding_scale);
  prefix_ = tables_.root;
  if (positions_) x = x + term(lookup(m_.positions, {a_.context, a_.width}, *positions_));
  if (a_.layer_input_width > 0) layer_inputs_ = layer_inputs(tokens, x);
  for (int layer = 0; layer < std::ssize(a_.layers); ++layer) {
    prefix_ = fmt::format("{}{}.{}.", tables_.root, m_.layers, layer);
    // After the last layer has mixed the tokens, only the rows that are picked matter.
    const bool narrows = layer + 1 == std::ssize(a_.layers) && picked_rows < rows;
    x = block(x, layer, narrows ? std::optional(picked) : std::nullopt);
  }
  b_.output("logits", logits(x));
  return std::move(b_).finish();
}

void StepBuilder::add_positional_inputs(std::int64_t rows) {
  for (const Rope& rope : a_.ropes) {
    const TensorType type{DType::kF32, {rows, 1, std::ssize(rope.frequencies)}};
    const std::string suffix = angles_.empty() ? "" : std::to_string(angles_.size() + 1);
    angles_.push_back({b_.input("cosines" + suffix, type), b_.input("sines" + suffix, type)});
  }
  if (!m_.positions.empty()) positions_ = b_.input("positions", {DType::kI64, {rows}});
  if (a_.window > 0) first_keys_ = b_.input("first_keys", {DType::kI64, {rows}});
}

Term StepBuilder::layer_inputs(ValueId tokens, Term embedded) {
  const LayerInputModules& own = m_.layer_input;
  const std::int64_t all = std::ssize(a_.layers) * a_.layer_input_width;
  const graph::Dims shape{embedded.dims()[0], std::ssize(a_.layers), a_.layer_input_width};
  const Term found = term(lookup(own.embedding, {a_.layer_input_vocabulary, all}, tokens));
  const Term projected = times(linear(own.projection, embedded, all), 1 / std::sqrt(a_.width));
  return times(norm(own.norm, projected.reshape(shape)) +
                   times(found.reshape(shape), std::sqrt(a_.layer_input_width)),
               std::sqrt(0.5));
}

Term StepBuilder::block(Term x, int index, std::optional<ValueId> picked) {
  using enum Architecture::Mixer;
  const Layer& layer = a_.layers[index];
  const auto narrowed = [&](Term y) { return picked ? term(rows_of(y, *picked)) : y; };
  const Term normal = norm(m_.attention_norm, x);
  const Term mixed = narrowed(layer.mixer == kAttention   ? attend(normal, index)
                              : layer.mixer == kShortConv ? short_conv(normal)
                              : layer.mixer == kMamba     ? mamba(normal)
                                                          : delta_net(normal));
  const Term projected = layer.mixer == kAttention
                             ? linear(m_.attention_out, mixed, a_.width, a_.has_out_bias)
                             : linear(m_.recurrent.out, mixed, a_.width, a_.recurrence.has_bias);
  x = narrowed(x);
  x = x + times(norm(m_.attention_out_norm, projected), a_.residual_scale);
  const Term fed = feed_forward(x, a_.is_parallel ? narrowed(normal) : norm(m_.mlp_norm, x), layer);
  x = x + times(norm(m_.mlp_out_norm, fed), a_.residual_scale);
  if (layer_inputs_) {
    const LayerInputModules& own = m_.layer_input;
    const Term given = narrowed(term(*layer_inputs_).at(1, index));
    const Term gate = term(activated(a_.activation, linear(own.gate, x, a_.layer_input_width)));
    x = x + norm(own.out_norm, linear(own.out, gate * given, a_.width));
  }
  return m_.layer_scale.empty() ? x : times(x, vector(m_.layer_scale, "", 1).span<float>()[0]);
}

Term StepBuilder::logits(Term x) {
  prefix_ = tables_.root;
  x = norm(m_.final_norm, x);
  prefix_.clear();
  enter(m_.head, "Linear");
  x = x.matmul(b_.swap_axes(matrix(tables_.head, {a_.vocabulary, a_.width}), 0, 1));
  if (a_.has_logit_bias) x = x + listed(m_.head, a_.vocabulary, ".bias");
  x = times(x, a_.logit_scale);
  return a_.logit_cap > 0 ? times(times(x, 1 / a_.logit_cap).apply(Function::kTanh), a_.logit_cap)
                          : x;
}

Term StepBuilder::times(Term x, double factor) { return term(scaled(b_, x, factor)); }

Term StepBuilder::linear(std::string_view module, ValueId x, std::int64_t outputs, bool has_bias) {
  return term(LayerBuilder::linear(module, x, outputs, has_bias, a_.has_inputs_first));
}

std::vector<Term> StepBuilder::linears(std::span<const std::string_view> modules, Term x,
                                       const Shape& outputs, bool has_bias) {
  const bool is_joint = modules.size() == 1 || modules[1].empty();
  if (is_joint) x = linear(modules[0], x, std::reduce(outputs.begin(), outputs.end()), has_bias);
  std::vector<Term> parts;
  for (std::int64_t i = 0, first = 0; i < std::ssize(outputs); first += outputs[i++])
    parts.push_back(is_joint ? x.slice(1, first, outputs[i])
                             : linear(modules[i], x, outputs[i], has_bias));
  return parts;
}

Term StepBuilder::norm(std::string_view module, Term x) {
  if (module.empty()) return x;
  const bool centred = a_.norm == Architecture::Norm::kLayer;
  return term(normalized(module, x, {a_.epsilon, centred}, centred,
                         a_.norm == Architecture::Norm::kRmsPlusOne ? 1 : 0));
}

Term StepBuilder::plain_norm(Term x, float gain, std::optional<float> epsilon) {
  const TensorType row{DType::kF32, {b_.shape(x).back()}};
  return term(b_.add(graph::Norm{epsilon.value_or(a_.epsilon), false},
                     {x, b_.constant(Tensor::filled(row, gain)), b_.constant(Tensor(row))}));
}

Term StepBuilder::listed(std::string_view name, std::int64_t size, const char* suffix) {
  return term(b_.constant(vector(name, suffix, size)));
}

}  // namespace tw::hub
