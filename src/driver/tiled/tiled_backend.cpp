#include "driver/tiled/tiled_backend.h"

#include <algorithm>

#include "driver/core/pasteable.h"
#include "report/cpu_page.h"
#include "runtime/core/chrome_trace.h"
#include "support/error.h"
#include "support/files.h"
#include "tiled/skip_padding.h"

namespace tw::driver {
namespace {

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

onnx::ExternalData external_data_for(const Options& options) {
  const bool rounds_weights =
      options.target == Target::kCpu && options.precision.value_or(DType::kF32) != DType::kF32;
  return rounds_weights ? onnx::ExternalData::kLeaveAndRemember : onnx::ExternalData::kLeaveInFile;
}

}  // namespace

DType TiledBackend::precision_for(const graph::Graph& model) const {
  if (options_.target == Target::kCuda)
    return DType::kF16;  // Integer weights too, being rounded alike.
  const DType own = Backend::precision_for(model);
  return options_.precision == DType::kBF16 && own == DType::kF32 ? DType::kBF16 : own;
}

bool TiledBackend::may_round_to_int8(const graph::Op& op) const {
  if (options_.target == Target::kCuda || !facts_.products.contains(DType::kI8)) return false;
  if (const auto* codes = std::get_if<graph::QuantizedMatMul>(&op); codes && codes->may_round)
    return true;
  // Attention then rounds too, to bfloat16.
  return options_.precision == DType::kI8 &&
         (std::holds_alternative<graph::MatMul>(op) || std::holds_alternative<graph::Conv>(op) ||
          std::holds_alternative<graph::QuantizedMatMul>(op) ||
          std::holds_alternative<graph::Attention>(op));
}

TiledBackend::TiledBackend(const ModelFile& model, const Options& options)
    : title_(model.name),
      options_(options),
      whole_{ModelSource(model, external_data_for(options))},
      engine_(make_engine(whole_.source.take_matrices(), options)),
      outer_(whole_.source.outer_executor()) {
  if (options.skip_padding && !outer_) mask_ = find_mask(whole_.source.inputs());
  if (!outer_) return;
  require(!options.skip_padding, "padding cannot be skipped in a model that has:{}",
          list_by_operator(outer_->own_nodes()));
  draws_ = outer::first_draws();
}

void TiledBackend::run_in_pieces_from_now_on(const outer::Undecided& reason) {
  require(!mask_, "padding cannot be skipped: a shape or an If depends on the model's data");
  outer_ = whole_.source.outer_executor(reason);
}

Engine::Key TiledBackend::key_for(const graph::InputTypes& types,
                                  const NamedTensors& inputs) const {
  if (!mask_ || !inputs.contains(*mask_)) return {types};
  require(inputs.at(*mask_).shape().size() == 2,
          "padding cannot be skipped: input '{}' is not [sequences, length]", *mask_);
  return {types, {}, inputs.at(*mask_)};
}

Recorded& TiledBackend::recorded(Piece& piece, const Engine::Key& key, const Poll& poll) {
  const auto make_graph = [&]() -> Engine::SharedGraph {
    if (!piece.graphs) piece.graphs.emplace(piece.source, *engine_, !mask_);
    Engine::SharedGraph graph = piece.graphs->at(key.types, key.decisions, poll);
    if (!key.mask) return graph;
    return std::make_shared<graph::Graph>(
        tiled::skip_padding(*graph, piece.source.inputs(), mask_.value(), *key.mask));
  };
  return engine_->recorded(key, make_graph, poll);
}

void TiledBackend::prepare(const graph::InputTypes& types, const NamedTensors& inputs,
                           const Hooks& hooks) {
  try {
    if (!outer_) recorded(whole_, key_for(types, inputs), hooks.poll);
  } catch (const outer::Undecided& reason) {
    run_in_pieces_from_now_on(reason);
  }
}

NamedTensors TiledBackend::run(const NamedTensors& inputs, const Hooks& hooks) {
  for (const graph::InputSpec& spec : this->inputs())
    require(inputs.contains(spec.name) || spec.has_default, "input '{}' is missing", spec.name);
  const graph::InputTypes types = graph::resolve(this->inputs(), {}, inputs);
  if (options_.profile) last_types_ = types;
  try {
    if (!outer_) return run_piece(whole_, key_for(types, inputs), inputs, hooks);
  } catch (const outer::Undecided& reason) {
    run_in_pieces_from_now_on(reason);
  }
  return run_in_pieces(inputs, hooks);
}

NamedTensors TiledBackend::run_in_pieces(const NamedTensors& inputs, const Hooks& hooks) {
  if (!hooks.repeats_draws) ++draws_.run;
  Recorded::Facts all;
  const auto run_one = [&](const onnx::Model& model, const NamedTensors& given) {
    auto piece = pieces_.find(&model);
    if (piece == pieces_.end()) {
      piece = pieces_.emplace(&model, Piece{ModelSource(model), ++last_piece_}).first;
      engine_->expect_pieces(static_cast<int>(pieces_.size()));
    }
    const Engine::Key key{
        types_of(given), outer::decisions_among(given, model), {}, piece->second.number};
    NamedTensors outputs;
    try {
      outputs = run_piece(piece->second, key, given, hooks);
    } catch (const outer::Undecided&) {
      pieces_.erase(piece);
      throw;
    }
    for (const auto& [type, count] : facts_.products) all.products[type] += count;
    for (const std::string& node : facts_.host_nodes) {
      if (std::ranges::count(all.host_nodes, node) == 0) all.host_nodes.push_back(node);
    }
    return outputs;
  };
  NamedTensors outputs;
  engine_->timed([&] { outputs = outer_->run(inputs, {run_one, hooks.poll}, draws_); });
  facts_ = std::move(all);
  return outputs;
}

NamedTensors TiledBackend::run_piece(Piece& piece, const Engine::Key& key,
                                     const NamedTensors& inputs, const Hooks& hooks) {
  std::vector<Tensor> ordered;
  for (const graph::InputSpec& spec : piece.source.inputs()) {
    if (inputs.contains(spec.name)) ordered.push_back(inputs.at(spec.name));
  }
  Recorded& program = recorded(piece, key, hooks.poll);
  facts_ = program.facts;
  if (hooks.probe) return program.run_probed(ordered, hooks.probe);
  NamedTensors outputs;
  const auto run_once = [&] { outputs = program.run(ordered, {}, hooks.poll); };
  engine_->timed(std::cref(run_once));
  return outputs;
}

void TiledBackend::write_report(const std::filesystem::path& path, std::optional<double> seconds) {
  report::CpuCommands commands{same_run(options_, inputs(), last_types_), {}};
  if (commands.same) {
    constexpr std::int64_t kTimesTheBatch = 4;
    if (const auto larger =
            with_larger_batch(*commands.same, inputs(), last_types_, kTimesTheBatch))
      commands.larger_batch = larger->command;
  }
  const Swimlane lanes = engine_->swimlane();
  write_file(path, {report::cpu_page(lanes, title_, seconds.value_or(engine_->seconds()),
                                     engine_->scaling(true), {}, commands, engine_->gpu())});
}

void TiledBackend::write_trace(const std::filesystem::path& path) {
  write_file(path, {runtime::chrome_trace(engine_->swimlane())});
}

}  // namespace tw::driver
