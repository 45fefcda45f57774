#include "targets/ipu21/compile/compile.h"

#include <algorithm>
#include <set>

#include "graph/serialize.h"
#include "passes/passes.h"
#include "reference/interpreter.h"
#include "support/json.h"
#include "targets/ipu21/calibrate/weight_scales.h"
#include "targets/ipu21/compile/compiler.h"
#include "targets/ipu21/emit/annotate.h"
#include "targets/ipu21/mid/multiplies.h"

namespace tw::ipu {
namespace {

/// Empty unless the device has some of the model's float64 values, which it holds in fewer bits.
std::string float64_model(const graph::Graph& model, const graph::Graph& device) {
  constexpr std::size_t kMostBytes = 1 << 30;  // Half of what a package's tables can hold.
  const auto is_float64 = [](const graph::Value& x) { return x.type.dtype == DType::kF64; };
  if (std::ranges::none_of(device.values, is_float64)) return {};
  std::string bytes = graph::serialize(model);
  require(bytes.size() <= kMostBytes,
          "a model with float64 is past the limit of 1 GiB\n  help: export it in float32");
  return bytes;
}

emit::Interface interface_of(const graph::Graph& model, const passes::Partition& partition) {
  emit::Interface result{graph::serialize(partition.host),
                         {},
                         model.defaulted_inputs,
                         float64_model(model, partition.device)};
  for (std::size_t i = 0; i < model.outputs.size(); ++i) {
    const auto [on_host, index] = partition.results[i];
    result.outputs.push_back(
        {model.outputs[i].name, model.type(model.outputs[i].value), on_host ? index : -1});
  }
  return result;
}

/// What the host program gives the device for each sample.
std::vector<calibrate::Sample> device_samples(const passes::Partition& partition,
                                              const std::vector<calibrate::Sample>& samples) {
  std::vector<calibrate::Sample> prepared;
  for (const calibrate::Sample& sample : samples) {
    prepared.push_back(reference::run_unrounded(partition.host, sample));
    prepared.back().resize(partition.device.inputs.size());
  }
  return prepared;
}

/// The operators of the `rolled` graph. A plan from another version may also have choices, which
/// are moot, for a node that is now fused or on the host, or for a Repeat that starts elsewhere.
/// Only a later layer of a Repeat is left out, since whoever names one expects it to count.
std::set<std::string> nameable_operators(const graph::Graph& model, const graph::Graph& unrolled,
                                         const graph::Graph& rolled) {
  std::set<std::string> names;
  for (const graph::Node& node : model.nodes)
    names.insert({valid_utf8(node.origin.name), valid_utf8("repeat from " + node.origin.name)});
  for (const graph::Node& node : unrolled.nodes) names.erase(valid_utf8(node.origin.name));
  for (const auto& [node, name] : mid::operator_names(rolled)) names.insert(name);
  for (const graph::Output& output : model.outputs) names.insert(output.name);
  return names;
}

passes::Partition partition_legal(const graph::Graph& legal, DType precision, DType own) {
  passes::Partition partition = passes::split_host(passes::prepare_convolutions(legal));
  if (precision != DType::kF32)
    partition.device = passes::keep_range(std::move(partition.device), own);
  return partition;
}

std::optional<mid::Decoding> with_prompt_rolled(const CompileOptions& options) {
  if (!options.decoding) return {};
  options.progress("compiling: the prompt's graph");
  const auto& [cache, chunk_tokens, prompt] = *options.decoding;
  return mid::Decoding{cache, chunk_tokens,
                       rolled(partition_for(prompt, options.precision).device)};
}

}  // namespace

passes::Partition partition_for(const graph::Graph& model, DType precision) {
  return partition_legal(passes::legalize(model, mid::supports), precision, own_precision(model));
}

graph::Graph rolled(const graph::Graph& device) {
  return passes::roll_layers(passes::merge_projections(device));
}

DType own_precision(const graph::Graph& model) {
  std::int64_t halves = 0;
  for (const graph::Value& value : model.values) {
    if (is_float(value.type.dtype))
      halves += is_half(value.type.dtype) ? value.type.count() : -value.type.count();
  }
  return halves > 0 ? DType::kF16 : DType::kF32;
}

void Compiler::check_operators(const Plan& plan) const {
  for (const auto& [question, answer] : plan.choices) {
    // A part of an operator has its name, and then the part in brackets. Parts may have parts.
    std::string name = question.op;
    while (!nameable_.contains(name) && name.find(" (") != std::string::npos)
      name.resize(name.rfind(" ("));
    require(nameable_.contains(name),
            "the plan names operator '{}', which this model does not have\n"
            "  help: --save-plan writes every name; layers that repeat go by those of the first",
            question.op);
  }
}

Compiler::Compiler(const graph::Graph& model, const CompileOptions& options)
    : options_(options),
      stages_(options),
      decoding_(with_prompt_rolled(options)),
      search_(graph_, decoding(), calibration_.products, options, stages_) {
  const Target& target = options.target;
  require(target.tiles >= kFewestTiles && target.tiles <= kChipTiles,
          "cannot use {} tiles; give a count from {} to {}", target.tiles, kFewestTiles,
          kChipTiles);
  require(options.effort >= 0 && options.effort <= kMostEffort,
          "--effort is {}, but must be from 0 to {}", options.effort, kMostEffort);
  passes::Partition partition;
  graph_ = stages_.run("graph", [&] {
    const CacheSize cache = decoding_ ? decoding_->cache : CacheSize();
    const graph::Graph legal = passes::legalize(model, mid::supports);
    multiplies_ = mid::multiplies_in(legal, cache);
    partition = partition_legal(legal, options.precision, own_precision(model));
    mid::check_weights_fit(partition.device, target, options.precision, cache);
    return rolled(partition.device);
  });
  interface_ = interface_of(model, partition);
  nameable_ = nameable_operators(model, partition.device, graph_);
  check_operators(options.plan);
  if (options.precision != DType::kF8) return;

  const mid::Choices pinned(options.plan.choices.begin(), options.plan.choices.end());
  if (decoding_) {
    calibration_.products = calibrate::scale_weights(graph_, pinned);
    return;
  }
  invariant(!options.samples.empty(), "FP8 needs a sample to calibrate on");
  mid::plan(graph_, target, {DType::kF8});  // Refuses what the device cannot run.
  calibration_ = calibrate::calibrate(graph_, device_samples(partition, options.samples), target,
                                      pinned, options.evaluate, options.progress);
}

Compilation Compiler::emit(const Build& built) {
  invariant(!built.borrows_rows, "rows that were made for other addresses cannot be emitted");
  const mid::Program& plan = built.candidate.plan;
  stages_.dump("mid", plan);
  stages_.dump("low", built.program);
  stages_.dump("place", built.placement, built.program, plan);
  stages_.dump("exchange", built.schedule, built.program);
  Compilation result{stages_.run("emit",
                                 [&] {
                                   return emit::emit(plan, built.program, built.placement,
                                                     built.schedule, interface_);
                                 }),
                     {{}, built.candidate.lowering.most_fragments},
                     {},
                     calibration_,
                     search_.plans_estimated(),
                     search_.plans_scheduled()};
  result.package.multiplies = multiplies_;
  result.package.estimated_cycles = built.candidate.estimate.cycles;
  result.package.notes = emit::annotate(plan, built.candidate.estimate, built.program,
                                        built.placement, built.schedule);
  mid::Choices made;
  for (const mid::Decision& decision : plan.decisions) {
    made[decision.question] = decision.chosen.answer;
    result.plan.choices.emplace_back(decision.question, decision.chosen.answer);
    if (decision.question.aspect == Aspect::kPrecision &&
        decision.chosen.answer == mid::Answer(DType::kF16))
      result.package.f16_products.push_back(decision.question.op);
  }
  for (const auto& [question, answer] : options_.plan.choices) {
    if (!made.contains(question) || made.at(question) != answer)
      result.unused_choices.push_back(question);
  }
  return result;
}

Forecast forecast(const graph::Graph& model, const CompileOptions& options) {
  Compiler compiler(model, options);
  return {compiler.search().run().cycles, compiler.calibrated_cosine()};
}

Compilation compile(const graph::Graph& model, const CompileOptions& options) {
  Compiler compiler(model, options);
  return compiler.emit(compiler.search().run());
}

}  // namespace tw::ipu
