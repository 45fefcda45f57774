// Walks the graph, and hands each node to the planner of its family.

#include "targets/ipu21/mid/scope.h"

#include <algorithm>
#include <cmath>

#include "graph/indexing.h"
#include "support/overloaded.h"
#include "targets/ipu21/mid/images.h"
#include "targets/ipu21/mid/mid.h"
#include "targets/ipu21/mid/operators.h"
#include "targets/ipu21/mid/row_grids.h"
#include "targets/ipu21/target/cost.h"

namespace tw::ipu::mid {
namespace {

bool is_function(const Node& node, Function function) {
  const auto* pointwise = node.as<graph::Pointwise>();
  return pointwise != nullptr && pointwise->function == function;
}

/// The values that a convolution or a pool reads, also in the first layer of a Repeat.
IdVector<GraphId, bool> find_slid_over(const Graph& graph) {
  IdVector<GraphId, bool> found(graph.values.size());
  for (const Node& node : graph.nodes) {
    if (node.as<graph::Conv>() || node.as<graph::Pool>()) found[node.inputs[0]] = true;
    const auto* repeat = node.as<graph::Repeat>();
    if (repeat == nullptr) continue;
    const IdVector<GraphId, bool> inside = find_slid_over(*repeat->body);
    for (int i = 0; i < repeat->carried; ++i) {
      if (inside[repeat->body->inputs[i]]) found[node.inputs[i]] = true;
    }
  }
  return found;
}

}  // namespace

Scope::Scope(Planner& planner, const OperatorNames& names, const Graph& graph,
             const graph::Repeat* repeat)
    : planner_(planner),
      names_(names),
      graph_(graph),
      repeat_(repeat),
      sources_(graph.values.size()),
      converted_(graph.values.size()),
      uses_(use_counts(graph)),
      is_slid_over_(find_slid_over(graph)) {}

void Scope::bind(GraphId id, Source source) {
  if (source.unplaced && uses_[id] > 1) source.unplaced->has_several_readers = true;
  sources_[id] = std::move(source);
}

const Source& Scope::source(GraphId id) {
  if (!sources_[id])
    bind(id, planner_.constant(graph_.values[id].name, {graph_.values[id].constant.value()},
                               dtype_of(id)));
  return *sources_[id];
}

DType Scope::dtype_of(GraphId id) const {
  const DType declared = graph_.type(id).dtype;
  const bool is_index = !is_float(declared) && declared != DType::kBool;
  return graph_.values[id].wide || is_index ? DType::kF32 : planner_.precision();
}

void Scope::plan_nodes() {
  for (std::size_t i = 0; i < graph_.nodes.size(); ++i) {
    const Node& node = graph_.nodes[i];
    start(node);
    if (const auto* repeat = node.as<graph::Repeat>()) {
      plan_repeat(node, *repeat);
      continue;
    }
    const std::size_t ops_before = planner_.program().ops.size();
    const std::span<const Node> rest = std::span(graph_.nodes).subspan(i);
    auto [value, nodes] =
        in_context([&] { return to_string(node.origin); }, [&] { return plan_next(rest); });
    i += nodes - 1;
    const GraphId result = graph_.nodes[i].outputs[0];
    bind(result, std::move(value));
    if (planner_.program().ops.size() > ops_before) name_result(result);
  }
}

void Scope::start(const Node& node) {
  planner_.start_operator(node.origin, names_.at(&node), repeat_ ? repeat_->count : 1);
}

const Source& Scope::source(GraphId id, DType dtype) {
  if (source(id).dtype == dtype) return source(id);
  if (!converted_[id]) converted_[id] = plan_conversion(planner_, source(id), dtype);
  return *converted_[id];
}

std::vector<Source> Scope::sources(const Node& node, DType dtype) {
  std::vector<Source> all;
  all.reserve(node.inputs.size());
  for (const GraphId id : node.inputs) {
    // Softmax takes a mask that is wider than its scores as it is.
    const bool is_mask = node.as<graph::Attention>() && all.size() == graph::Attention::kMask;
    const bool is_range =
        node.as<graph::CachedAttention>() && all.size() == graph::CachedAttention::kFirstKey;
    all.push_back(
        source(id, is_range || (is_mask && dtype == DType::kF16) ? source(id).dtype : dtype));
  }
  return all;
}

void Scope::name_result(GraphId id) {
  auto* compute = std::get_if<Compute>(&planner_.program().ops.back().work);
  const Source& stored = source(id).channels_last ? *source(id).channels_last : source(id);
  const auto* value = stored.view ? std::get_if<ValueId>(&stored.view->step) : nullptr;
  if (!compute || !value || compute->values[0] != *value || graph_.values[id].name.empty()) return;
  if (planner_.program().values[*value].layout.replicas > 1) return;
  if (source(id).channels_last) compute->images = static_cast<std::int32_t>(stored.shape[0]);
  if (!repeat_) return compute->names.push_back(graph_.values[id].name);
  for (const auto& names : repeat_->names) compute->names.push_back(names[id]);
}

Scope::Planned Scope::plan_next(std::span<const Node> nodes) {
  if (nodes[0].as<graph::MatMul>()) return plan_matmul_node(nodes);
  if (is_norm_of_product(nodes)) return plan_norm_and_product(nodes);
  for (const auto attempt : {&Scope::try_bias_gelu, &Scope::try_gate, &Scope::try_average_pool}) {
    if (const auto fused = (this->*attempt)(nodes)) return {*fused, 2};
  }
  return {plan_node(nodes[0])};
}

DType Scope::operand_type(const Node& product) const {
  return has_wide_operands(graph_, product) ? dtype_of(product.outputs[0]) : planner_.precision();
}

bool Scope::feeds_next(std::span<const Node> nodes) const {
  const GraphId result = nodes[0].outputs[0];
  return nodes.size() > 1 && uses_[result] == 1 &&
         std::ranges::count(nodes[1].inputs, result) == 1 &&
         dtype_of(result) == dtype_of(nodes[1].outputs[0]);
}

bool Scope::is_norm_of_product(std::span<const Node> nodes) {
  const auto* norm = nodes[0].as<graph::Norm>();
  return norm != nullptr && !norm->centred && feeds_next(nodes) && nodes[1].as<graph::MatMul>() &&
         nodes[1].inputs[0] == nodes[0].outputs[0] && source(nodes[0].inputs[2]).is_all(0) &&
         !source(nodes[0].inputs[0]).is_constant();
}

Scope::Planned Scope::plan_norm_and_product(std::span<const Node> nodes) {
  const Node& node = nodes[0];
  const auto in = sources(node, dtype_of(node.outputs[0]));
  const PendingNorm norm{[&](const Layout* where) {
    start(node);
    bind(node.outputs[0],
         plan_rms_norm(planner_, in[0], in[1], node.as<graph::Norm>()->epsilon, where));
    name_result(node.outputs[0]);
    start(nodes[1]);
    return source(node.outputs[0]);
  }};
  bind(node.outputs[0], in[0]);
  start(nodes[1]);
  Planned product = plan_matmul_node(nodes.subspan(1), &norm);
  ++product.nodes;
  return product;
}

std::optional<Source> Scope::try_gate(std::span<const Node> nodes) {
  if (!is_function(nodes[0], Function::kSilu) || !feeds_next(nodes) ||
      !is_function(nodes[1], Function::kMul))
    return {};
  const GraphId other = nodes[1].inputs[nodes[1].inputs[0] == nodes[0].outputs[0] ? 1 : 0];
  const GraphId gate = nodes[0].inputs[0];
  if (graph_.type(other).shape != graph_.type(gate).shape || source(gate).channels_last) return {};
  const DType dtype = dtype_of(nodes[0].outputs[0]);
  return plan_gate(planner_, Function::kSilu, source(gate, dtype), source(other, dtype));
}

std::optional<Source> Scope::try_average_pool(std::span<const Node> nodes) {
  const auto* pool = nodes[0].as<graph::Pool>();
  if (pool == nullptr || !feeds_next(nodes) || !is_function(nodes[1], Function::kDiv)) return {};
  const auto& divisor = graph_.values[nodes[1].inputs[1]].constant;
  if (pool->reduction != Reduction::kSum || !divisor || divisor->count() != 1 ||
      graph_.type(nodes[1].outputs[0]) != graph_.type(nodes[0].outputs[0]))
    return {};
  return plan_window(nodes[0], 1 / divisor->to<float>()[0]);
}

Source Scope::plan_window(const Node& node, float scale) {
  const auto& pool = *node.as<graph::Pool>();
  const DType dtype = dtype_of(node.outputs[0]);
  return plan_pool(planner_, pool.window, no_wider_than(node.inputs[0], dtype),
                   graph_.type(node.outputs[0]).shape,
                   {pool.reduction == Reduction::kMax, scale, dtype});
}

const Source& Scope::no_wider_than(GraphId id, DType dtype) {
  return dtype == DType::kF32 ? source(id) : source(id, dtype);
}

Source Scope::plan_reduction(const Node& node, Reduction reduction) {
  const DType dtype = dtype_of(node.outputs[0]);
  const Source& x = source(node.inputs[0]);
  if (!x.channels_last || x.shape.size() != 3)
    return plan_reduce(planner_, reduction, source(node.inputs[0], dtype));
  const float scale = reduction == Reduction::kMean ? 1 / static_cast<float>(x.shape[2]) : 1;
  return plan_global_pool(planner_, no_wider_than(node.inputs[0], dtype),
                          {reduction == Reduction::kMax, scale, dtype});
}

Source Scope::plan_any_norm(const Node& node, const graph::Norm& op) {
  const auto in = sources(node, dtype_of(node.outputs[0]));
  if (op.centred) return plan_layer_norm(planner_, in[0], in[1], in[2], op.epsilon);
  Source normal = plan_rms_norm(planner_, in[0], in[1], op.epsilon, nullptr);
  if (in[2].is_all(0)) return normal;
  return planner_.in_part(" (bias)", [&] {
    return plan_pointwise(planner_, Kernel::kPointwise, Function::kAdd,
                          std::array<Argument, 2>{normal, in[2]}, {normal.dtype, normal.shape});
  });
}

Scope::Planned Scope::plan_matmul_node(std::span<const Node> nodes, const PendingNorm* norm) {
  const DType dtype = dtype_of(nodes[0].outputs[0]);
  const auto both = sources(nodes[0], operand_type(nodes[0]));
  Addends addends;
  for (std::size_t i = 1; i < nodes.size() && !bias_before_gelu(nodes.subspan(i)); ++i) {
    const auto addend = addend_of(nodes[i], nodes[i - 1].outputs[0]);
    if (!addend) break;
    if (addends.free == addends.sources.size() && !planner_.is_pinned(names_.at(&nodes[i])))
      ++addends.free;
    addends.sources.push_back(*addend);
  }
  Source result = plan_matmul(planner_, both[0], both[1], dtype == DType::kF32, addends, norm);
  return {std::move(result), 1 + addends.taken};
}

std::optional<Source> Scope::addend_of(const Node& node, GraphId sum) {
  if (!is_function(node, Function::kAdd) || uses_[sum] != 1 ||
      std::ranges::count(node.inputs, sum) != 1)
    return {};
  const Shape& shape = graph_.type(sum).shape;
  const Source& other = source(node.inputs[node.inputs[0] == sum ? 1 : 0]);
  const bool is_row = other.is_constant() && as_rows(other.shape) == Index3{1, 1, shape.back()};
  const bool is_stored = other.shape == shape && !other.is_constant() &&
                         (other.unplaced || planner_.current_layout(other) != nullptr);
  const GraphId result = node.outputs[0];
  if (!(is_row || is_stored) || graph_.type(result).shape != shape ||
      other.dtype != dtype_of(sum) || other.dtype != dtype_of(result))
    return {};
  return other;
}

Source Scope::plan_node(const Node& node) {
  const TensorType& type = graph_.type(node.outputs[0]);
  const DType dtype = dtype_of(node.outputs[0]);
  const auto stored = [&](int i) -> const Source& { return source(node.inputs[i]); };
  const auto in = [&] { return source(node.inputs[0], dtype); };
  return match(
      node.op, [&](const graph::Pointwise& op) { return plan_function(op.function, node); },
      [&](const graph::Cast& op) { return plan_cast(node.inputs[0], op.to); },
      [&](const graph::Reshape& op) { return stored(0).reshaped(op.shape); },
      [&](const Strided& op) {
        const auto images =
            is_slid_over_[node.outputs[0]] ? try_as_images(planner_, stored(0), op) : std::nullopt;
        return images ? *images : planner_.remap(stored(0), op);
      },
      [&](const graph::Concat& op) {
        const auto parts = sources(node, dtype);
        const auto images = try_joining_channels(planner_, parts, op.axis);
        return images ? *images : planner_.concatenate(parts, op.axis);
      },
      [&](const graph::Conv& op) {
        const auto both = sources(node, operand_type(node));
        return plan_convolution(planner_, op, both[0], both[1], type.shape, dtype == DType::kF32);
      },
      [&](const graph::Pool&) { return plan_window(node, 1); },
      [&](const graph::Rotary&) {
        const auto all = sources(node, dtype);
        return plan_rotation(planner_, all[0], all[1], all[2]);
      },
      [&](const graph::CachedAttention& op) {
        return plan_cached_attention(planner_, op, sources(node, planner_.precision()));
      },
      [&](const graph::Gather& op) {
        const auto& indices = graph_.values[node.inputs[1]].constant;
        if (!indices) return plan_select(planner_, stored(0), stored(1));
        return look_up(stored(0), block_table(op, stored(0).shape, *indices), type.shape);
      },
      [&](const graph::Patches& op) {
        return look_up(stored(0), block_table(op, stored(0).shape), type.shape);
      },
      [&](const graph::Reduce& op) { return plan_reduction(node, op.reduction); },
      [&](const graph::CumSum&) { return plan_running_sums(planner_, in()); },
      [&](const graph::Softmax&) { return plan_softmax(planner_, in()); },
      [&](const graph::Norm& op) { return plan_any_norm(node, op); },
      [&](const graph::Attention& op) {
        return plan_attention(planner_, op, sources(node, dtype));
      },
      [&](const OneOf<graph::MatMul, graph::Repeat, graph::Generate, graph::Scatter,
                      graph::Overwrite, graph::QuantizedMatMul, graph::IntegerMatMul,
                      graph::ByteRange, graph::Sort, graph::PackedAttention, graph::IntegerConv,
                      graph::Resample, graph::Recurrent, graph::Route, graph::Experts,
                      graph::CausalConv, graph::LinearAttention> auto&) -> Source {
        throw InternalError(fmt::format("{} has not been decomposed", name_of(node.op)));
      });
}

Source Scope::plan_function(Function function, const Node& node) {
  const DType dtype = dtype_of(node.outputs[0]);
  std::vector<Argument> arguments;
  arguments.reserve(node.inputs.size());
  for (const GraphId id : node.inputs) {
    const auto& constant = graph_.values[id].constant;
    const bool is_number = constant && constant->count() == 1;
    arguments.push_back(is_number ? Argument(constant->to<float>()[0]) : source(id, dtype));
  }
  return plan_pointwise(planner_, Kernel::kPointwise, function, arguments,
                        {dtype, graph_.type(node.outputs[0]).shape});
}

Source Scope::plan_cast(GraphId id, DType to) {
  const Source& x = source(id);
  if (to == DType::kBool) {
    return plan_pointwise(planner_, Kernel::kPointwise, Function::kOr,
                          std::array<Argument, 2>{x, 0.0F}, {x.dtype, x.shape});
  }
  const bool rounds =
      to == DType::kF16 && x.dtype == DType::kF32 && is_float(graph_.type(id).dtype);
  return rounds ? plan_rounding(planner_, x) : x;
}

bool Scope::joins_bias(const Shape& shape, DType dtype) {
  const RowGrids grids(as_rows(shape), planner_.target());
  const ShardFormat cell =
      grids.cell(std::get<RowGrid>(grids.best_for_bias(dtype, 1)[0].answer), dtype);
  const auto cost = [&](Kernel kernel) {
    return price({.kernel = kernel,
                  .dtype = dtype,
                  .function = Function::kGeluTanh,
                  .rows = static_cast<std::int32_t>(cell.extent[kRow]),
                  .columns = static_cast<std::int32_t>(cell.extent[kColumn])},
                 planner_.machine())
        .cycles;
  };
  return std::get<bool>(planner_.choose(
      Aspect::kBias,
      cheapest({{true, cost(Kernel::kBiasGelu)},
                {false, add_cycles(planner_.machine(), cell, true) + cost(Kernel::kPointwise)}})));
}

std::optional<int> Scope::bias_before_gelu(std::span<const Node> nodes) const {
  if (nodes.size() < 2) return {};
  const Node& add = nodes[0];
  const Node& gelu = nodes[1];
  const auto* second = gelu.as<graph::Pointwise>();
  if (!is_function(add, Function::kAdd) || !second || !is_gelu(second->function) ||
      gelu.inputs != add.outputs || uses_[add.outputs[0]] != 1 ||
      dtype_of(add.outputs[0]) != dtype_of(gelu.outputs[0])) {
    return {};
  }
  const Shape& shape = graph_.type(add.outputs[0]).shape;
  for (const int bias : {1, 0}) {
    if (!shape.empty() && graph_.type(add.inputs[bias]).shape == Shape{shape.back()}) return bias;
  }
  return {};
}

std::optional<Source> Scope::try_bias_gelu(std::span<const Node> nodes) {
  const auto bias = bias_before_gelu(nodes);
  if (!bias) return {};
  const Node& add = nodes[0];
  const TensorType type{dtype_of(add.outputs[0]), graph_.type(add.outputs[0]).shape};
  start(nodes[1]);
  if (!joins_bias(type.shape, type.dtype)) {
    start(add);
    return {};
  }
  const std::array<Argument, 2> arguments{source(add.inputs[1 - *bias], type.dtype),
                                          source(add.inputs[*bias], type.dtype)};
  return plan_pointwise(planner_, Kernel::kBiasGelu, nodes[1].as<graph::Pointwise>()->function,
                        arguments, type);
}

Source Scope::look_up(const Source& data, graph::BlockTable table, const Shape& shape) {
  Source flat = data.reshaped({data.count()});
  if (std::ranges::count(table.starts, graph::BlockTable::kPadding) > 0) {
    std::ranges::replace(table.starts, graph::BlockTable::kPadding, data.count());
    const Source zeros =
        planner_.constant("zero padding", {Tensor({DType::kF32, {table.block}})}, data.dtype);
    flat = planner_.concatenate(std::array{flat, zeros}, 0);
  }
  return {shape, data.dtype, looked_up(planner_.view(flat), std::move(table))};
}

}  // namespace tw::ipu::mid
