#include "tiled/lower.h"

#include <algorithm>

#include "reference/interpreter.h"
#include "support/error.h"
#include "support/overloaded.h"
#include "tiled/operators.h"
#include "tiled/weight_formats.h"

namespace tw::tiled {
namespace {

using graph::Graph;
using graph::is_one_of;
using graph::Node;
using graph::Value;
using graph::ValueId;

class Lowering {
 public:
  Lowering(const Graph& graph, std::size_t inputs, const WeightSource& weights,
           Repertoire repertoire)
      : graph_(graph),
        uses_(use_counts(graph)),
        reads_left_(uses_),
        emitter_(weights, repertoire),
        views_(graph.values.size()),
        folded_(graph.values.size()),
        fed_by_(graph.values.size()) {
    for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
      const ValueId id = graph.inputs[i];
      const Value& value = graph.values[id];
      if (i >= inputs) {
        views_[id] = emitter_.weight(value.name);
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
      for (const ValueId id : node.inputs) {
        if (--reads_left_[id] == 0) folded_[id].reset();
      }
    }
    for (const graph::Output& output : graph_.outputs)
      emitter_.output(output.name, graph_.type(output.value), view(output.value));
    return std::move(emitter_).finish();
  }

 private:
  /// Its operator may have another shape than its value, with the elements in the same order.
  struct Open {
    OpenOperator op;
    const graph::Origin* origin;
  };

  /// A Reshape that has to copy an image. It waits, since a group norm can do without it.
  struct LateReshape {
    View image;
    const graph::Origin* origin;
  };

  /// Emits the value's operator if that is still open.
  const View& view(ValueId id) {
    if (auto open = open_.extract(id)) {
      emitter_.set_origin(*open.mapped().origin);
      View result = std::move(open.mapped().op).emit(emitter_);
      const Shape& shape = graph_.type(id).shape;
      define(id, result.shape() == shape ? std::move(result) : emitter_.reshaped(result, shape));
    }
    if (auto late = late_.extract(id)) {
      emitter_.set_origin(*late.mapped().origin);
      define(id, emitter_.reshaped(late.mapped().image, graph_.type(id).shape));
    }
    if (!views_[id]) views_[id] = emitter_.constant(contents(id));
    return *views_[id];
  }

  void define(ValueId id, View result) {
    emitter_.name(graph_.values[id].name, result);
    views_[id] = std::move(result);
  }

  /// Of a constant. One that is only folded further never gets a buffer, which would keep it alive.
  Tensor contents(ValueId id) const {
    if (folded_[id]) return *folded_[id];
    return graph_.is_constant(id) ? *graph_.values[id].constant : emitter_.read(views_[id].value());
  }
  bool is_constant(ValueId id) const {
    return folded_[id] || graph_.is_constant(id) ||
           (views_[id] && emitter_.is_constant(*views_[id]));
  }

  std::optional<float> scalar(ValueId id) const {
    const auto& constant = folded_[id] ? folded_[id] : graph_.values[id].constant;
    if (!constant || constant->count() != 1) return {};
    return constant->to<float>()[0];
  }
  bool squares(const Node& node) const {
    return node.as<graph::Pointwise>()->function == Function::kPow &&
           scalar(node.inputs[1]) == 2.0F;
  }

  bool is_on_floats(const Node& node) const {
    return std::ranges::all_of(
        node.inputs, [&](ValueId id) { return held_as(graph_.type(id).dtype) == DType::kF32; });
  }

  /// For a pointwise node. `so_far` is the operand, if any, that the steps before it make.
  Expression::Step step_for(const Node& node, std::optional<ValueId> so_far = {}) {
    Expression::Step step{node.as<graph::Pointwise>()->function, {}};
    step.arguments.reserve(node.inputs.size());
    for (const ValueId id : node.inputs) {
      if (id == so_far) {
        step.arguments.emplace_back(Expression::SoFar{});
      } else if (const auto number = scalar(id)) {
        step.arguments.emplace_back(*number);
      } else {
        step.arguments.emplace_back(view(id));
      }
    }
    if (squares(node)) return {Function::kMul, {step.arguments[0], step.arguments[0]}};
    return step;
  }

  /// Gives the node to an open operator that only it reads.
  bool try_fuse(const Node& node) {
    for (auto id = node.inputs.rbegin(); id != node.inputs.rend(); ++id) {
      if (!open_.contains(*id) || uses_[*id] != std::ranges::count(node.inputs, *id) ||
          !try_take(*id, node))
        continue;
      auto open = open_.extract(*id);
      open.key() = node.outputs[0];
      open_.insert(std::move(open));
      return true;
    }
    return false;
  }

  bool try_take(ValueId id, const Node& node) {
    OpenOperator& open = open_.at(id).op;
    const Shape& shape = graph_.type(node.outputs[0]).shape;
    if (node.as<graph::Reshape>()) return open.try_reshape(shape);
    if (const auto* move = node.as<Strided>()) return open.try_move(*move);
    return node.as<graph::Pointwise>() && shape == open.shape() && is_on_floats(node) &&
           open.try_apply(step_for(node, id));
  }

  void add(const Node& node) {
    const ValueId result = node.outputs[0];
    const auto* cast = node.as<graph::Cast>();
    const bool moves_nothing =
        node.as<graph::Reshape>() || node.as<Strided>() || (cast && cast->to == DType::kF32);
    // A view of a weight costs nothing, but a view of what was folded would keep that alive.
    if (std::ranges::all_of(node.inputs, [&](ValueId id) { return is_constant(id); }) &&
        (!moves_nothing || folded_[node.inputs[0]])) {
      folded_[result] = fold(node);
      return;
    }
    if (node.as<graph::Pointwise>() && is_on_floats(node)) {
      open_.emplace(result,
                    Open{open_pointwise(step_for(node), graph_.type(result).shape), &node.origin});
      return;
    }
    if (try_delay_reshape(node) || try_open_group_norm(node)) return;
    std::vector<View> in;
    in.reserve(node.inputs.size());
    for (const ValueId id : operands_of(node)) in.push_back(view(id));
    emitter_.set_origin(node.origin);
    if (computes_in_float64(node)) {
      define(result, interpret(node, in));
    } else if (std::optional<OpenOperator> op = open(node, in)) {
      open_.emplace(result, Open{std::move(*op), &node.origin});
    } else {
      define(result, emit(node, in));
    }
  }

  bool try_delay_reshape(const Node& node) {
    if (!node.as<graph::Reshape>()) return false;
    const View& image = view(node.inputs[0]);
    if (!has_channels_last(emitter_, image) || image.reshaped(graph_.type(node.outputs[0]).shape))
      return false;
    late_.emplace(node.outputs[0], LateReshape{image, &node.origin});
    return true;
  }

  bool try_open_group_norm(const Node& node) {
    const auto* norm = node.as<graph::Norm>();
    if (norm == nullptr) return false;
    const auto late = late_.find(node.inputs[0]);
    const View image = late != late_.end() ? late->second.image : view(node.inputs[0]);
    const View& gain = view(node.inputs[1]);
    const View& bias = view(node.inputs[2]);
    emitter_.set_origin(node.origin);
    std::optional<OpenOperator> op = open_group_norm(emitter_, *norm, image, gain, bias);
    if (op) open_.emplace(node.outputs[0], Open{std::move(*op), &node.origin});
    return op.has_value();
  }

  /// A concatenation that goes on from an earlier one, as in DenseNet, takes that as one part.
  std::vector<ValueId> operands_of(const Node& node) {
    const auto* concat = node.as<graph::Concat>();
    if (concat == nullptr) return node.inputs;
    const Node* earlier = std::exchange(concatenations_[node.inputs[0]], &node);
    if (earlier == nullptr || earlier->as<graph::Concat>()->axis != concat->axis)
      return node.inputs;
    const auto [theirs, ours] = std::ranges::mismatch(earlier->inputs, node.inputs);
    if (theirs != earlier->inputs.end()) return node.inputs;
    std::vector<ValueId> parts = earlier->outputs;
    parts.insert(parts.end(), ours, node.inputs.end());
    return parts;
  }

  /// For the nodes whose kernels can go on with pointwise steps.
  std::optional<OpenOperator> open(const Node& node, const std::vector<View>& in) {
    const Shape& shape = graph_.type(node.outputs[0]).shape;
    if (node.as<graph::MatMul>()) return open_product(in[0], in[1], shape);
    if (const auto* op = node.as<graph::Conv>()) return open_convolution(emitter_, *op, in, shape);
    if (const auto* op = node.as<graph::Pool>()) return open_pool(*op, in[0], shape);
    if (const auto* op = node.as<graph::Resample>(); op != nullptr && is_on_floats(node))
      return open_resample(*op, in[0], shape);
    if (const auto* op = node.as<graph::IntegerConv>();
        op != nullptr && op->result == DType::kF32 && are_constant(in, graph::IntegerConv::kBytes))
      return open_convolution(emitter_, *op, in, shape);
    if (const auto* op = node.as<graph::QuantizedMatMul>(); op != nullptr && are_constant(in, 1))
      return open_product(in[0], Weight{{in.begin() + 1, in.end()}, *op}, shape);
    if (const auto* op = node.as<graph::CausalConv>()) return open_causal_conv(*op, in);
    if (const auto* op = node.as<graph::Experts>();
        op != nullptr && are_constant(in, graph::Experts::kUp))
      return open_experts(emitter_, *op, in);
    if (!has_byte_weights(node, in)) return {};
    using enum graph::IntegerMatMul::Operand;
    const Weight bytes{{in[kRight], in[kZeros].broadcast({1, in[kRight].extent(1)})}};
    return open_product(in[kLeft], bytes, shape, std::array{in[kScale], in[kLowest]});
  }

  bool are_constant(const std::vector<View>& in, int first) const {
    return std::all_of(in.begin() + first, in.end(),
                       [&](const View& x) { return emitter_.is_constant(x); });
  }

  /// Whether it is an IntegerMatMul as quantised models have them.
  bool has_byte_weights(const Node& node, const std::vector<View>& in) const {
    using enum graph::IntegerMatMul::Operand;
    const auto* op = node.as<graph::IntegerMatMul>();
    return op != nullptr && op->result == DType::kF32 && in[kScale].count() == 1 &&
           in[kLowest].count() == 1 && emitter_.dtype(in[kScale]) == DType::kF32 &&
           emitter_.dtype(in[kLowest]) == DType::kF32 && in[kRight].rank() == 2 &&
           emitter_.is_constant(in[kRight]) && emitter_.is_constant(in[kZeros]) &&
           (in[kZeros].rank() < 2 || in[kZeros].extent(0) == 1);
  }

  View emit(const Node& node, const std::vector<View>& in) {
    const TensorType& type = graph_.type(node.outputs[0]);
    const bool on_floats = is_on_floats(node);
    const bool has_kernels = emitter_.has_full_repertoire() &&
                             held_as(graph_.type(node.outputs[0]).dtype) == DType::kF32;
    return match(
        node.op, [&](const graph::Reshape&) { return emitter_.reshaped(in[0], type.shape); },
        [&](const Strided& op) { return emitter_.through(in[0], op); },
        [&](const graph::Cast& op) {
          return emit_cast(emitter_, in[0], graph_.type(node.inputs[0]).dtype, op.to);
        },
        [&](const graph::Concat& op) { return emit_concat(emitter_, op.axis, in, type); },
        [&](const graph::Patches& op) { return emit_patches(emitter_, op, in[0], type.shape); },
        [&](const graph::Gather& op) { return emit_gather(emitter_, op, in, type, blame(node)); },
        [&](const graph::CumSum&) {
          return has_kernels ? emit_running_sum(emitter_, in[0]) : interpret(node, in);
        },
        [&](const graph::Sort& op) {
          return on_floats && emitter_.has_full_repertoire() ? emit_sort(emitter_, op, in[0])
                                                             : interpret(node, in);
        },
        [&](const graph::Scatter& op) {
          return has_kernels && is_float(type.dtype) &&
                         op.places.form != graph::Gather::Form::kSlices
                     ? emit_scatter(emitter_, op, in)
                     : interpret(node, in);
        },
        [&](const graph::Recurrent& op) {
          return has_kernel(op) && emitter_.is_constant(in[graph::Recurrent::kWeights])
                     ? emit_recurrence(emitter_, op, in, type.shape)
                     : interpret(node, in);
        },
        [&](const graph::Reduce& op) {
          return on_floats && is_float(type.dtype) ? emit_reduce(emitter_, op.reduction, in[0])
                                                   : interpret(node, in);
        },
        [&](const graph::ByteRange&) { return emit_byte_range(emitter_, in[0]); },
        [&](const graph::Softmax&) { return emit_softmax(emitter_, in[0]); },
        [&](const graph::Norm& op) { return emit_norm(emitter_, op, in); },
        [&](const graph::Attention& op) { return emit_attention(emitter_, op, in, type.shape); },
        [&](const graph::Rotary& op) { return emit_rotation(emitter_, op, in); },
        [&](const graph::CachedAttention& op) {
          return emit_cached_attention(emitter_, op, in, type.shape);
        },
        [&](const graph::PackedAttention& op) { return emit_packed_attention(emitter_, op, in); },
        [&](const graph::LinearAttention& op) { return emit_linear_attention(emitter_, op, in); },
        [&](const graph::Route& op) { return emit_route(emitter_, op, in[0]); },
        // These get here only if no kernel takes their operands.
        [&](const OneOf<graph::MatMul, graph::Conv, graph::Pool, graph::QuantizedMatMul,
                        graph::IntegerMatMul, graph::IntegerConv, graph::Resample, graph::Pointwise,
                        graph::Overwrite, graph::Generate, graph::Repeat, graph::Experts,
                        graph::CausalConv> auto&) { return interpret(node, in); });
  }

  /// For an index that is out of range.
  std::string blame(const Node& gather) const {
    const Value* input = fed_by_[gather.inputs[1]];
    return to_string(gather.origin) +
           (input != nullptr ? fmt::format(", indexed by input '{}'", input->name) : "");
  }

  /// The kernels have only float32, so such a node is left to the interpreter. That has no cache.
  bool computes_in_float64(const Node& node) const {
    return graph_.type(node.outputs[0]).dtype == DType::kF64 && !only_moves(node.op) &&
           !is_one_of<graph::Cast, graph::CachedAttention>(node.op);
  }

  /// The types that the interpreter gets. 16-bit floats may be held in float32, and must not be
  /// rounded.
  std::vector<DType> operand_types(const Node& node) const {
    std::vector<DType> dtypes;
    for (const ValueId id : node.inputs)
      dtypes.push_back(is_half(graph_.type(id).dtype) ? DType::kF32 : graph_.type(id).dtype);
    return dtypes;
  }

  View interpret(const Node& node, const std::vector<View>& in) {
    return emit_interpreted(emitter_, node.op, in, operand_types(node),
                            graph_.type(node.outputs[0]));
  }

  /// For what follows from the weights alone, which the importer has left to us.
  Tensor fold(const Node& node) const {
    const std::vector<DType> dtypes = operand_types(node);
    std::vector<Tensor> operands;
    for (std::size_t i = 0; i < dtypes.size(); ++i)
      operands.push_back(contents(node.inputs[i]).cast(dtypes[i]));
    return reference::evaluate(node.op, operands);
  }

  const Graph& graph_;
  const IdVector<ValueId, int> uses_;
  IdVector<ValueId, int> reads_left_;
  Emitter emitter_;
  IdVector<ValueId, std::optional<View>> views_;
  IdVector<ValueId, std::optional<Tensor>> folded_;
  IdVector<ValueId, const Value*> fed_by_;  // One of the inputs that a value depends on, if any.
  std::map<ValueId, Open> open_;
  std::map<ValueId, LateReshape> late_;
  /// For each value, the last concatenation that starts with it.
  std::map<ValueId, const Node*> concatenations_;
};

}  // namespace

bool supports(const graph::Op& op) {
  if (const auto* attention = std::get_if<graph::Attention>(&op)) return attention->soft_cap == 0;
  if (const auto* conv = std::get_if<graph::Conv>(&op))
    return conv->window.kernel.size() <= Windows::kAxes;
  if (const auto* pool = std::get_if<graph::Pool>(&op))
    return pool->window.kernel.size() <= Windows::kAxes;
  if (const auto* bytes = std::get_if<graph::IntegerConv>(&op)) {
    // Groups have kernels only in float32, which is not exact enough for an int32 result.
    return supports(bytes->conv) && (bytes->conv.groups == 1 || bytes->result == DType::kI32);
  }
  return role_of(op) != graph::Role::kLayer ||
         is_one_of<graph::MatMul, graph::QuantizedMatMul, graph::Softmax, graph::Norm,
                   graph::Rotary, graph::Overwrite, graph::CachedAttention, graph::IntegerMatMul,
                   graph::ByteRange, graph::PackedAttention, graph::Resample, graph::Recurrent,
                   graph::Route, graph::Experts, graph::CausalConv, graph::LinearAttention>(op);
}

Program lower(const Graph& graph, std::size_t inputs, const WeightSource& weights,
              Repertoire repertoire) {
  return with_roles(with_norms_on_load(Lowering(graph, inputs, weights, repertoire).run()));
}

}  // namespace tw::tiled
