#include "driver/core/check.h"

#include <algorithm>
#include <set>

#include "driver/core/reference_run.h"
#include "support/agreement.h"
#include "support/error.h"

namespace tw::driver {
namespace {

/// The inputs that the model takes, which may be fewer than a package's.
NamedTensors inputs_for(const ModelSource& source, const ModelFile& model,
                        const NamedTensors& given) {
  NamedTensors inputs;
  for (const graph::InputSpec& spec : source.inputs()) {
    require(given.contains(spec.name) || spec.has_default,
            "'{}' needs input '{}', which the package does not take", model.name, spec.name);
    if (given.contains(spec.name)) inputs[spec.name] = given.at(spec.name);
  }
  graph::resolve(source.inputs(), {}, inputs);  // Refuses a wrong shape or type.
  return inputs;
}

/// The outputs that depend on a rounding to 8 bits. A last bit can move such a value by a whole
/// step, so two right results differ by that much.
std::set<std::string> rounded_outputs(const graph::Graph& model, const Backend& backend) {
  IdVector<graph::ValueId, bool> is_rounded(model.values.size());
  for (const graph::Node& node : model.nodes) {
    const auto* pointwise = node.as<graph::Pointwise>();
    is_rounded[node.outputs[0]] =
        node.as<graph::IntegerMatMul>() || node.as<graph::IntegerConv>() ||
        backend.may_round_to_int8(node.op) ||
        (pointwise != nullptr && pointwise->function == Function::kRoundToByte) ||
        std::ranges::any_of(node.inputs, [&](graph::ValueId id) -> bool { return is_rounded[id]; });
  }
  std::set<std::string> names;
  for (const graph::Output& output : model.outputs) {
    if (is_rounded[output.value]) names.insert(output.name);
  }
  return names;
}

/// Zeroes each hidden token of an output [sequences, length, ...] for which the target gave zeros.
Tensor without_skipped(const Tensor& wanted, const Tensor& found, const Tensor& mask) {
  const Shape& shape = wanted.shape();
  const bool is_by_token = (shape.size() >= 2 && Shape{shape[0], shape[1]} == mask.shape()) ||
                           (!shape.empty() && shape[0] == mask.count());
  if (!is_by_token || mask.count() == 0) return wanted;
  const std::vector<double> marks = mask.to<double>();
  const std::string zeros(wanted.bytes().size() / marks.size(), '\0');
  std::string bytes(wanted.bytes());
  for (std::size_t token = 0; token < marks.size(); ++token) {
    if (marks[token] == 0 && found.bytes().substr(token * zeros.size(), zeros.size()) == zeros)
      bytes.replace(token * zeros.size(), zeros.size(), zeros);
  }
  return {wanted.type(), std::move(bytes)};
}

}  // namespace

void CheckResult::add(const Agreement& agreement) {
  min_cosine = std::min(min_cosine, agreement.cosine);
  relative_error = std::max(relative_error, agreement.relative_error);
  max_abs_error = std::max(max_abs_error, agreement.max_abs_error);
}

CheckResult check(Backend& backend, const ModelFile& file, const NamedTensors& inputs,
                  const NamedTensors& outputs, std::optional<double> given_cosine) {
  const ModelSource source(file);
  std::optional<outer::Executor> outer = source.outer_executor();
  graph::Graph model;  // Or its last piece.
  double usual_cosine = default_min_cosine(DType::kF32);
  std::set<std::string> rounded;
  const auto run_whole = [&](const ModelSource& whole, const NamedTensors& given,
                             const graph::Decisions& decisions) {
    model = whole.import_decided(types_of(given), decisions);
    backend.round_weights(model);
    usual_cosine = std::min(usual_cosine, default_min_cosine(backend.precision_for(model)));
    rounded.merge(rounded_outputs(model, backend));
    return run_reference(model, given);
  };
  const auto run_piece = [&](const onnx::Model& piece, const NamedTensors& given) {
    return run_whole(ModelSource(piece), given, outer::decisions_among(given, piece));
  };
  const NamedTensors taken = inputs_for(source, file, inputs);
  NamedTensors reference;
  try {
    if (!outer) reference = run_whole(source, taken, {});
  } catch (const outer::Undecided& reason) {
    outer = source.outer_executor(reason);
  }
  if (outer) {
    reference = outer->run(taken, {run_piece}, backend.draws());
    rounded = source.with_dependents(std::move(rounded));
  }
  const auto cosine_for = [&](const std::string& output) {
    return given_cosine.value_or(rounded.contains(output) ? default_min_cosine(DType::kI8)
                                                          : usual_cosine);
  };
  CheckResult result;
  std::string worst_output;  // Of those that fall short.
  Agreement worst;
  const std::optional<std::string> mask = backend.skipping_mask();
  for (const auto& [name, wanted] : reference) {
    if (outer && outputs.at(name).type() != wanted.type()) {  // A rounding has changed its shape.
      result.failure = fmt::format("output '{}' is {}, but should be {}", name,
                                   to_string(outputs.at(name).type()), to_string(wanted.type()));
      return result;
    }
    require(outputs.contains(name) && outputs.at(name).type() == wanted.type(),
            "the package has no output '{}' of {}; it was compiled from another model", name,
            to_string(wanted.type()));
    const Agreement agreement =
        compare(outputs.at(name),
                mask ? without_skipped(wanted, outputs.at(name), inputs.at(*mask)) : wanted);
    result.add(agreement);
    if (!agreement.shortfall(cosine_for(name)) || agreement.loss() < worst.loss()) continue;
    worst = agreement;
    worst_output = name;
  }
  const double min_cosine = cosine_for(worst_output);
  const auto shortfall = worst.shortfall(min_cosine);
  if (!shortfall) return result;

  // A loop's body is compared in its first round only.
  NamedTensors probed;
  backend.run(inputs, {.probe = [&](const std::string& name,
                                    const Tensor& value) { probed.try_emplace(name, value); },
                       .repeats_draws = true});
  std::optional<std::string> cause;
  std::set<const onnx::Model*> searched;
  const auto search_piece = [&](const onnx::Model& piece, const NamedTensors& given) {
    NamedTensors results = run_piece(piece, given);
    if (!cause && searched.insert(&piece).second)
      cause = first_divergence(model, given, probed, worst_output, min_cosine);
    return results;
  };
  if (outer) {
    outer->run(taken, {search_piece}, backend.draws());
  } else {
    cause = first_divergence(model, inputs, probed, worst_output, min_cosine);
  }
  result.failure = fmt::format("output '{}' {}", worst_output, *shortfall);
  if (cause || !outer) *result.failure += "; " + cause.value_or(kNoDivergence);
  return result;
}

}  // namespace tw::driver
