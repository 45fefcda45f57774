// A decoder's MLPs and mixtures of experts.

#include "import/hub/step_builder.h"

namespace tw::hub {

using graph::Term;

Term StepBuilder::feed_forward(Term x, Term normal, const Layer& layer) {
  if (!layer.has_experts) return mlp(normal, layer.hidden);
  const Term shares = route(x, normal);
  const Term mixed =
      norm(m_.experts_out_norm,
           experts(m_.experts_norm.empty() ? normal : norm(m_.experts_norm, x), shares));
  if (layer.hidden == 0) return mixed;
  const Term dense = norm(m_.dense_out_norm, mlp(normal, layer.hidden));
  if (m_.dense_gate.empty()) return dense + mixed;
  enter(m_.dense_gate, "Linear");
  const Term gate = (normal * listed(m_.dense_gate, a_.width, ".weight")).sum();
  return dense * gate.apply(Function::kSigmoid) + mixed;
}

Term StepBuilder::mlp(Term x, std::int64_t hidden) {
  const auto active = [&](Term y) { return term(activated(a_.activation, y)); };
  if (m_.has_gate_in_up) {
    const std::vector<Term> both = linears({&m_.up, 1}, x, {hidden, hidden}, a_.has_mlp_bias);
    x = active(both[0]) * both[1];
  } else if (!m_.gate.empty()) {
    const Term gate = active(linear(m_.gate, x, hidden, a_.has_mlp_bias));
    x = gate * linear(m_.up, x, hidden, a_.has_mlp_bias);
  } else {
    x = active(linear(m_.up, x, hidden, a_.has_mlp_bias));
  }
  return linear(m_.down, x, a_.width, a_.has_mlp_bias);
}

Term StepBuilder::route(Term x, Term normal) {
  const Architecture::Mixture& mixture = a_.mixture;
  const std::string_view module = m_.experts[0].router;
  enter(module, "Router");
  if (!m_.router_gain.empty())
    normal = plain_norm(x, 1 / std::sqrt(static_cast<float>(a_.width))) *
             listed(m_.router_gain, a_.width);
  const Term scores = linear(module, normal, mixture.experts, mixture.form.has_biases);
  const Term shares = term(b_.add(graph::Route{mixture.form.count, mixture.normalizes}, {scores}));
  return m_.expert_scales.empty() ? shares : shares * listed(m_.expert_scales, mixture.experts);
}

Term StepBuilder::experts(Term x, Term shares) {
  const Architecture::Mixture& mixture = a_.mixture;
  const ExpertModules& own = m_.experts[0];
  graph::Experts form = mixture.form;
  if (!own.gate.empty()) form.gate = graph::Experts::Gate::kApart;
  if (own.gate.empty() && form.gate == graph::Experts::Gate::kApart)
    form.gate = graph::Experts::Gate::kFirstHalf;

  enter("experts", "Experts");
  std::vector<ValueId> operands{x, shares};
  std::vector<ValueId> biases;
  const auto add_stack = [&](std::string_view name, std::int64_t outputs, std::int64_t inputs) {
    operands.push_back(mixture.has_inputs_first
                           ? b_.swap_axes(parameter(name, {mixture.experts, inputs, outputs}), 1, 2)
                           : parameter(name, {mixture.experts, outputs, inputs}));
    if (!form.has_biases) return;
    const bool is_module = name.ends_with(".weight");
    const Tensor bias = vector(is_module ? name.substr(0, name.rfind('.')) : name,
                               is_module ? ".bias" : "_bias", mixture.experts * outputs);
    biases.push_back(b_.constant(bias.reshaped({mixture.experts, outputs})));
  };
  add_stack(own.up, own.gate.empty() ? 2 * mixture.hidden : mixture.hidden, a_.width);
  add_stack(own.down, a_.width, mixture.hidden);
  if (!own.gate.empty()) add_stack(own.gate, mixture.hidden, a_.width);
  operands.insert(operands.end(), biases.begin(), biases.end());
  return term(b_.add(form, operands));
}

}  // namespace tw::hub
