#include "driver/core/model_source.h"

#include <algorithm>

#include "driver/files/tensor_files.h"
#include "import/hub/gguf_model.h"
#include "io/gguf.h"
#include "support/error.h"
#include "targets/ipu21/package/container.h"

namespace tw::driver {
namespace {

constexpr std::string_view kBuiltinPrefix = "builtin:";

bool has_open_shape(const graph::InputSpec& input) {
  return !input.dimensions || std::ranges::any_of(*input.dimensions, [](const auto& each) {
    return !each.symbol.empty();
  });
}

}  // namespace

bool ModelFile::is_package() const {
  return bytes ? ipu::starts_as_package(*bytes) : name.ends_with(".twp");
}
bool ModelFile::is_builtin() const { return !bytes && name.starts_with(kBuiltinPrefix); }

bool ModelFile::is_checkpoint() const {
  std::error_code ignored;
  return is_builtin() ? hub::is_builtin_decoder(name.substr(kBuiltinPrefix.size()))
                      : !bytes && (std::filesystem::is_directory(name, ignored) || is_gguf(name));
}

hub::Checkpoint ModelFile::checkpoint() const {
  return is_builtin()    ? hub::builtin_checkpoint(name.substr(kBuiltinPrefix.size()))
         : is_gguf(name) ? hub::read_gguf_checkpoint(name)
                         : hub::read_checkpoint(name);
}

graph::InputTypes types_of(const NamedTensors& tensors) {
  graph::InputTypes types;
  for (const auto& [name, tensor] : tensors) types[name] = tensor.type();
  return types;
}

const BuiltinEncoder& ModelFile::builtin() const {
  return find_builtin(name.substr(kBuiltinPrefix.size()));
}

ModelSource::ModelSource(const ModelFile& model, onnx::ExternalData data) {
  if (model.is_builtin()) {
    builtin_ = &model.builtin();
    inputs_ = builtin_->inputs();
  } else {
    require(model.bytes || !is_gguf(model.name),
            "'{}' is a GGUF file, and not an ONNX model\n  help: `tilewright generate`, Generator, "
            "tilewright-chat and tilewright-serve take it",
            model.name);
    file_ = model.bytes ? onnx::Model(onnx::Bytes{*model.bytes}) : onnx::Model(model.name, data);
    inputs_ = file_->inputs();
  }
}

std::optional<outer::Executor> ModelSource::outer_executor() const {
  return file_ ? outer::Executor::for_model(*file_) : std::nullopt;
}

std::vector<graph::OutputSpec> ModelSource::outputs() const {
  return file_ ? file_->outputs() : builtin_->outputs();
}

graph::Graph ModelSource::import_piece(const graph::InputTypes& input_types,
                                       const graph::Decisions& decisions) const {
  return file_ ? file_->import(input_types, {}, &decisions)
               : builtin_->build(input_types.begin()->second.shape);
}

graph::Graph ModelSource::import(const graph::InputTypes& input_types) const {
  if (const auto outer = outer_executor()) {
    fail(
        "ipu21 has fixed shapes, and no loops, sequences or random values, so it cannot run:{}\n"
        "  help: the cpu target runs them",
        list_by_operator(outer->own_nodes()));
  }
  return file_ ? file_->import(input_types) : import_piece(input_types, {});
}

graph::Graph ModelSource::import_decided(const graph::InputTypes& input_types,
                                         const graph::Decisions& decisions) const {
  graph::Graph graph = import_piece(input_types, decisions);
  outer::require_decided(graph);
  return graph;
}

std::optional<graph::Graph> ModelSource::import_symbolic(const graph::InputTypes& example,
                                                         const graph::Decisions& decisions) const {
  if (!file_ || std::ranges::none_of(inputs_, has_open_shape)) return {};
  try {
    return file_->import_symbolic(example, &decisions);
  } catch (const Error&) {
    return {};
  }
}

NamedTensors ModelSource::seeded(const graph::InputTypes& input_types) const {
  graph::Graph graph;
  if (file_ && !outer_executor()) {
    graph = import_piece(input_types, {});
    graph.inputs.resize(input_types.size());  // Without the weights that have been taken.
  } else {                                    // No graph shows which tables they index.
    for (const auto& [name, type] : input_types)
      graph.inputs.push_back(graph.values.add({name, type, {}}));
  }
  return seeded_inputs(graph);
}

std::set<std::string> ModelSource::with_dependents(std::set<std::string> tensors) const {
  return file_.value().with_dependents(std::move(tensors));
}

NamedTensors ModelSource::take_matrices() {
  return file_ ? file_->take_matrices() : NamedTensors();
}

}  // namespace tw::driver
