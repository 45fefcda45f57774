#include "targets/cpu/lower.h"

#include <algorithm>

#include "reference/interpreter.h"
#include "support/error.h"
#include "support/overloaded.h"
#include "targets/cpu/operators.h"

namespace tw::cpu {
namespace {

using namespace graph;
using kernels::Activation;

class Lowering {
 public:
  Lowering(const Graph& graph, std::size_t inputs, Weights& weights, int threads)
      : graph_(graph),
        uses_(use_counts(graph)),
        emitter_(weights, threads),
        views_(graph.values.size()),
        fed_by_(graph.values.size()) {
    for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
      const ValueId id = graph.inputs[i];
      const Value& value = graph.values[id];
      if (i >= inputs) {
        views_[id] = emitter_.weight(value.name, value.type);
      } else {
        views_[id] = emitter_.input(static_cast<int>(i), value.type);
        fed_by_[id] = &value;
      }
    }
  }

  Program run() && {
    for (const Node& node : graph_.nodes) {
      for (const ValueId id : node.inputs) {
        if (fed_by_[node.outputs[0]] == nullptr) fed_by_[node.outputs[0]] = fed_by_[id];
      }
      if (!try_fuse(node)) in_context([&] { return to_string(node.origin); }, [&] { add(node); });
    }
    for (const Output& output : graph_.outputs)
      emitter_.output(output.name, graph_.type(output.value), view(output.value));
    return std::move(emitter_).finish();
  }

 private:
  /// Emits the value's product if that is still open.
  View view(ValueId id) {
    if (auto product = open_products_.extract(id)) define(id, product.mapped().emit(emitter_));
    if (!views_[id]) views_[id] = emitter_.constant(graph_.values[id].constant.value());
    return *views_[id];
  }

  void define(ValueId id, const View& result) {
    views_[id] = result;
    emitter_.name(graph_.values[id].name, result);
  }

  bool is_scalar(ValueId id, double value) const {
    const auto& constant = graph_.values[id].constant;
    return constant && constant->count() == 1 && constant->to<double>()[0] == value;
  }

  /// Gives the node to an open product that only it reads.
  bool try_fuse(const Node& node) {
    for (std::size_t side = node.inputs.size(); side-- > 0;) {
      const ValueId id = node.inputs[side];
      if (uses_[id] != 1 || !open_products_.contains(id) ||
          !try_take(open_products_.at(id), node, node.inputs[node.inputs.size() - 1 - side]))
        continue;
      auto product = open_products_.extract(id);
      product.key() = node.outputs[0];
      open_products_.insert(std::move(product));
      return true;
    }
    return false;
  }

  bool try_take(Product& product, const Node& node, ValueId other) {
    const Shape& shape = graph_.type(node.outputs[0]).shape;
    if (node.as<Reshape>()) return product.try_reshape(shape);
    const auto* pointwise = node.as<Pointwise>();
    if (pointwise == nullptr || shape != product.shape()) return false;
    switch (pointwise->function) {
      case Function::kAdd: return product.try_add(view(other));
      case Function::kMax: return is_scalar(other, 0) && product.try_activate(Activation::kRelu);
      case Function::kGeluErf: return product.try_activate(Activation::kGeluErf);
      case Function::kGeluTanh: return product.try_activate(Activation::kGeluTanh);
      case Function::kGeluQuick: return product.try_activate(Activation::kGeluQuick);
      default: return false;
    }
  }

  void add(const Node& node) {
    std::vector<View> in;
    for (const ValueId id : node.inputs) in.push_back(view(id));
    emitter_.set_origin(node.origin);
    const ValueId result = node.outputs[0];
    const auto* cast = node.as<Cast>();
    const bool moves_nothing =
        node.as<Reshape>() || node.as<Strided>() || (cast && cast->to == DType::kF32);
    const auto is_constant = [&](const View& x) { return emitter_.is_constant(x); };
    if (!moves_nothing && std::ranges::all_of(in, is_constant))
      return define(result, fold(node, in));
    if (node.as<MatMul>()) {
      open_products_.emplace(result, Product(in[0], in[1], node.origin));
    } else {
      define(result, emit(node, in));
    }
  }

  View emit(const Node& node, const std::vector<View>& in) {
    const TensorType& type = graph_.type(node.outputs[0]);
    const bool on_floats = !needs_float64(in) && std::ranges::all_of(node.inputs, [&](ValueId id) {
      return held_as(graph_.type(id).dtype) == DType::kF32;
    });
    return match(
        node.op, [&](const Reshape&) { return emitter_.reshaped(in[0], type.shape); },
        [&](const Strided& op) { return emitter_.through(in[0], op); },
        [&](const Cast& op) {
          return emit_cast(emitter_, in[0], graph_.type(node.inputs[0]).dtype, op.to);
        },
        [&](const Concat& op) { return emit_concat(emitter_, op.axis, in, type); },
        [&](const Patches& op) { return emit_patches(emitter_, op, in[0], type.shape); },
        [&](const Gather& op) { return emit_gather(emitter_, op, in, type, blame(node)); },
        [&](const Pointwise& op) {
          if (!on_floats) return interpret(node, in);
          if (op.function == Function::kPow && is_scalar(node.inputs[1], 2))
            return emit_pointwise(emitter_, Function::kMul, {{in[0], in[0]}}, type.shape);
          return emit_pointwise(emitter_, op.function, in, type.shape);
        },
        [&](const Reduce& op) {
          return on_floats && is_float(type.dtype) ? emit_reduce(emitter_, op.reduction, in[0])
                                                   : interpret(node, in);
        },
        [&](const Softmax&) { return emit_softmax(emitter_, in[0]); },
        [&](const LayerNorm& op) { return emit_layer_norm(emitter_, op.epsilon, in); },
        [&](const Attention& op) { return emit_attention(emitter_, op, in); },
        [&](const auto&) { return interpret(node, in); });
  }

  /// For an index that is out of range.
  std::string blame(const Node& gather) const {
    const Value* input = fed_by_[gather.inputs[1]];
    return to_string(gather.origin) +
           (input != nullptr ? fmt::format(", indexed by input '{}'", input->name) : "");
  }

  /// Float64 from an input or from an integer stays so until it reaches a float32 kernel that is
  /// worth having, such as a product's. So index arithmetic in float64 is exact.
  bool needs_float64(const std::vector<View>& in) const {
    return std::ranges::any_of(in, [&](const View& x) {
      return emitter_.dtype(x) == DType::kF64 && !emitter_.is_constant(x);
    });
  }

  /// The types that the interpreter gets. Float16 may be held in float32, and must not be rounded.
  std::vector<DType> operand_types(const Node& node) const {
    std::vector<DType> dtypes;
    for (const ValueId id : node.inputs)
      dtypes.push_back(graph_.type(id).dtype == DType::kF16 ? DType::kF32 : graph_.type(id).dtype);
    return dtypes;
  }

  View interpret(const Node& node, const std::vector<View>& in) {
    return emit_interpreted(emitter_, node.op, in, operand_types(node),
                            graph_.type(node.outputs[0]));
  }

  /// For what follows from the weights alone, which the importer has left to us.
  View fold(const Node& node, const std::vector<View>& in) {
    const std::vector<DType> dtypes = operand_types(node);
    std::vector<Tensor> operands;
    for (std::size_t i = 0; i < in.size(); ++i)
      operands.push_back(emitter_.read(in[i]).cast(dtypes[i]));
    return emitter_.constant(reference::evaluate(node.op, operands));
  }

  const Graph& graph_;
  const IdVector<ValueId, int> uses_;
  Emitter emitter_;
  IdVector<ValueId, std::optional<View>> views_;
  IdVector<ValueId, const Value*> fed_by_;  // One of the inputs that a value depends on, if any.
  std::map<ValueId, Product> open_products_;
};

}  // namespace

Program lower(const Graph& graph, std::size_t inputs, Weights& weights, int threads) {
  return Lowering(graph, inputs, weights, threads).run();
}

}  // namespace tw::cpu
