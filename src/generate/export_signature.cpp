#include "generate/export_signature.h"

#include "generate/export_pairs.h"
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

constexpr ExportSignature::Sizes kExampleStep{1, 1, passes::Export::kExamplePast};

}  // namespace

ExportSignature::ExportSignature(driver::ModelSource& source, Run run)
    : source_(source), run_(std::move(run)), has_loops_(source.outer_executor().has_value()) {
  source.keep_whole_caches();
  assign_roles();
  find_head_size();
  for (const auto& [name, input] : inputs_) {
    if (input.role == Role::kKeptLogits) choose_kept_logits(name);
  }
  assign_outputs(graph_at(kExampleStep));
}

void ExportSignature::assign_roles() {
  for (const graph::InputSpec& spec : source_.inputs()) {
    if (spec.has_default) continue;
    const std::string& name = spec.name;
    require(spec.dimensions.has_value(), "input '{}' has no declared rank", name);
    const std::size_t rank = spec.dimensions->size();
    std::optional<Role> role;
    const bool is_by_token =
        rank == 2 && (has_word(name, "position") || has_word(name, "token_type"));
    if (is_float(spec.dtype) && rank >= 2 && !has_word(name, "mask") && !is_by_token)
      role = Role::kPast;
    else if (spec.dtype == DType::kBool && rank <= 1)
      role = Role::kHasPast;
    else if (has_word(name, "logits_to_keep") && !is_float(spec.dtype) && rank <= 1)
      role = Role::kKeptLogits;
    else if (has_word(name, "mask") && rank == 2)
      role = Role::kMask;
    else if (has_word(name, "position") && rank >= 1 && rank <= 3)
      role = Role::kPositions;
    else if (has_word(name, "token_type") && rank == 2)
      role = Role::kZeros;
    else if (!is_float(spec.dtype) && rank == 2 && tokens_.empty())
      role = Role::kTokens;
    require(role.has_value(),
            "input '{}' is none of a decoder's: tokens, a mask, positions, a past or a state",
            name);
    inputs_[name] = {spec, *role};
    is_merged_ |= role == Role::kHasPast;
    if (role == Role::kKeptLogits) constants_[name] = Tensor({spec.dtype, Shape(rank, 1)});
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
  for (auto& [name, input] : inputs_) {
    if (input.role == Role::kPast && shape_of(input, {1, 1, 0}) == shape_of(input, {1, 1, 1}))
      input.role = Role::kState;
  }
}

std::optional<std::string> ExportSignature::a_state() const {
  for (const auto& [name, input] : inputs_) {
    if (input.role == Role::kState) return name;
  }
  return {};
}

Shape ExportSignature::shape_of(const Input& input, const Sizes& sizes) const {
  const std::vector<Dimension>& declared = *input.spec.dimensions;
  switch (input.role) {
    case Role::kHasPast:
    case Role::kKeptLogits: return Shape(declared.size(), 1);
    case Role::kMask: return {sizes.batch, sizes.past + sizes.fresh};
    case Role::kPast:
    case Role::kState: break;
    default:
      // Positions may come once for each of an image's axes, and are all the same in a text.
      if (declared.size() == 3) return {declared[0].size, sizes.batch, sizes.fresh};
      return declared.size() == 1 ? Shape{sizes.fresh} : Shape{sizes.batch, sizes.fresh};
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
  return shape;
}

graph::InputTypes ExportSignature::types(const Sizes& sizes) const {
  graph::InputTypes all;
  for (const auto& [name, input] : inputs_) all[name] = {input.spec.dtype, shape_of(input, sizes)};
  return all;
}

Tensor ExportSignature::contents(const std::string& name, const Sizes& sizes) const {
  if (constants_.contains(name)) return constants_.at(name);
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
  for (graph::Decisions made = constants_;;) {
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

/// Any answer to a question will do, since every path has the same outputs. The graph of a model
/// with loops has nothing but those.
graph::Graph ExportSignature::graph_at(const Sizes& sizes) const {
  if (has_loops_) {
    NamedTensors inputs;
    for (const auto& entry : inputs_) inputs[entry.first] = contents(entry.first, sizes);
    graph::Graph graph;
    for (const auto& [name, output] : run_(inputs))
      graph.outputs.push_back({name, graph.values.add({name, output.type(), {}})});
    return graph;
  }
  for (graph::Decisions made = constants_;;) {
    graph::Graph graph = source_.import_piece(types(sizes), made);
    if (!is_undecided(graph)) return graph;
    graph::decide(made, graph.outputs[0].name, answer(graph, sizes));
  }
}

void ExportSignature::find_head_size() {
  const graph::InputTypes without_head_size = types(kExampleStep);
  open_head_size_ = 1;
  if (types(kExampleStep) == without_head_size) return;
  // Only the nodes know the head size, and they refuse any other within the first layer.
  for (; open_head_size_ <= kLargestOpenHead; ++open_head_size_) {
    try {
      graph_at(kExampleStep);
      return;
    } catch (const Error&) {  // Then it is another.
    }
  }
  open_head_size_ = 64;
  in_context([] { return "no head size suits its past; at 64"; },
             [&] { return graph_at(kExampleStep); });
}

/// In transformers, 0 keeps the logits of all tokens. An export may instead keep none for 0, or
/// take it for a token's index. It is then asked for the last token's alone.
void ExportSignature::choose_kept_logits(const std::string& input) {
  const std::int64_t fresh = takes_one_token_ ? 1 : 2;
  const graph::Graph graph = graph_at({1, fresh, 0});
  const std::set<std::string> dependents = source_.with_dependents({input});
  for (const graph::Output& output : graph.outputs) {
    const TensorType& type = graph.type(output.value);
    if (!dependents.contains(output.name) || type.rank() < 2) continue;
    if (type.count() < fresh * type.shape.back())
      constants_[input] = Tensor::filled(constants_[input].type(), type.count() == 0 ? 1 : -1);
    return;
  }
}

void ExportSignature::assign_outputs(const graph::Graph& graph) {
  std::set<std::string> pasts;
  graph::InputTypes states;
  for (const auto& [name, type] : types(kExampleStep)) {
    if (inputs_.at(name).role == Role::kPast) pasts.insert(name);
    if (inputs_.at(name).role == Role::kState) states[name] = type;
  }
  cache_ = pair_with_outputs(graph, pasts, states);
  for (const graph::Output& output : graph.outputs) {
    const TensorType& type = graph.type(output.value);
    if (std::ranges::count(cache_, output.name, &passes::Export::Carried::present) == 0 &&
        (logits_.empty() || output.name == "logits") && is_float(type.dtype) && type.rank() >= 2 &&
        type.rank() <= 3 && type.count() == type.shape.back()) {
      logits_ = output.name;
      vocabulary_ = type.count();
    }
  }
  require(!logits_.empty(), "it has no output of logits, [batch, length, vocabulary]");
  require(!takes_one_token_ || !cache_.empty(), "it takes one token, and has no past");
}

}  // namespace tw::generate
