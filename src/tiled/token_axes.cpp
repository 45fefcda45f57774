#include "tiled/token_axes.h"

#include <algorithm>

namespace tw::tiled {
namespace {

using graph::InputSpec;
using graph::Node;
using graph::ValueId;

/// Where a tensor has one of the two axes that may be the tokens'.
struct Axis {
  bool is_length;     // Or else it is that of the sequences.
  std::int64_t step;  // In elements, from one of its entries to the next.
  ValueId source;     // The first tensor that had it.
};

/// The model's inputs that a value depends on.
struct Dependence {
  bool on_mask = false;
  bool on_others = false;
};

bool has_axes_of(const InputSpec& input, const InputSpec& mask) {
  if (!input.dimensions || !mask.dimensions || input.dimensions->size() < 2) return false;
  const auto& own = *input.dimensions;
  const auto& masks = *mask.dimensions;
  return !own[1].symbol.empty() && own[1].symbol == masks[1].symbol &&
         own[0].symbol == masks[0].symbol;
}

class AxisTracer {
 public:
  AxisTracer(const graph::Graph& graph, const TokenGrid& grid)
      : graph_(graph),
        grid_(grid),
        axes_(graph.values.size()),
        depends_(graph.values.size()),
        same_as_(graph.values.size()) {
    for (const ValueId id : graph.values.ids()) same_as_[id] = id;
  }

  IdVector<ValueId, bool> run(std::span<const InputSpec> declared, const std::string& mask) && {
    const auto input_called = [&](const std::string& name) {
      return std::ranges::find(graph_.inputs, name,
                               [&](ValueId id) { return graph_.values[id].name; });
    };
    mask_ = *input_called(mask);
    depends_[mask_].on_mask = true;
    const InputSpec& mask_spec = *std::ranges::find(declared, mask, &InputSpec::name);
    for (const InputSpec& input : declared) {
      const auto id = input_called(input.name);
      if (id == graph_.inputs.end() || *id == mask_) continue;
      depends_[*id].on_others = true;
      start_at(*id);
      if (has_axes_of(input, mask_spec)) unite(*id, mask_);
    }
    for (const Node& node : graph_.nodes) follow(node);

    IdVector<ValueId, bool> found(graph_.values.size());
    for (const ValueId id : graph_.values.ids()) found[id] = starts_with_tokens(id);
    return found;
  }

 private:
  const Shape& shape_of(ValueId id) const { return graph_.type(id).shape; }
  std::int64_t extent_of(const Axis& axis) const {
    return axis.is_length ? grid_.length : grid_.sequences;
  }

  ValueId first_of(ValueId source) {
    while (same_as_[source] != source) source = same_as_[source] = same_as_[same_as_[source]];
    return source;
  }
  /// Notes that two sources have the same axes.
  void unite(ValueId a, ValueId b) { same_as_[first_of(a)] = first_of(b); }

  /// Those that the value would have, if its leading sizes were the tokens'.
  std::vector<Axis> leading_axes(ValueId id) const {
    const Shape& shape = shape_of(id);
    if (!grid_.leads(shape)) return {};
    const std::int64_t width = element_count(shape) / grid_.count();
    std::vector<Axis> axes{{true, width, id}, {false, width * grid_.length, id}};
    std::erase_if(axes, [&](const Axis& axis) { return extent_of(axis) == 1 || width == 0; });
    return axes;
  }
  void start_at(ValueId id) { axes_[id] = leading_axes(id); }

  bool starts_with_tokens(ValueId id) {
    const auto is_had = [&](const Axis& wanted) {
      return std::ranges::any_of(axes_[id], [&](const Axis& axis) {
        return axis.is_length == wanted.is_length && axis.step == wanted.step &&
               first_of(axis.source) == first_of(mask_);
      });
    };
    const std::vector<Axis> wanted = leading_axes(id);
    return !wanted.empty() && std::ranges::all_of(wanted, is_had);
  }

  /// How the result's axes run through operand `i`, with a stride of 0 where they do not.
  std::optional<Strided> reading_of(const Node& node, std::size_t i) const {
    const Shape& from = shape_of(node.inputs[i]);
    const Shape& to = shape_of(node.outputs[0]);
    if (const auto* strided = node.as<Strided>()) return *strided;
    if (node.as<graph::Reshape>()) return dense({element_count(to)});
    Strided reading{to, Shape(to.size())};
    const Shape steps = dense_strides(from);
    if (const auto* gather = node.as<graph::Gather>()) {
      if (i == 0 || gather->form != graph::Gather::Form::kSlices) return {};
      std::ranges::copy(steps, reading.strides.begin() + gather->axis);
      return reading;
    }
    const bool is_elementwise =
        node.as<graph::Pointwise>() || node.as<graph::Cast>() || node.as<graph::Concat>();
    const bool is_by_row = node.as<graph::MatMul>() || node.as<graph::QuantizedMatMul>() ||
                           node.as<graph::IntegerMatMul>() || node.as<graph::Attention>() ||
                           node.as<graph::Norm>() || node.as<graph::Rotary>() ||
                           node.as<graph::Softmax>() || node.as<graph::Reduce>() ||
                           node.as<graph::CumSum>();
    if (!is_elementwise && !(is_by_row && i == 0)) return {};
    for (std::size_t axis = 0; axis + (is_by_row ? 1 : 0) < from.size(); ++axis) {
      const std::size_t own = axis + to.size() - from.size();
      if (from[axis] == to[own]) reading.strides[own] = steps[axis];
    }
    return reading;
  }

  /// The axis in the result, if that reads all of it in order.
  std::optional<Axis> carried(Axis axis, const Strided& reading) const {
    const std::int64_t span = axis.step * extent_of(axis);
    if (reading.offset % span >= axis.step) return {};
    const Shape steps = dense_strides(reading.shape);
    for (std::size_t i = 0; i < steps.size(); ++i) {
      const std::int64_t stride = reading.strides[i];
      if (stride <= 0 || axis.step % stride != 0 || reading.shape[i] * stride % span != 0) continue;
      axis.step = axis.step / stride * steps[i];
      return axis;
    }
    return {};
  }

  void add_axis(ValueId id, const Axis& axis) {
    for (const Axis& known : axes_[id]) {
      if (known.is_length != axis.is_length || known.step != axis.step) continue;
      // Sharing the sequences' axis does not make two things the same along the other.
      if (axis.is_length) unite(known.source, axis.source);
      if (first_of(known.source) == first_of(axis.source)) return;
    }
    axes_[id].push_back(axis);
  }

  /// Notes each axis of `id` along which `mask` varies, once that is broadcast to it.
  void apply_mask(ValueId mask, ValueId id) {
    const Shape& shape = shape_of(id);
    const Strided reading = broadcast_to(shape_of(mask), shape);
    const Shape steps = dense_strides(shape);
    for (const Axis& axis : axes_[id]) {
      const auto within = std::ranges::find_if(steps, [&](auto step) { return step <= axis.step; });
      if (axis.is_length && reading.strides[within - steps.begin()] != 0) unite(axis.source, mask_);
    }
  }

  void follow(const Node& node) {
    const ValueId result = node.outputs[0];
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId operand = node.inputs[i];
      depends_[result].on_mask |= depends_[operand].on_mask;
      depends_[result].on_others |= depends_[operand].on_others;
      const auto reading = axes_[operand].empty() ? std::nullopt : reading_of(node, i);
      if (!reading) continue;
      for (const Axis& axis : axes_[operand]) {
        if (const auto kept = carried(axis, *reading)) add_axis(result, *kept);
      }
    }
    if (axes_[result].empty() && depends_[result].on_others) start_at(result);

    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId operand = node.inputs[i];
      if (!depends_[operand].on_mask || shape_of(operand).empty()) continue;
      if (node.as<graph::Pointwise>() && !depends_[operand].on_others) apply_mask(operand, result);
      if (node.as<graph::Attention>() && i >= graph::Attention::kMask &&
          shape_of(operand).back() == grid_.length)
        apply_to_keys(node.inputs[graph::Attention::kKey]);
    }
  }

  /// Attention has its keys along their last axis.
  void apply_to_keys(ValueId keys) {
    for (const Axis& axis : axes_[keys]) {
      if (axis.is_length && axis.step == 1) unite(axis.source, mask_);
    }
  }

  const graph::Graph& graph_;
  const TokenGrid& grid_;
  ValueId mask_{};
  IdVector<ValueId, std::vector<Axis>> axes_;
  IdVector<ValueId, Dependence> depends_;
  IdVector<ValueId, ValueId> same_as_;  // Leads to one source for each set that is united.
};

}  // namespace

IdVector<ValueId, bool> find_token_tensors(const graph::Graph& graph,
                                           std::span<const InputSpec> declared,
                                           const std::string& mask, const TokenGrid& grid) {
  return AxisTracer(graph, grid).run(declared, mask);
}

}  // namespace tw::tiled
