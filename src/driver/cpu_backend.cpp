#include "driver/cpu_backend.h"

#include <algorithm>
#include <random>

#include "driver/pasteable.h"
#include "report/cpu_page.h"
#include "runtime/core/chrome_trace.h"
#include "support/error.h"
#include "support/files.h"
#include "tiled/skip_padding.h"

namespace tw::driver {
namespace {

cpu::Weights::Policy policy_for(DType precision) {
  if (precision == DType::kF32) return {};
  return [precision](const Shape& matrix) -> std::optional<kernels::Format> {
    using enum kernels::Format;
    constexpr std::int64_t kMostInOneSum = 1 << 16;  // Bytes whose products fit 32 bits.
    if (matrix[0] < cpu::kFewestRoundedRows) return {};
    if (precision == DType::kI8) return matrix[0] <= kMostInOneSum ? kMixedBytes : kInt8;
    return kernels::can_multiply_pairs() ? kBF16Pairs : kBF16;
  };
}

std::string find_mask(const std::vector<graph::InputSpec>& inputs) {
  std::vector<std::string> names;
  for (const graph::InputSpec& input : inputs) {
    if (input.name.find("mask") != std::string::npos &&
        (!input.dimensions || input.dimensions->size() == 2))
      names.push_back(input.name);
  }
  require(names.size() == 1,
          "padding cannot be skipped: that needs one input [sequences, length] with 'mask' in its "
          "name, but the model has {}",
          names.size());
  return names[0];
}

}  // namespace

CpuBackend::CpuBackend(const ModelFile& model, const Options& options)
    : CpuBackend(model, options, policy_for(options.precision.value_or(DType::kF32))) {
  if (options.skip_padding) mask_ = find_mask(whole_.source.inputs());
}

DType CpuBackend::precision_for(const graph::Graph& model) const {
  if (products_.contains(DType::kI8)) return DType::kI8;
  const DType own = Backend::precision_for(model);
  return precision_ == DType::kBF16 && own == DType::kF32 ? precision_ : own;
}

CpuBackend::CpuBackend(const ModelFile& model, const Options& options, cpu::Weights::Policy policy)
    : title_(model.name),
      options_(options),
      precision_(options.precision.value_or(DType::kF32)),
      whole_{ModelSource(model, onnx::ExternalData::kLeaveInFile)},
      engine_(whole_.source.take_matrices(), options, std::move(policy)),
      outer_(whole_.source.outer_executor()) {
  if (!outer_) return;
  require(!options.skip_padding, "padding cannot be skipped in a model that has:{}",
          list_by_operator(outer_->own_nodes()));
  engine_.expect_pieces(outer_->piece_count());
  draws_.session = std::random_device()();
}

GraphCache& CpuBackend::graphs_for(Piece& piece, const graph::Decisions& decisions) {
  constexpr std::size_t kMostPaths = 32;
  // Enough for both branches of an If. A weight is never freed, so later paths add none.
  constexpr std::size_t kPathsWithWeights = 3;
  std::list<GraphCache>& graphs = piece.graphs;
  const auto known = std::ranges::find(graphs, decisions, &GraphCache::decisions);
  if (known != graphs.end()) return *known;
  if (graphs.size() == kMostPaths) graphs.pop_back();
  const auto adopt = [this, &graphs](graph::Graph& kept, bool is_first) {
    engine_.weights().adopt_matrices(kept, is_first && graphs.size() <= kPathsWithWeights);
  };
  return graphs.emplace_front(piece.source, decisions, tiled::supports, adopt);
}

CpuEngine::Key CpuBackend::key_for(const graph::InputTypes& types,
                                   const NamedTensors& inputs) const {
  if (!mask_ || !inputs.contains(*mask_)) return {types};
  require(inputs.at(*mask_).shape().size() == 2,
          "padding cannot be skipped: input '{}' is not [sequences, length]", *mask_);
  return {types, {}, inputs.at(*mask_)};
}

cpu::Executable& CpuBackend::executable(Piece& piece, const CpuEngine::Key& key, const Poll& poll) {
  const auto make_graph = [&] {
    graph::Graph graph = graphs_for(piece, key.decisions).at(key.types, poll);
    if (!key.mask) return graph;
    require(!is_undecided(graph),
            "padding cannot be skipped: a shape or an If depends on the model's data");
    return tiled::skip_padding(graph, mask_.value(), *key.mask);
  };
  return engine_.executable(key, make_graph, poll);
}

void CpuBackend::prepare(const graph::InputTypes& types, const NamedTensors& inputs,
                         const Hooks& hooks) {
  if (!outer_) executable(whole_, key_for(types, inputs), hooks.poll);
}

NamedTensors CpuBackend::run(const NamedTensors& inputs, const Hooks& hooks) {
  for (const graph::InputSpec& spec : this->inputs())
    require(inputs.contains(spec.name) || spec.has_default, "input '{}' is missing", spec.name);
  const graph::InputTypes types = graph::resolve(this->inputs(), {}, inputs);
  if (options_.profile) last_types_ = types;
  if (!outer_) return run_piece(whole_, key_for(types, inputs), inputs, hooks);

  ++draws_.run;
  std::map<DType, int> products;
  const auto run_one = [&](const onnx::Model& model, const NamedTensors& given) {
    auto piece = pieces_.find(&model);
    if (piece == pieces_.end()) piece = pieces_.emplace(&model, Piece{ModelSource(model)}).first;
    NamedTensors outputs =
        run_piece(piece->second, {.types = types_of(given), .piece = &model}, given, hooks);
    for (const auto& [type, count] : products_) products[type] += count;
    return outputs;
  };
  NamedTensors outputs = engine_.timed([&] {
    return outer_->run(inputs, {run_one, hooks.poll}, draws_);
  });
  products_ = std::move(products);
  return outputs;
}

NamedTensors CpuBackend::run_piece(Piece& piece, CpuEngine::Key key, const NamedTensors& inputs,
                                   const Hooks& hooks) {
  std::vector<Tensor> ordered;
  for (const graph::InputSpec& spec : piece.source.inputs()) {
    if (inputs.contains(spec.name)) ordered.push_back(inputs.at(spec.name));
  }
  // Each decision costs a run as far as the tensor that makes it.
  for (;;) {
    cpu::Executable& program = executable(piece, key, hooks.poll);
    products_ = program.program().products();
    NamedTensors outputs = hooks.probe ? engine_.run_probed(program, ordered, hooks.probe)
                                       : engine_.run(program, ordered, hooks.poll);
    if (!graph::is_question(outputs.begin()->first)) return outputs;
    graph::decide(key.decisions, outputs.begin()->first, outputs.begin()->second);
  }
}

void CpuBackend::write_report(const std::filesystem::path& path, std::optional<double> seconds) {
  report::CpuCommands commands{same_run(options_, inputs(), last_types_), {}};
  if (commands.same) {
    if (const auto larger = with_larger_batch(*commands.same, inputs(), last_types_))
      commands.larger_batch = larger->command;
  }
  write_file(path, {report::cpu_page(engine_.swimlane(), title_,
                                     seconds.value_or(engine_.seconds()), {}, commands)});
}

void CpuBackend::write_trace(const std::filesystem::path& path) {
  write_file(path, {runtime::chrome_trace(engine_.swimlane())});
}

}  // namespace tw::driver
