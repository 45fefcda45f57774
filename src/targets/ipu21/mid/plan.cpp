// Walks the graph, and hands each node to the planner of its family.

#include <algorithm>
#include <cmath>

#include "graph/indexing.h"
#include "support/json.h"
#include "support/overloaded.h"
#include "targets/ipu21/mid/mid.h"
#include "targets/ipu21/mid/operators.h"
#include "targets/ipu21/mid/row_grids.h"
#include "targets/ipu21/target/cost.h"

namespace tw::ipu::mid {
namespace {

using graph::Graph;
using graph::Node;
using GraphId = graph::ValueId;

/// One graph: the model, or the body of a Repeat.
class Scope {
 public:
  Scope(Planner& planner, const OperatorNames& names, const Graph& graph,
        const graph::Repeat* repeat)
      : planner_(planner),
        names_(names),
        graph_(graph),
        repeat_(repeat),
        sources_(graph.values.size()),
        converted_(graph.values.size()),
        uses_(use_counts(graph)) {}

  void bind(GraphId id, Source source) { sources_[id] = std::move(source); }

  const Source& source(GraphId id) {
    if (!sources_[id])
      bind(id, planner_.constant(graph_.values[id].name, {graph_.values[id].constant.value()},
                                 dtype_of(id)));
    return *sources_[id];
  }

  /// What the value is computed in. Moving it keeps the type that it is stored in. Only indices
  /// from the host are integers, and F16 would not hold them.
  DType dtype_of(GraphId id) const {
    const DType declared = graph_.type(id).dtype;
    const bool is_index = !is_float(declared) && declared != DType::kBool;
    return graph_.values[id].wide || is_index ? DType::kF32 : planner_.precision();
  }

  void plan_nodes() {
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

 private:
  void start(const Node& node) {
    planner_.start_operator(node.origin, names_.at(&node), repeat_ ? repeat_->count : 1);
  }

  /// Converted once, however many read it so.
  const Source& source(GraphId id, DType dtype) {
    if (source(id).dtype == dtype) return source(id);
    if (!converted_[id]) converted_[id] = plan_conversion(planner_, source(id), dtype);
    return *converted_[id];
  }

  std::vector<Source> sources(const Node& node, DType dtype) {
    std::vector<Source> all;
    all.reserve(node.inputs.size());
    for (const GraphId id : node.inputs) {
      // Softmax takes a mask that is wider than its scores as it is.
      const bool is_mask = node.as<graph::Attention>() && all.size() == graph::Attention::kMask;
      all.push_back(source(id, is_mask && dtype == DType::kF16 ? source(id).dtype : dtype));
    }
    return all;
  }

  /// Lets a failed check find this value.
  void name_result(GraphId id) {
    auto* compute = std::get_if<Compute>(&planner_.program().ops.back().work);
    const auto* value = source(id).view ? std::get_if<ValueId>(&source(id).view->step) : nullptr;
    if (!compute || !value || compute->values[0] != *value || graph_.values[id].name.empty())
      return;
    if (!repeat_) return compute->names.push_back(graph_.values[id].name);
    for (const auto& names : repeat_->names) compute->names.push_back(names[id]);
  }

  /// The result of the first few `nodes`, which run as one, and how many they are.
  struct Planned {
    Source result;
    std::size_t nodes = 1;
  };

  Planned plan_next(std::span<const Node> nodes) {
    if (nodes[0].as<graph::MatMul>()) return plan_product(nodes);
    if (const auto fused = try_bias_gelu(nodes)) return {*fused, 2};
    return {plan_node(nodes[0])};
  }

  Planned plan_product(std::span<const Node> nodes) {
    const DType dtype = dtype_of(nodes[0].outputs[0]);
    const auto both =
        sources(nodes[0], has_wide_operands(graph_, nodes[0]) ? dtype : planner_.precision());
    Addends addends;
    for (std::size_t i = 1; i < nodes.size() && !bias_before_gelu(nodes.subspan(i)); ++i) {
      const auto addend = addend_of(nodes[i], nodes[i - 1].outputs[0]);
      if (!addend) break;
      if (addends.free == addends.sources.size() && !planner_.is_pinned(names_.at(&nodes[i])))
        ++addends.free;
      addends.sources.push_back(*addend);
    }
    Source result = plan_matmul(planner_, both[0], both[1], dtype == DType::kF32, addends);
    return {std::move(result), 1 + addends.taken};
  }

  /// What `node` adds to `sum`, if nothing else reads that and the exchange can fetch the other.
  std::optional<Source> addend_of(const Node& node, GraphId sum) {
    const auto* add = node.as<graph::Pointwise>();
    if (!add || add->function != Function::kAdd || uses_[sum] != 1 ||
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

  Source plan_node(const Node& node) {
    const TensorType& type = graph_.type(node.outputs[0]);
    const DType dtype = dtype_of(node.outputs[0]);
    const auto stored = [&](int i) -> const Source& { return source(node.inputs[i]); };
    const auto in = [&] { return source(node.inputs[0], dtype); };
    return match(
        node.op, [&](const graph::Pointwise& op) { return plan_function(op.function, node); },
        [&](const graph::Cast& op) { return plan_cast(node.inputs[0], op.to); },
        [&](const graph::Reshape& op) { return stored(0).reshaped(op.shape); },
        [&](const Strided& op) { return planner_.remap(stored(0), op); },
        [&](const graph::Concat& op) {
          return planner_.concatenate(sources(node, dtype), op.axis);
        },
        [&](const graph::Gather& op) {
          const auto& indices = graph_.values[node.inputs[1]].constant;
          if (!indices) return plan_select(planner_, stored(0), stored(1));
          return look_up(stored(0), block_table(op, stored(0).shape, *indices), type.shape);
        },
        [&](const graph::Patches& op) {
          return look_up(stored(0), block_table(op, stored(0).shape), type.shape);
        },
        [&](const graph::Reduce& op) { return plan_reduce(planner_, op.reduction, in()); },
        [&](const graph::CumSum&) { return plan_running_sums(planner_, in()); },
        [&](const graph::Softmax&) { return plan_softmax(planner_, in()); },
        [&](const graph::Norm& op) {
          const auto all = sources(node, dtype);
          return plan_layer_norm(planner_, all[0], all[1], all[2], op.epsilon);
        },
        [&](const graph::Attention& op) {
          return plan_attention(planner_, op, sources(node, dtype));
        },
        [&](const OneOf<graph::MatMul, graph::Repeat, graph::Conv, graph::Rotary, graph::Generate,
                        graph::Scatter, graph::Overwrite, graph::QuantizedMatMul,
                        graph::CachedAttention, graph::IntegerMatMul, graph::ByteRange, graph::Sort,
                        graph::Pool, graph::PackedAttention> auto&) -> Source {
          throw InternalError(fmt::format("{} has not been decomposed", name_of(node.op)));
        });
  }

  Source plan_function(Function function, const Node& node) {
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

  /// Widening waits for a reader that needs it.
  Source plan_cast(GraphId id, DType to) {
    const Source& x = source(id);
    if (to == DType::kBool) {
      return plan_pointwise(planner_, Kernel::kPointwise, Function::kOr,
                            std::array<Argument, 2>{x, 0.0F}, {x.dtype, x.shape});
    }
    const bool rounds =
        to == DType::kF16 && x.dtype == DType::kF32 && is_float(graph_.type(id).dtype);
    return rounds ? plan_rounding(planner_, x) : x;
  }

  bool joins_bias(const Shape& shape, DType dtype) {
    const RowGrids grids(as_rows(shape), planner_.target());
    const auto [one, rows, width] =
        grids.cell(std::get<RowGrid>(grids.best_for_bias(dtype, 1)[0].answer), dtype).extent;
    const auto cost = [&](Price f16) {
      return cycles_on(planner_.machine(), Family::kPointwise, in_type(f16, dtype));
    };
    return std::get<bool>(planner_.choose(
        Aspect::kBias,
        cheapest({{true, cost(cycles::bias_gelu(rows, width))},
                  {false, cost(cycles::add_row(rows, width) + cycles::gelu(rows * width))}})));
  }

  /// Which operand of the first node is a bias, if the second is a GELU that could take it.
  std::optional<int> bias_before_gelu(std::span<const Node> nodes) const {
    if (nodes.size() < 2) return {};
    const Node& add = nodes[0];
    const Node& gelu = nodes[1];
    const auto* first = add.as<graph::Pointwise>();
    const auto* second = gelu.as<graph::Pointwise>();
    if (!first || !second || first->function != Function::kAdd || !is_gelu(second->function) ||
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

  std::optional<Source> try_bias_gelu(std::span<const Node> nodes) {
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

  Source look_up(const Source& data, graph::BlockTable table, const Shape& shape) {
    Source flat = data.reshaped({data.count()});
    if (std::ranges::count(table.starts, graph::BlockTable::kPadding) > 0) {
      std::ranges::replace(table.starts, graph::BlockTable::kPadding, data.count());
      const Source zeros =
          planner_.constant("zero padding", {Tensor({DType::kF32, {table.block}})}, data.dtype);
      flat = planner_.concatenate(std::array{flat, zeros}, 0);
    }
    return {shape, data.dtype, looked_up(planner_.view(flat), std::move(table))};
  }

  /// A new value that holds `x`, and that nothing else reads.
  ValueId private_copy(const Source& x, const char* role) {
    constexpr std::size_t kGridsOffered = 6;
    const RowGrids grids(as_rows(x.shape), planner_.target());
    std::vector<Option> options = grids.best_for_bias(x.dtype, kGridsOffered);
    const RowGrid whole = grids.all()[0];
    if (std::ranges::count(options, Answer(whole), &Option::answer) == 0)
      options.push_back({whole, grids.bias_cycles(whole, x.dtype)});
    const Answer chosen = planner_.choose(Aspect::kOwners, options, [&](const Answer& answer) {
      const auto grid = grids.possible(answer);
      return grid ? std::optional(grids.bias_cycles(*grid, x.dtype)) : std::nullopt;
    });
    const ValueId value =
        planner_.add_value(grids.layout(std::get<RowGrid>(chosen)), x.dtype, role);
    planner_.convert(x, value);
    return value;
  }

  /// Makes the last kernel write `carried` itself, if it computes `next` in that layout.
  bool update_in_place(const Source& next, ValueId carried) {
    Program& program = planner_.program();
    auto* last = std::get_if<Compute>(&program.ops.back().work);
    const auto* value = next.view ? std::get_if<ValueId>(&next.view->step) : nullptr;
    if (!last || !value || last->values[0] != *value ||
        program.values[*value].layout != program.values[carried].layout)
      return false;
    last->values[0] = carried;  // Row-major kernels read each row before they write it.
    return true;
  }

  void plan_repeat(const Node& node, const graph::Repeat& repeat) {
    const Graph& body = *repeat.body;
    Scope inner(planner_, names_, body, &repeat);
    const auto start_carried = [&](int i) {
      planner_.start_operator(
          node.origin,
          i == 0 ? names_.at(&node) : fmt::format("{} (value {})", names_.at(&node), i + 1),
          repeat.count);
    };
    std::vector<ValueId> results;
    for (int i = 0; i < std::ssize(body.inputs); ++i) {
      const GraphId first = node.inputs[repeat.operand(i, 0)];
      if (i < repeat.carried) {
        start_carried(i);
        results.push_back(
            private_copy(source(first, inner.dtype_of(body.outputs[i].value)), "carried"));
        inner.bind(body.inputs[i], planner_.stored(results.back(), graph_.type(first).shape));
      } else if (i < repeat.carried + repeat.invariants) {
        inner.bind(body.inputs[i], source(first));
      } else {
        std::vector<Tensor> layers(repeat.count);
        for (int layer = 0; layer < repeat.count; ++layer)
          layers[layer] = graph_.values[node.inputs[repeat.operand(i, layer)]].constant.value();
        inner.bind(body.inputs[i], planner_.constant(graph_.values[first].name, layers,
                                                     inner.dtype_of(body.inputs[i])));
      }
    }
    planner_.flush();

    const auto first_op = static_cast<std::uint32_t>(planner_.program().ops.size());
    inner.plan_nodes();
    const auto result = [&](int i) {
      return inner.source(body.outputs[i].value, inner.dtype_of(body.outputs[i].value));
    };
    if (body.outputs.size() > 1 || !update_in_place(result(0), results[0])) {
      // Any result may be a view of a carried value, so all are read before one is overwritten.
      std::vector<ValueId> copies;
      for (int i = 0; i < std::ssize(body.outputs); ++i) {
        start_carried(i);
        copies.push_back(private_copy(result(i), "layer result"));
      }
      planner_.flush();
      for (int i = 0; i < repeat.carried; ++i)
        planner_.convert(planner_.stored(copies[i], body.type(body.inputs[i]).shape), results[i]);
      results.insert(results.end(), copies.begin() + repeat.carried, copies.end());
    }
    planner_.flush();
    planner_.program().loops.push_back(
        {first_op, static_cast<std::uint32_t>(planner_.program().ops.size()), repeat.count});
    for (std::size_t i = 0; i < results.size(); ++i)
      bind(node.outputs[i], planner_.stored(results[i], graph_.type(node.outputs[i]).shape));
  }

  Planner& planner_;
  const OperatorNames& names_;
  const Graph& graph_;
  const graph::Repeat* repeat_;
  IdVector<GraphId, std::optional<Source>> sources_;
  IdVector<GraphId, std::optional<Source>> converted_;  // To the other of F16 and F32.
  IdVector<GraphId, int> uses_;
};

/// The value from which the host reads `source`.
ValueId plan_output(Planner& planner, const Source& source) {
  const Layout* current = planner.current_layout(source);
  return planner.place(source, current && current->replicas == 1
                                   ? Layout(*current)
                                   : planner.spread(as_rows(source.shape)));
}

}  // namespace

bool supports(const graph::Op& op) {
  if (const auto* norm = std::get_if<graph::Norm>(&op)) return norm->centred;
  if (const auto* pointwise = std::get_if<graph::Pointwise>(&op))
    return pointwise->function != Function::kSilu;  // No such kernel has been measured.
  if (const auto* attention = std::get_if<graph::Attention>(&op)) {
    return std::isnormal(attention->scale) &&
           key_of(op) == key_of(graph::Attention{attention->scale, attention->guarded});
  }
  return role_of(op) != graph::Role::kLayer || std::holds_alternative<graph::MatMul>(op) ||
         std::holds_alternative<graph::Softmax>(op);
}

bool has_wide_operands(const Graph& graph, const Node& product) {
  const auto is_wide = [&](GraphId id) { return graph.values[id].wide; };
  return is_wide(product.outputs[0]) &&
         (product.as<graph::Attention>() || std::ranges::any_of(product.inputs, is_wide));
}

Program plan(const Graph& graph, const Target& target, const Options& options) {
  const std::int64_t left = target.machine.usable_bytes() - kElementBytes -
                            weight_bytes(graph, options.precision) / target.tiles;
  Planner planner(target, options,
                  static_cast<std::int64_t>(options.scratch_share * static_cast<double>(left)));
  const OperatorNames names = operator_names(graph);
  Scope scope(planner, names, graph, nullptr);
  for (const GraphId id : graph.inputs) {
    scope.bind(id, {graph.type(id).shape, scope.dtype_of(id), nullptr,
                    std::make_shared<Unplaced>(Unplaced{graph.values[id].name})});
  }
  scope.plan_nodes();

  Program& program = planner.program();
  for (const graph::Output& output : graph.outputs) {
    planner.start_operator({output.name, "output"}, valid_utf8(output.name) + " (output)", 1);
    program.outputs.push_back(plan_output(planner, scope.source(output.value)));
  }
  for (const GraphId id : graph.inputs)
    program.inputs.push_back(std::get<ValueId>(planner.view(scope.source(id))->step));
  return std::move(planner).finish();
}

}  // namespace tw::ipu::mid
