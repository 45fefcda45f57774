#include "import/onnx/conversion.h"

#include <fmt/format.h>

#include <unordered_map>

#include "import/onnx/baked_sizes.h"
#include "import/onnx/converters.h"
#include "import/onnx/schema.h"
#include "support/error.h"

namespace tw::onnx {
namespace {

const Converters& converters() {
  static const Converters table = [] {
    Converters all;
    add_pointwise_converters(all);
    add_shape_converters(all);
    add_axis_converters(all);
    add_product_converters(all);
    add_attention_converters(all);
    add_contrib_converters(all);
    add_contrib_attention_converters(all);
    add_quantized_converters(all);
    add_qoperator_converters(all);
    add_packing_converters(all);
    add_expert_converters(all);
    add_einsum_converter(all);
    add_activation_converters(all);
    add_norm_converters(all);
    add_loss_converters(all);
    add_layout_converters(all);
    add_window_converters(all);
    add_recurrent_converters(all);
    add_sampling_converters(all);
    add_signal_converters(all);
    add_host_converters(all);
    add_resize_converter(all);
    return all;
  }();
  return table;
}

class Conversion {
 public:
  Conversion(const CheckedModel& model, const graph::InputTypes& input_types,
             const graph::Decisions* decisions, const FoldLimits& limits,
             const std::shared_ptr<graph::Symbols>& symbols)
      : model_(model),
        input_types_(input_types),
        decisions_(decisions),
        symbols_(symbols.get()),
        budget_(model.budget(limits)),
        builder_([this](const graph::Op& op, auto operands) { return budget_.fold(op, operands); },
                 symbols) {
    for_each_node(model.nodes, [&](const SourceNode& node) {
      for (const std::string& name : node.proto.input()) ++tensors_[name].reads;
      for (const SourceNode::Branch& branch : node.branches) {
        for (const std::string& name : branch.outputs) ++tensors_[name].reads;
      }
    });
    for (const std::string& name : model.outputs) ++tensors_[name].reads;
  }

  graph::Graph run() && {
    std::vector<std::string> defaulted = define_inputs_and_weights();
    for (std::size_t i = 0; i < model_.nodes.size() && !undecided_; ++i) {
      try {
        add(model_.nodes[i]);
      } catch (const Error& error) {
        fail("{}: {}{}", to_string(origin_of(model_.nodes[i].proto)), error.what(), explain(i));
      }
    }
    if (undecided_) {
      builder_.output(graph::kAsks + *undecided_, find(*undecided_));
    } else {
      for (const std::string& name : model_.outputs) builder_.output(name, find(name));
    }
    graph::Graph graph = std::move(builder_).finish();
    graph.defaulted_inputs = std::move(defaulted);
    return graph;
  }

 private:
  struct Named {
    std::optional<ValueId> value;
    std::int64_t reads = 0;
  };

  /// Returns the inputs that keep their defaults.
  std::vector<std::string> define_inputs_and_weights() {
    std::vector<std::string> defaulted;
    std::vector<std::pair<const std::string*, ValueId>> given;
    for (const graph::InputSpec& input : model_.inputs) {
      const std::string& name = input.name;
      if (input.has_default && !input_types_.contains(name)) {
        defaulted.push_back(name);
        continue;
      }
      const TensorType& type = input_types_.at(name);
      given.emplace_back(
          &name, in_context([&] { return fmt::format("input '{}'", name); },
                            [&] { return builder_.input(name, type.dtype, dims_of(input)); }));
    }
    add_symbols_for_decisions();
    for (const auto& [name, id] : given) define(*name, id);
    for (const auto& [name, type] : model_.taken) {
      if (!input_types_.contains(name)) define(name, builder_.input(name, type));
    }
    for (const auto& [name, tensor] : model_.weights) {
      if (!input_types_.contains(name)) define(name, builder_.constant(tensor));
    }
    return defaulted;
  }

  /// Exporters give unequal axes one name, so only those that are also equal share a symbol. An
  /// empty axis stays fixed, since it makes whole nodes vanish.
  Dims dims_of(const graph::InputSpec& input) {
    Dims shape = input_types_.at(input.name).shape;
    for (std::size_t axis = 0; symbols_ != nullptr && axis < shape.size(); ++axis) {
      const std::string name = input.dimensions ? (*input.dimensions)[axis].symbol
                                                : fmt::format("{}.{}", input.name, axis);
      if (name.empty() || shape[axis] == 0) continue;
      const auto [known, is_new] = dimensions_.try_emplace({name, shape[axis].example()});
      if (is_new) known->second = symbols_->add_symbol(shape[axis].example());
      shape[axis] = known->second;
    }
    return shape;
  }

  void add_symbols_for_decisions() {
    if (symbols_ == nullptr || decisions_ == nullptr) return;
    for (const auto& [name, tensor] : *decisions_) {
      if (!model_.deciding.contains(name) || !graph::is_list_of_sizes(tensor)) continue;
      Dims sizes;
      for (const std::int64_t size : tensor.to<std::int64_t>())
        sizes.push_back(symbols_->add_symbol(size));
      decided_sizes_[name] =
          builder_.generate(graph::Generate::Rule::kListed, tensor.dtype(), tensor.shape(), sizes);
    }
  }

  void define(const std::string& name, ValueId id) {
    Named& tensor = tensors_[name];
    require(!tensor.value, "tensor '{}' is defined twice", name);
    if (decisions_ != nullptr && decisions_->contains(name))
      id = decided_sizes_.contains(name) ? decided_sizes_[name]
                                         : builder_.constant(decisions_->at(name));
    tensor.value = id;
    reads_left_[id] += tensor.reads;
    builder_.suggest_name(id, name);
  }

  ValueId find(const std::string& name) {
    const auto& value = tensors_[name].value;
    require(value.has_value(), "tensor '{}' is used before anything defines it", name);
    return *value;
  }

  void add(const SourceNode& source) {
    try {
      convert(source);
    } catch (const NeedsValue& wanted) {
      // A size that symbols cannot follow is no data, and an import without them will fold it.
      require(decisions_ != nullptr && (symbols_ == nullptr || !source.branches.empty()),
              "input '{}' must be known at compile time, but depends on the model's data\n"
              "  help: the cpu target decides that as it runs",
              wanted.tensor);
      undecided_ = wanted.tensor;
    }
  }

  void convert(const SourceNode& source) {
    const proto::NodeProto& node = source.proto;
    require(!is_outer_operator(operator_of(node)),
            "it runs only in a session, or with `run` on cpu");
    const std::size_t values_before = builder_.graph().values.size();
    builder_.set_origin(origin_of(node));
    std::vector<std::optional<ValueId>> operands;
    std::vector<std::optional<DType>> dtypes;
    for (const std::string& name : node.input()) {
      operands.push_back(name.empty() ? std::nullopt : std::optional(find(name)));
      dtypes.push_back(name.empty() ? std::nullopt
                                    : std::optional(builder_.dtype(*operands.back())));
    }
    check_types(source, dtypes);
    const NodeView view(node, operands, static_cast<int>(source.opset), builder_, budget_);
    if (!source.branches.empty()) return add_if(source, view.sizes(0));
    const Results results = converter_of(operator_of(node))(builder_, view);
    const std::size_t values = builder_.graph().values.size();
    require(values <= kMostTensors, "the graph grows past the limit of {} tensors", kMostTensors);
    for (int i = 0; i < node.output_size(); ++i) {
      if (node.output(i).empty()) continue;
      require(i < std::ssize(results), "output {} is not supported", i);
      define(node.output(i), results[i]);
    }

    // So that a chain of folded nodes holds only the constants that are still wanted.
    for (const std::optional<ValueId>& id : operands) {
      if (id && --reads_left_[*id] == 0) builder_.release(*id);
    }
    for (std::size_t fresh = values_before; fresh < values; ++fresh) {
      const auto id = static_cast<ValueId>(fresh);
      if (!reads_left_.contains(id)) builder_.release(id);
    }
  }

  void add_if(const SourceNode& source, const Dims& condition) {
    require(condition.size() == 1, "its condition is not one value");
    const SourceNode::Branch& branch = source.branches[condition[0] != 0 ? 0 : 1];
    require(std::ssize(branch.outputs) == source.proto.output_size(),
            "it has {} outputs, but its branch has {}", source.proto.output_size(),
            branch.outputs.size());
    for (const SourceNode& node : branch.nodes) {
      in_context([&] { return to_string(origin_of(node.proto)); }, [&] { add(node); });
      if (undecided_) return;
    }
    for (int i = 0; i < source.proto.output_size(); ++i) {
      if (!source.proto.output(i).empty()) define(source.proto.output(i), find(branch.outputs[i]));
    }
  }

  /// What to add to the error of a node that has failed.
  std::string explain(std::size_t failed) const {
    const auto value_called = [&](const std::string& name) -> const graph::Value* {
      const auto found = tensors_.find(name);
      if (found == tensors_.end() || !found->second.value) return nullptr;
      return &builder_.graph().values[*found->second.value];
    };
    std::string unequal = graph::note_unequal_sizes(model_.inputs, input_types_);
    if (!unequal.empty()) return unequal;
    return explain_baked_size(
        {std::span(model_.nodes).first(failed + 1), model_.inputs, input_types_, value_called});
  }

  const CheckedModel& model_;
  const graph::InputTypes& input_types_;
  const graph::Decisions* decisions_;
  std::optional<std::string> undecided_;
  std::map<std::string, ValueId> decided_sizes_;
  graph::Symbols* symbols_;
  FoldBudget budget_;
  Builder builder_;
  std::unordered_map<std::string_view, Named> tensors_;  // The names are the model's own strings.
  std::unordered_map<ValueId, std::int64_t> reads_left_;
  std::map<std::pair<std::string, std::int64_t>, Dim> dimensions_;
};

}  // namespace

FoldBudget CheckedModel::budget(const FoldLimits& limits) const {
  FoldBudget result(limits);
  for (const auto& [name, type] : taken) result.allow_for(type);
  for (const auto& [name, tensor] : weights) result.allow_for(tensor.type());
  return result;
}

const Converter& converter_of(const std::string& name) { return converters().at(name); }

bool has_converter(const std::string& name) {
  return name == "If" || is_outer_operator(name) || converters().contains(name);
}

graph::Graph convert_model(const CheckedModel& model, const graph::InputTypes& input_types,
                           const graph::Decisions* decisions, const FoldLimits& limits,
                           const std::shared_ptr<graph::Symbols>& symbols) {
  return Conversion(model, input_types, decisions, limits, symbols).run();
}

}  // namespace tw::onnx
