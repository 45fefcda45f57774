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

Package host_side(const graph::Graph& model, const passes::Partition& partition) {
  Package package;
  package.host_program = graph::serialize(partition.host);
  package.float64_model = float64_model(model, partition.device);
  package.defaulted_inputs = model.defaulted_inputs;
  for (std::size_t i = 0; i < model.outputs.size(); ++i) {
    const auto [on_host, index] = partition.results[i];
    package.outputs.push_back(
        {model.outputs[i].name, model.type(model.outputs[i].value), on_host ? index : -1});
  }
  return package;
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

/// Choices of `given` that are not among those `made`, on any chip.
std::vector<mid::Question> unused_choices(const Plan& given, const Plan& made, int chips) {
  const mid::Choices answers(made.choices.begin(), made.choices.end());
  std::vector<mid::Question> unused;
  for (const auto& [question, answer] : given.choices) {
    bool is_used = false;
    for (int chip = -1; chip < chips; ++chip) {
      const auto found =
          answers.find({question.op + (chip < 0 ? "" : chip_suffix(chip, chips)), question.aspect});
      is_used |= found != answers.end() && found->second == answer;
    }
    if (!is_used) unused.push_back(question);
  }
  return unused;
}

}  // namespace

std::optional<mid::Decoding> with_prompt_rolled(const CompileOptions& options) {
  if (!options.decoding) return {};
  options.progress("compiling: the prompt's graph");
  const mid::Decoding& given = *options.decoding;
  return mid::Decoding{given.cache, given.chunk_tokens,
                       rolled(partition_for(given.prompt, options.precision).device)};
}

passes::Partition partition_for(const graph::Graph& model, DType precision) {
  return partition_legal(passes::legalize(model, mid::supports), precision, own_precision(model));
}

graph::Graph rolled(const graph::Graph& device) {
  return passes::roll_layers(passes::merge_projections(device, reference::evaluate));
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
    const auto is_nameable = [&](const std::string& name) { return nameable_.contains(name); };
    // A value on a link has the name that it has in a later layer.
    require(mid::whole_operator(question.op, is_nameable) ||
                question.op.find(" the link)") != std::string::npos,
            "the plan names operator '{}', which this model does not have\n"
            "  help: --save-plan writes every name; layers that repeat go by those of the first",
            question.op);
  }
}

Compiler::Compiler(const graph::Graph& model, const CompileOptions& options)
    : options_(options), stages_(options) {
  const Target& target = options.target;
  require(target.tiles >= kFewestTiles && target.tiles <= kChipTiles,
          "cannot use {} tiles; give a count from {} to {}", target.tiles, kFewestTiles,
          kChipTiles);
  require(options.effort >= 0 && options.effort <= kMostEffort,
          "--effort is {}, but must be from 0 to {}", options.effort, kMostEffort);
  passes::Partition partition;
  if (options.plan.folds_norms == false) folds_norms_ = false;
  std::vector<graph::Graph> forms;  // With the norms folded first, if they may be.
  stages_.run("graph", [&] {
    const CacheSize cache = options.decoding ? options.decoding->cache : CacheSize();
    const graph::Graph legal = passes::legalize(model, mid::supports);
    partition = partition_legal(legal, options.precision, own_precision(model));
    mid::check_weights_fit(partition.device, target, options.chips, options.precision, cache);
    package_ = host_side(model, partition);
    package_.precision = options.precision;
    package_.multiplies = mid::multiplies_in(legal, cache);
    const graph::Graph merged = passes::merge_projections(partition.device, reference::evaluate);
    // A decoder's gains are folded already.
    if (!options.decoding && options.plan.folds_norms.value_or(options.precision == DType::kF8)) {
      if (const auto folded = passes::fold_norms(merged)) {
        forms.push_back(passes::roll_layers(*folded));
        folds_norms_ = true;
      }
    }
    if (forms.empty() || !options.plan.folds_norms) forms.push_back(passes::roll_layers(merged));
    return forms[0];
  });
  for (std::size_t i = 0; i < partition.results.size(); ++i) {
    if (!partition.results[i].on_host) results_.push_back(i);
  }
  for (const graph::Graph& form : forms)
    nameable_.merge(nameable_operators(model, partition.device, form));
  check_operators(options.plan);

  if (options.precision == DType::kF8) choose_scales(forms, partition);
  if (calibration_.form > 0) {
    folds_norms_ = false;
    stages_.dump("graph", forms[calibration_.form]);
  }
  whole_ = whole_share(std::move(forms[calibration_.form]), with_prompt_rolled(options));
  whole_.calibration = calibration_.products;
}

void Compiler::choose_scales(std::span<const graph::Graph> forms,
                             const passes::Partition& partition) {
  // Accuracy is the whole model's, so a precision that is pinned on one chip is taken as pinned.
  mid::Choices pinned;
  for (int chip = 0; chip < options_.chips; ++chip) {
    const Plan own = options_.plan.for_chip(chip, options_.chips);
    pinned.insert(own.choices.begin(), own.choices.end());
  }
  if (options_.decoding) {
    calibration_.products = calibrate::scale_weights(forms[0], pinned);
    return;
  }
  invariant(!options_.samples.empty(), "FP8 needs a sample to calibrate on");
  const auto& [tiles, machine] = options_.target;
  mid::plan(forms[0], options_.target, {DType::kF8});  // Refuses what the device cannot run.
  calibration_ = calibrate::calibrate(forms, device_samples(partition, options_.samples),
                                      machine.usable_bytes() * tiles * options_.chips, pinned,
                                      options_.evaluate, options_.progress);
}

void Compiler::add_chip(const ChipJob& job, Compilation& result) {
  const Build& built = job.built;
  invariant(!built.borrows_rows, "rows that were made for other addresses cannot be emitted");
  const mid::Program& plan = built.candidate.plan;
  stages_.dump("mid", plan);
  stages_.dump("low", built.program);
  stages_.dump("place", built.placement, built.program, plan);
  stages_.dump("exchange", built.schedule, built.program);
  auto [chip, outputs] = stages_.run(
      "emit", [&] { return emit::emit(plan, built.program, built.placement, built.schedule); });
  chip.from_host = job.share.inputs;
  if (chip.prompt) chip.prompt->from_host = job.share.prompt_inputs;
  chip.estimated_cycles = built.candidate.estimate.cycles;
  chip.notes = emit::annotate(plan, built.candidate.estimate, built.program, built.placement,
                              built.schedule);

  Package& package = result.package;
  const auto number = static_cast<std::int32_t>(package.chips.size());
  package.chips.push_back(std::move(chip));
  for (std::size_t i = 0; i < job.share.outputs.size(); ++i) {
    Package::Output& output = package.outputs[results_[job.share.outputs[i]]];
    output.binding = outputs[i];
    output.chip = number;
  }
  if (const auto& decoding = job.share.decoding; decoding && !outputs.empty())
    package.decoding = {decoding->cache, decoding->chunk_tokens, outputs.back()};

  Plan own = plan_of(built);
  result.plan.most_fragments.push_back(own.most_fragments[0]);
  for (auto& [question, answer] : own.choices) {
    if (question.aspect == Aspect::kPrecision && answer == mid::Answer(DType::kF16) &&
        std::ranges::count(package.f16_products, question.op) == 0)
      package.f16_products.push_back(question.op);
    question.op += chip_suffix(number, options_.chips);
    result.plan.choices.emplace_back(question, answer);
  }
  result.plans_estimated += job.search.plans_estimated();
  result.plans_scheduled += job.search.plans_scheduled();
  if (options_.chips > 1) stages_.keep_dump(number);
}

Compilation Compiler::emit(BuiltLine line) {
  Compilation result{std::move(package_), {{}, {}, line.cuts, folds_norms_}, {}, calibration_};
  for (std::unique_ptr<ChipJob>& job : line.chips) add_chip(*std::exchange(job, nullptr), result);
  result.unused_choices = unused_choices(options_.plan, result.plan, options_.chips);
  return result;
}

Forecast forecast(const graph::Graph& model, const CompileOptions& options) {
  Compiler compiler(model, options);
  return {compiler.search(options.plan).cycles(), compiler.calibrated_cosine()};
}

Compilation compile(const graph::Graph& model, const CompileOptions& options) {
  Compiler compiler(model, options);
  return compiler.emit(compiler.search(options.plan));
}

}  // namespace tw::ipu
