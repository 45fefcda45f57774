#include "generate/export_signature.h"

#include "reference/interpreter.h"
#include "support/error.h"

namespace tw::generate {
namespace {

using graph::ValueId;
using Dimension = graph::InputSpec::Dimension;

constexpr std::int64_t kLargestOpenHead = 512;

bool has_word(const std::string& name, const char* word) {
  return name.find(word) != std::string::npos;
}
bool is_open(const Dimension& dimension) { return !dimension.symbol.empty(); }

/// The input that the value is a copy of, with more added or some cut off.
std::optional<ValueId> input_behind(const graph::Graph& graph,
                                    const IdVector<ValueId, const graph::Node*>& producers,
                                    ValueId value) {
  while (const graph::Node* node = producers[value]) {
    if (!only_moves(node->op) && !node->as<graph::Cast>() && !node->as<graph::Overwrite>() &&
        !node->as<graph::Scatter>())
      return {};
    value = node->inputs[0];
  }
  return graph.is_constant(value) ? std::nullopt : std::optional(value);
}

}  // namespace

ExportSignature::ExportSignature(driver::ModelSource& source) : source_(source) {
  source.keep_whole_caches();
  assign_roles();
  pair_cache(import_example());
}

void ExportSignature::assign_roles() {
  for (const graph::InputSpec& spec : source_.inputs()) {
    if (spec.has_default) continue;
    const std::string& name = spec.name;
    require(spec.dimensions.has_value(), "input '{}' has no declared rank", name);
    const std::size_t rank = spec.dimensions->size();
    std::optional<Role> role;
    if (is_float(spec.dtype) && rank >= 3 && !has_word(name, "mask"))
      role = Role::kPast;
    else if (spec.dtype == DType::kBool && rank <= 1)
      role = Role::kHasPast;
    else if (has_word(name, "mask") && rank == 2)
      role = Role::kMask;
    else if (has_word(name, "position") && (rank == 1 || rank == 2))
      role = Role::kPositions;
    else if (has_word(name, "token_type") && rank == 2)
      role = Role::kZeros;
    else if (!is_float(spec.dtype) && rank == 2 && tokens_.empty())
      role = Role::kTokens;
    require(role.has_value(),
            "input '{}' is none of a decoder's: tokens, a mask, positions or a past", name);
    inputs_[name] = {spec, *role};
    is_merged_ |= role == Role::kHasPast;
    if (role != Role::kTokens) continue;
    tokens_ = name;
    batch_symbol_ = spec.dimensions->front().symbol;
    takes_one_token_ = !is_open(spec.dimensions->back());
    require(!takes_one_token_ || spec.dimensions->back().size == 1, "input '{}' has a fixed length",
            name);
    require(is_open(spec.dimensions->front()) || spec.dimensions->front().size == 1,
            "input '{}' has a fixed batch", name);
  }
  require(!tokens_.empty(), "it has no input of tokens, [batch, length]");
}

Shape ExportSignature::shape_of(const Input& input, const Sizes& sizes) const {
  const std::vector<Dimension>& declared = *input.spec.dimensions;
  switch (input.role) {
    case Role::kHasPast: return Shape(declared.size(), 1);
    case Role::kMask: return {sizes.batch, sizes.past + sizes.fresh};
    case Role::kPast: break;
    default: return declared.size() == 1 ? Shape{sizes.fresh} : Shape{sizes.batch, sizes.fresh};
  }
  // Its open axes are the batch, the length and the head size, in this order, unless names say
  // more.
  const bool names_batch =
      !batch_symbol_.empty() && std::ranges::count(declared, batch_symbol_, &Dimension::symbol) > 0;
  bool needs_batch = !batch_symbol_.empty() && !names_batch;
  std::vector<std::int64_t> others{open_head_size_, sizes.past};
  Shape shape;
  for (const Dimension& axis : declared) {
    if (!is_open(axis)) {
      shape.push_back(axis.size);
    } else if (axis.symbol == batch_symbol_ || std::exchange(needs_batch, false)) {
      shape.push_back(sizes.batch);
    } else {
      require(!others.empty(), "input '{}' has too many open axes to be a past", input.spec.name);
      shape.push_back(others.back());
      others.pop_back();
    }
  }
  require(others.size() < 2,
          "input '{}' has no open axis for its length, so it is no past that grows",
          input.spec.name);
  return shape;
}

graph::InputTypes ExportSignature::types(const Sizes& sizes) const {
  graph::InputTypes all;
  for (const auto& [name, input] : inputs_) all[name] = {input.spec.dtype, shape_of(input, sizes)};
  return all;
}

Tensor ExportSignature::contents(const std::string& name, const Sizes& sizes) const {
  const Input& input = inputs_.at(name);
  const TensorType type{input.spec.dtype, shape_of(input, sizes)};
  if (input.role == Role::kMask || (input.role == Role::kHasPast && sizes.past > 0))
    return Tensor::filled(type, 1);
  if (input.role != Role::kPositions) return Tensor(type);
  Shape positions(type.count());
  for (std::int64_t i = 0; i < type.count(); ++i) positions[i] = sizes.past + i % sizes.fresh;
  return Tensor::from(type, positions);
}

graph::Decisions ExportSignature::decisions(const Sizes& sizes) const {
  for (graph::Decisions made;;) {
    graph::Graph graph = source_.import_piece(types(sizes), made);
    if (!is_undecided(graph)) return made;
    drop_unused_inputs(graph);
    std::vector<Tensor> flags;
    for (const ValueId id : graph.inputs) {
      const auto input = inputs_.find(graph.values[id].name);
      if (input == inputs_.end() || input->second.role != Role::kHasPast) return made;
      flags.push_back(contents(input->first, sizes));
    }
    graph::decide(made, graph.outputs[0].name, reference::run(graph, flags)[0]);
  }
}

Tensor ExportSignature::answer(graph::Graph question, const Sizes& sizes) const {
  drop_unused_inputs(question);
  std::vector<Tensor> inputs;
  for (const ValueId id : question.inputs) {
    const std::string& name = question.values[id].name;
    inputs.push_back(inputs_.contains(name) ? contents(name, sizes) : Tensor(question.type(id)));
  }
  return reference::run(question, inputs)[0];
}

/// Any answer to a question will do, since every path has the same outputs.
graph::Graph ExportSignature::import_example() {
  const Sizes sizes{1, 1, passes::Export::kExamplePast};
  const auto import = [&] {
    for (graph::Decisions made;;) {
      graph::Graph graph = source_.import_piece(types(sizes), made);
      if (!is_undecided(graph)) return graph;
      graph::decide(made, graph.outputs[0].name, answer(graph, sizes));
    }
  };
  const graph::InputTypes without_head_size = types(sizes);
  open_head_size_ = 1;
  if (types(sizes) == without_head_size) return import();
  // Only the nodes know the head size, and they refuse any other within the first layer.
  for (; open_head_size_ <= kLargestOpenHead; ++open_head_size_) {
    try {
      return import();
    } catch (const Error&) {  // Then it is another.
    }
  }
  open_head_size_ = 64;
  return in_context([] { return "no head size suits its past; at 64"; }, import);
}

void ExportSignature::pair_cache(const graph::Graph& graph) {
  IdVector<ValueId, const graph::Node*> producers(graph.values.size());
  for (const graph::Node& node : graph.nodes) producers[node.outputs[0]] = &node;
  for (const graph::Output& output : graph.outputs) {
    const std::optional<ValueId> behind = input_behind(graph, producers, output.value);
    const auto input = behind ? inputs_.find(graph.values[*behind].name) : inputs_.end();
    const TensorType& type = graph.type(output.value);
    if (input != inputs_.end() && input->second.role == Role::kPast) {
      cache_.push_back({input->first, output.name});
    } else if ((logits_.empty() || output.name == "logits") && is_float(type.dtype) &&
               type.rank() >= 2 && type.rank() <= 3 && type.count() == type.shape.back()) {
      logits_ = output.name;
      vocabulary_ = type.count();
    }
  }
  require(!logits_.empty(), "it has no output of logits, [batch, length, vocabulary]");
  for (const auto& [name, input] : inputs_) {
    require(input.role != Role::kPast ||
                std::ranges::count(cache_, name, &passes::Export::Carried::past) == 1,
            "input '{}' is no past, since no single output carries it on", name);
  }
  require(!takes_one_token_ || !cache_.empty(), "it takes one token, and has no past");
}

}  // namespace tw::generate
