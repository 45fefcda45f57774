#include "outer/executor.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <unordered_map>

#include "import/onnx/node_view.h"
#include "import/onnx/schema.h"
#include "outer/operators.h"
#include "outer/scanned.h"
#include "outer/stand_ins.h"
#include "support/error.h"
#include "support/growth.h"
#include "support/interrupt.h"

namespace tw::outer {
namespace {

using onnx::Attributes;

std::int64_t only_value(const Value& value, DType dtype, const char* what) {
  const Tensor& tensor = tensor_in(value);
  require(tensor.dtype() == dtype && tensor.count() == 1, "its {} is not one {}", what,
          name_of(dtype));
  return tensor.to<std::int64_t>()[0];
}

/// A loop's count or condition, as a list of one if the body declares it so.
Tensor as_declared(const Tensor& scalar, const onnx::SourceNode::Branch& body, std::size_t input) {
  const bool is_list = input < body.input_types.size() &&
                       body.input_types[input].tensor_type().shape().dim_size() == 1;
  return scalar.reshaped(is_list ? Shape{1} : Shape{});
}

/// Replaces a piece by smaller ones for good, and returns the first.
auto cut_further(Block& block, std::list<Block::Step>::iterator piece, const Undecided& reason) {
  Block finer = cut_at(std::get<onnx::Model>(piece->work).checked(), reason.tensor);
  std::ranges::copy(piece->dead, std::back_inserter(finer.steps.back().dead));
  const auto first = finer.steps.begin();
  block.steps.splice(block.steps.erase(piece), finer.steps);
  return first;
}

class Run {
 public:
  Run(const NamedTensors& inputs, const Target& target, Draws draws)
      : target_(target),
        draws_(draws),
        unseeded_(mixed(draws.session)),
        values_(inputs.begin(), inputs.end()) {}

  void run(Block& block) {
    for (auto step = block.steps.begin(); step != block.steps.end();) {
      check_interrupt();
      if (auto* node = std::get_if<Block::OwnNode>(&step->work)) {
        in_context([&] { return to_string(onnx::origin_of(node->source->proto)); },
                   [&] { run_node(*node, step->dead); });
      } else {
        try {
          run_piece(std::get<onnx::Model>(step->work));
        } catch (const Undecided& reason) {
          step = cut_further(block, step, reason);
          continue;
        }
      }
      for (const std::string& name : step->dead) values_.erase(name);
      ++step;
    }
  }

  Value& find(const std::string& name) {
    const auto found = values_.find(name);
    require(found != values_.end(), "tensor '{}' is used before anything defines it", name);
    return found->second;
  }

 private:
  Rng mixed(std::uint64_t seed) const { return Rng(Rng(Rng(seed).next() + draws_.run).next()); }

  void run_piece(const onnx::Model& piece) {
    NamedTensors inputs;
    for (const graph::InputSpec& input : piece.inputs()) {
      if (input.has_default && !values_.contains(input.name)) continue;
      inputs[input.name] = in_context([&] { return fmt::format("'{}'", input.name); },
                                      [&] { return tensor_in(find(input.name)); });
    }
    const InterruptScope none(nullptr);  // A target knows where it is safe to stop.
    for (auto& [name, tensor] : target_.run(piece, inputs)) store(name, std::move(tensor));
  }

  /// Whatever a run keeps, in a sequence or otherwise, has passed through here.
  void store(const std::string& name, Value value) {
    if (const auto* tensor = std::get_if<Tensor>(&value))
      growth_.add(kTensorOverhead + tensor->type().bytes(), "more results");
    values_.insert_or_assign(name, std::move(value));
  }

  void run_node(Block::OwnNode& node, const std::vector<std::string>& dead) {
    const onnx::proto::NodeProto& proto = node.source->proto;
    Operands in;
    for (const std::string& name : proto.input()) {
      // A sequence that grows in a loop would otherwise be copied in each pass.
      const bool is_last_use = node.branches.empty() && std::ranges::count(dead, name) > 0 &&
                               std::ranges::count(proto.input(), name) == 1;
      in.push_back(name.empty()  ? std::optional<Value>()
                   : is_last_use ? std::move(find(name))
                                 : find(name));
    }
    Values results = results_of(node, std::move(in));
    require(proto.output_size() <= std::ssize(results), "it has {} outputs, but gives {}",
            proto.output_size(), results.size());
    for (int i = 0; i < proto.output_size(); ++i) store(proto.output(i), std::move(results[i]));
  }

  Values results_of(Block::OwnNode& node, Operands in) {
    const onnx::SourceNode& source = *node.source;
    const std::string& type = source.proto.op_type();
    const Attributes attributes(source.proto, source.opset);
    if (type == "If")
      return call(node, only_value(*in[0], DType::kBool, "condition") != 0 ? 0 : 1, {});
    if (type == "Loop") return loop(node, std::move(in));
    if (type == "Scan") return scan(node, attributes, in);
    Values results;
    if (type == "Identity" || type.find("Sequence") != std::string::npos) {
      results.push_back(run_on_sequence(type, attributes, std::move(in)));
      return results;
    }
    std::vector<std::optional<Tensor>> tensors;
    std::vector<std::optional<DType>> dtypes;
    for (const auto& each : in) {
      tensors.push_back(each ? std::optional(tensor_in(*each)) : std::nullopt);
      dtypes.push_back(each ? std::optional(tensors.back()->dtype()) : std::nullopt);
    }
    check_types(source, dtypes);
    if (const onnx::HostOperator compute = onnx::find_host_operator(type)) {
      for (Tensor& result : compute(attributes, tensors)) results.emplace_back(std::move(result));
      return results;
    }
    const auto* seed = attributes.attribute("seed");
    Rng& rng = seed == nullptr
                   ? unseeded_
                   : seeded_.try_emplace(&source, mixed(std::bit_cast<std::uint32_t>(seed->f())))
                         .first->second;
    return {draw(type, attributes, tensors, rng)};
  }

  Values call(Block::OwnNode& node, int which, Values inputs) {
    check_interrupt();
    const onnx::SourceNode::Branch& branch = node.source->branches[which];
    require(inputs.size() == branch.inputs.size(), "its graph has {} inputs, but must have {}",
            branch.inputs.size(), inputs.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) store(branch.inputs[i], std::move(inputs[i]));
    run(node.branches[which]);
    Values results;
    for (const std::string& name : branch.outputs) {
      const auto makes_it = [&](const onnx::SourceNode& inner) {
        return std::ranges::count(inner.proto.output(), name) > 0;
      };
      const bool is_last_use = std::holds_alternative<SharedSequence>(find(name)) &&
                               std::ranges::count(branch.outputs, name) == 1 &&
                               std::ranges::any_of(branch.nodes, makes_it);
      results.push_back(is_last_use ? std::move(find(name)) : find(name));
    }
    return results;
  }

  /// The types that one pass of a loop's body would give, unless that cannot be found out. An input
  /// that is scanned may itself be empty, so the body is also tried with two other sizes in place
  /// of each empty axis. An axis that differs between those is empty.
  std::optional<ResultTypes> types_of_a_pass(Block::OwnNode& node, const Values& inputs) const {
    const auto rehearse = [&](std::int64_t empty_size) -> std::optional<ResultTypes> {
      const Target stand_in = stand_in_target();
      Run trial({}, stand_in, draws_);
      try {
        for (const auto& [name, value] : values_)
          trial.values_[name] = with_empty_axes_as(empty_size, value);
        Values given;
        for (const Value& value : inputs) given.push_back(with_empty_axes_as(empty_size, value));
        return types_of(trial.call(node, 0, std::move(given)));
      } catch (const Error&) {  // The real body does not run, so it cannot fail.
        return {};
      }
    };
    if (auto types = rehearse(0)) return types;
    // Not 1, which would broadcast.
    const auto first = rehearse(2);
    const auto second = first ? rehearse(3) : std::nullopt;
    return second ? common_types(*first, *second) : std::nullopt;
  }

  static Values carried_in(Operands& in, std::size_t first, std::size_t end) {
    Values carried;
    for (std::size_t i = first; i < end; ++i) {
      require(in[i].has_value(), "input {} is missing", i);
      carried.push_back(std::move(*in[i]));
    }
    return carried;
  }

  Values loop(Block::OwnNode& node, Operands in) {
    in.resize(std::max<std::size_t>(in.size(), 2));
    const auto& body = node.source->branches[0];
    require(body.outputs.size() >= in.size() - 1, "its body has too few outputs");
    const std::int64_t most = in[0] ? only_value(*in[0], DType::kI64, "trip count")
                                    : std::numeric_limits<std::int64_t>::max();
    const std::int64_t starts = in[1] ? only_value(*in[1], DType::kBool, "condition") : 1;
    in[1] = as_declared(Tensor::filled({DType::kBool, {}}, starts), body, 1);
    Values carried = carried_in(in, 1, in.size());  // The condition first.
    Scanned scanned(body, carried.size());
    const auto numbered = [&](std::int64_t pass, Values inputs) {
      inputs.insert(inputs.begin(),
                    as_declared(Tensor::from({DType::kI64, {}}, Shape{pass}), body, 0));
      return inputs;
    };
    for (std::int64_t pass = 0;
         pass < most && only_value(carried[0], DType::kBool, "condition") != 0; ++pass) {
      carried = call(node, 0, numbered(pass, std::move(carried)));
      scanned.take_from(carried);
    }
    if (scanned.lacks_types()) scanned.infer_from(types_of_a_pass(node, numbered(0, carried)));
    carried.erase(carried.begin());
    scanned.append_to(carried, Shape(scanned.size()), Shape(scanned.size()));
    return carried;
  }

  Values scan(Block::OwnNode& node, const Attributes& attributes, Operands& in) {
    const std::int64_t count = attributes.integer("num_scan_inputs");
    const auto& body = node.source->branches[0];
    const std::int64_t states = std::ssize(in) - std::clamp<std::int64_t>(count, 0, std::ssize(in));
    require(count > 0 && count <= std::ssize(in) && states <= std::ssize(body.outputs),
            "num_scan_inputs does not suit its inputs and its body");
    Shape axes = attributes.integers("scan_input_axes", Shape(count));
    const Shape reversed = attributes.integers("scan_input_directions", Shape(count));
    require(std::ssize(axes) == count && std::ssize(reversed) == count,
            "it does not have {} input axes and directions", count);
    Values carried = carried_in(in, 0, states);
    const Values lists = carried_in(in, states, in.size());
    std::int64_t length = 0;
    for (std::int64_t i = 0; i < count; ++i) {
      const TensorType& type = tensor_in(lists[i]).type();
      axes[i] = onnx::normalize_axis(axes[i], type.rank());
      require(std::exchange(length, type.shape[axes[i]]) == type.shape[axes[i]] || i == 0,
              "the inputs that it scans differ in length");
    }
    Scanned scanned(body, states);
    for (std::int64_t pass = 0; pass < length; ++pass) {
      for (std::int64_t i = 0; i < count; ++i)
        carried.emplace_back(entry_of(tensor_in(lists[i]), static_cast<int>(axes[i]),
                                      reversed[i] != 0 ? length - 1 - pass : pass));
      carried = call(node, 0, std::move(carried));
      scanned.take_from(carried);
    }
    if (scanned.lacks_types()) {
      Values inputs = carried;
      for (std::int64_t i = 0; i < count; ++i) {
        TensorType entry = tensor_in(lists[i]).type();
        entry.shape.erase(entry.shape.begin() + axes[i]);
        inputs.emplace_back(Tensor(entry));
      }
      scanned.infer_from(types_of_a_pass(node, inputs));
    }
    scanned.append_to(carried, attributes.integers("scan_output_axes", Shape(scanned.size())),
                      attributes.integers("scan_output_directions", Shape(scanned.size())));
    return carried;
  }

  const Target& target_;
  Draws draws_;
  Rng unseeded_;
  GrowthMeter growth_;
  std::unordered_map<const onnx::SourceNode*, Rng> seeded_;
  std::unordered_map<std::string, Value> values_;  // No two graphs of a model share a name.
};

void list_own_nodes(const Block& block, std::vector<graph::Origin>& origins) {
  for (const Block::Step& step : block.steps) {
    const auto* own = std::get_if<Block::OwnNode>(&step.work);
    if (own == nullptr) continue;
    origins.push_back(onnx::origin_of(own->source->proto));
    for (const Block& branch : own->branches) list_own_nodes(branch, origins);
  }
}

}  // namespace

void require_decided(const graph::Graph& graph) {
  if (is_undecided(graph)) throw Undecided{graph.outputs[0].name.substr(1)};
}

graph::Decisions decisions_among(const NamedTensors& inputs, const onnx::Model& piece) {
  graph::Decisions decisions;
  for (const std::string& name : piece.checked().deciding) {
    const auto given = inputs.find(name);
    if (given == inputs.end()) continue;
    const Tensor& value = given->second;  // Copied, since its owner may write to it again.
    decisions[name] = value.part(0, value.count()).reshaped(value.shape());
  }
  return decisions;
}

Executor::Executor(const onnx::Model& model, Block block)
    : outputs_(model.checked().outputs), block_(std::make_shared<Block>(std::move(block))) {}

Executor::Executor(const onnx::Model& model, const Undecided& reason)
    : Executor(model, cut_at(model.checked(), reason.tensor)) {}

std::optional<Executor> Executor::for_model(const onnx::Model& model) {
  std::optional<Block> block = cut_into_pieces(model.checked());
  if (!block) return {};
  return Executor(model, std::move(*block));
}

NamedTensors Executor::run(const NamedTensors& inputs, const Target& target, Draws draws) {
  const InterruptScope scope(&target.poll);
  Run run(inputs, target, draws);
  run.run(*block_);
  NamedTensors outputs;
  for (const std::string& name : outputs_) {
    // The caller may write to it, and it may be an input or another output too.
    const Tensor& tensor = tensor_in(run.find(name));
    if (!tensor.is_shared()) {
      outputs[name] = tensor;
      continue;
    }
    require_memory(tensor.type().bytes(), "an output");
    outputs[name] = tensor.part(0, tensor.count()).reshaped(tensor.shape());
  }
  return outputs;
}

std::vector<graph::Origin> Executor::own_nodes() const {
  std::vector<graph::Origin> origins;
  list_own_nodes(*block_, origins);
  return origins;
}

}  // namespace tw::outer
