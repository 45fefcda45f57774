#include "outer/executor.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <unordered_map>

#include "import/onnx/node_view.h"
#include "import/onnx/schema.h"
#include "outer/operators.h"
#include "support/error.h"
#include "support/memory.h"
#include "support/overloaded.h"

namespace tw::outer {
namespace {

using onnx::Attributes;
using Values = std::vector<Value>;

std::int64_t only_value(const Value& value, DType dtype, const char* what) {
  const Tensor& tensor = tensor_in(value);
  require(tensor.dtype() == dtype && tensor.count() == 1, "its {} is not one {}", what,
          name_of(dtype));
  return tensor.to<std::int64_t>()[0];
}

/// What each pass of a loop adds to its outputs.
class Scanned {
 public:
  Scanned(const onnx::SourceNode::Branch& body, std::size_t first)
      : types_(std::span(body.output_types).subspan(first)), lists_(types_.size()) {}

  /// Takes them off the end of the body's results.
  void take_from(Values& results) {
    for (auto list = lists_.rbegin(); list != lists_.rend(); ++list, results.pop_back()) {
      list->push_back(tensor_in(results.back()));
      unchecked_bytes_ += 256 + list->back().type().bytes();
    }
    if (unchecked_bytes_ > 64 << 20)
      require_memory(std::exchange(unchecked_bytes_, 0), "the loop's outputs");
  }

  void append_to(Values& results, const Shape& axes, const Shape& reversed) {
    require(axes.size() == size() && reversed.size() == size(),
            "it does not have {} output axes and directions", size());
    for (std::size_t i = 0; i < size(); ++i) {
      if (reversed[i] != 0) std::ranges::reverse(lists_[i]);
      results.emplace_back(lists_[i].empty() ? empty(i, axes[i])
                                             : joined(std::move(lists_[i]), axes[i], true));
    }
  }
  std::size_t size() const { return lists_.size(); }

 private:
  /// After no pass, only the declared type tells what it is.
  Tensor empty(std::size_t index, std::int64_t axis) const {
    const auto& declared = types_[index].tensor_type();
    Shape shape;
    for (const auto& dim : declared.shape().dim())
      shape.push_back(std::max<std::int64_t>(dim.dim_value(), 0));
    shape.insert(shape.begin() + onnx::normalize_axis(axis, static_cast<int>(shape.size()) + 1), 0);
    return Tensor(
        {declared.has_elem_type() ? onnx::dtype_of(declared.elem_type()) : DType::kF32, shape});
  }

  std::span<const onnx::proto::TypeProto> types_;
  std::vector<Sequence> lists_;
  std::int64_t unchecked_bytes_ = 0;
};

class Run {
 public:
  Run(const NamedTensors& inputs, const Target& target, Draws draws)
      : target_(target),
        draws_(draws),
        unseeded_(mixed(draws.session)),
        values_(inputs.begin(), inputs.end()) {}

  void run(const Block& block) {
    for (const Block::Step& step : block.steps) {
      match(
          step.work, [&](const onnx::Model& piece) { run_piece(piece); },
          [&](const Block::OwnNode& node) {
            in_context([&] { return to_string(onnx::origin_of(node.source->proto)); },
                       [&] { run_node(node, step.dead); });
          });
      for (const std::string& name : step.dead) values_.erase(name);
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
    for (auto& [name, tensor] : target_.run(piece, inputs))
      values_.insert_or_assign(name, std::move(tensor));
  }

  void run_node(const Block::OwnNode& node, const std::vector<std::string>& dead) {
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
    for (int i = 0; i < proto.output_size(); ++i)
      values_.insert_or_assign(proto.output(i), std::move(results[i]));
  }

  Values results_of(const Block::OwnNode& node, Operands in) {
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

  Values call(const Block::OwnNode& node, int which, Values inputs) {
    if (target_.poll) target_.poll();
    const onnx::SourceNode::Branch& branch = node.source->branches[which];
    require(inputs.size() == branch.inputs.size(), "its graph has {} inputs, but must have {}",
            branch.inputs.size(), inputs.size());
    for (std::size_t i = 0; i < inputs.size(); ++i)
      values_.insert_or_assign(branch.inputs[i], std::move(inputs[i]));
    run(node.branches[which]);
    Values results;
    for (const std::string& name : branch.outputs) {
      const auto makes_it = [&](const onnx::SourceNode& inner) {
        return std::ranges::count(inner.proto.output(), name) > 0;
      };
      const bool is_last_use = std::holds_alternative<Sequence>(find(name)) &&
                               std::ranges::count(branch.outputs, name) == 1 &&
                               std::ranges::any_of(branch.nodes, makes_it);
      results.push_back(is_last_use ? std::move(find(name)) : find(name));
    }
    return results;
  }

  static Values carried_in(Operands& in, std::size_t first, std::size_t end) {
    Values carried;
    for (std::size_t i = first; i < end; ++i) {
      require(in[i].has_value(), "input {} is missing", i);
      carried.push_back(std::move(*in[i]));
    }
    return carried;
  }

  Values loop(const Block::OwnNode& node, Operands in) {
    in.resize(std::max<std::size_t>(in.size(), 2));
    const auto& body = node.source->branches[0];
    require(body.outputs.size() >= in.size() - 1, "its body has too few outputs");
    const std::int64_t most = in[0] ? only_value(*in[0], DType::kI64, "trip count")
                                    : std::numeric_limits<std::int64_t>::max();
    if (!in[1]) in[1] = Tensor::filled({DType::kBool, {}}, 1);
    Values carried = carried_in(in, 1, in.size());  // The condition first.
    Scanned scanned(body, carried.size());
    for (std::int64_t pass = 0;
         pass < most && only_value(carried[0], DType::kBool, "condition") != 0; ++pass) {
      carried.insert(carried.begin(), Tensor::from({DType::kI64, {}}, Shape{pass}));
      carried = call(node, 0, std::move(carried));
      scanned.take_from(carried);
    }
    carried.erase(carried.begin());
    scanned.append_to(carried, Shape(scanned.size()), Shape(scanned.size()));
    return carried;
  }

  Values scan(const Block::OwnNode& node, const Attributes& attributes, Operands& in) {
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
    scanned.append_to(carried, attributes.integers("scan_output_axes", Shape(scanned.size())),
                      attributes.integers("scan_output_directions", Shape(scanned.size())));
    return carried;
  }

  const Target& target_;
  Draws draws_;
  Rng unseeded_;
  std::unordered_map<const onnx::SourceNode*, Rng> seeded_;
  std::unordered_map<std::string, Value> values_;  // No two graphs of a model share a name.
};

template <class Visit>
void for_each_step(const Block& block, const Visit& visit) {
  for (const Block::Step& step : block.steps) {
    const auto* own = std::get_if<Block::OwnNode>(&step.work);
    visit(own);
    for (std::size_t i = 0; own != nullptr && i < own->branches.size(); ++i)
      for_each_step(own->branches[i], visit);
  }
}

}  // namespace

std::optional<Executor> Executor::for_model(const onnx::Model& model) {
  std::optional<Block> block = cut_into_pieces(model.checked());
  if (!block) return {};
  return Executor(model, std::make_shared<const Block>(std::move(*block)));
}

NamedTensors Executor::run(const NamedTensors& inputs, const Target& target, Draws draws) const {
  Run run(inputs, target, draws);
  run.run(*block_);
  NamedTensors outputs;
  for (const std::string& name : model_.checked().outputs) {
    // A copy, since the caller may write to it, and it may be an input or another output too.
    const Tensor& tensor = tensor_in(run.find(name));
    outputs[name] = tensor.part(0, tensor.count()).reshaped(tensor.shape());
  }
  return outputs;
}

std::vector<graph::Origin> Executor::own_nodes() const {
  std::vector<graph::Origin> origins;
  for_each_step(*block_, [&](const Block::OwnNode* own) {
    if (own != nullptr) origins.push_back(onnx::origin_of(own->source->proto));
  });
  return origins;
}

int Executor::piece_count() const {
  int count = 0;
  for_each_step(*block_, [&](const Block::OwnNode* own) { count += own == nullptr ? 1 : 0; });
  return count;
}

}  // namespace tw::outer
