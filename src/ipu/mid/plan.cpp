// Walks the graph, and hands each node to the planner of its family.

#include <algorithm>
#include <cmath>

#include "graph/indexing.h"
#include "ipu/mid/mid.h"
#include "ipu/mid/operators.h"
#include "ipu/mid/row_grids.h"
#include "ipu/target/cost.h"
#include "support/json.h"
#include "support/overloaded.h"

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
        uses_(use_counts(graph)) {}

  void bind(GraphId id, Source source) { sources_[id] = std::move(source); }

  const Source& source(GraphId id) {
    if (!sources_[id])
      bind(id, planner_.constant(graph_.values[id].name, {graph_.values[id].constant.value()}));
    return *sources_[id];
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
      const auto fused =
          i + 1 < graph_.nodes.size() ? try_bias_gelu(node, graph_.nodes[i + 1]) : std::nullopt;
      const GraphId result = graph_.nodes[fused ? ++i : i].outputs[0];
      bind(result, fused ? *fused
                         : in_context([&] { return to_string(node.origin); },
                                      [&] { return plan_node(node); }));
      if (planner_.program().ops.size() > ops_before) name_result(result);
    }
  }

 private:
  void start(const Node& node) {
    planner_.start_operator(node.origin, names_.at(&node), repeat_ ? repeat_->count : 1);
  }

  std::vector<Source> sources(const Node& node) {
    std::vector<Source> all;
    all.reserve(node.inputs.size());
    for (const GraphId id : node.inputs) all.push_back(source(id));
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

  Source plan_node(const Node& node) {
    const TensorType& type = graph_.type(node.outputs[0]);
    require(is_float(type.dtype) || type.dtype == DType::kBool,
            "it computes {} from activations, but the device has only floating-point and boolean "
            "values",
            to_string(type));
    for (const GraphId id : node.inputs)
      require(graph_.type(id).count() > 0, "the device cannot work on an empty tensor");
    const auto in = [&](int i) -> const Source& { return source(node.inputs[i]); };
    return match(
        node.op, [&](const graph::Pointwise& op) { return plan_function(op.function, node); },
        [&](const graph::Cast& op) { return op.to == DType::kBool ? plan_nonzero(in(0)) : in(0); },
        [&](const graph::Reshape& op) { return in(0).reshaped(op.shape); },
        [&](const Strided& op) { return planner_.remap(in(0), op); },
        [&](const graph::Concat& op) { return planner_.concatenate(sources(node), op.axis); },
        [&](const graph::Gather& op) {
          const auto& indices = graph_.values[node.inputs[1]].constant;
          require(indices.has_value(),
                  "the device cannot gather booleans by indices that depend on the inputs");
          return look_up(in(0), block_table(op, in(0).shape, *indices), type.shape);
        },
        [&](const graph::Patches& op) {
          return look_up(in(0), block_table(op, in(0).shape), type.shape);
        },
        [&](const graph::MatMul&) { return plan_matmul(planner_, in(0), in(1)); },
        [&](const graph::Reduce& op) { return plan_reduce(planner_, op.reduction, in(0)); },
        [&](const graph::CumSum&) { return plan_running_sums(in(0), node.origin.name); },
        [&](const graph::Softmax&) { return plan_softmax(planner_, in(0)); },
        [&](const graph::LayerNorm& op) {
          return plan_layer_norm(planner_, in(0), in(1), in(2), op.epsilon);
        },
        [&](const graph::Attention& op) {
          return plan_attention(planner_, sources(node), op.scale);
        },
        [&](const graph::Repeat&) -> Source {
          throw InternalError("a Repeat is not a single operator");
        });
  }

  Argument argument(GraphId id, Function function) {
    const auto& constant = graph_.values[id].constant;
    if (!constant || constant->count() != 1) return source(id);
    const float value = constant->to<float>()[0];
    // An epsilon that is added, or used as a floor, must not vanish when the result is rounded.
    const bool guards = planner_.precision() == DType::kF16 &&
                        (function == Function::kAdd || function == Function::kMax);
    return guards && value > 0 ? std::max(value, kSmallestHalf) : value;
  }

  Source plan_function(Function function, const Node& node) {
    std::vector<Argument> arguments;
    arguments.reserve(node.inputs.size());
    for (const GraphId id : node.inputs) arguments.push_back(argument(id, function));
    return plan_pointwise(planner_, Kernel::kPointwise, function, arguments,
                          graph_.type(node.outputs[0]).shape);
  }

  bool joins_bias(const Shape& shape) {
    const RowGrids grids(as_rows(shape), planner_.tiles());
    const auto [one, rows, width] =
        grids
            .cell(grids.parse(grids.best_for_bias(planner_.precision(), 1)[0].text).value(),
                  planner_.precision())
            .extent;
    const auto cost = [&](Cycles f16) { return in_type({f16}, planner_.precision()).cycles; };
    return planner_.choose("bias", cheapest({{"fused", cost(cycles::bias_gelu(rows, width))},
                                             {"separate", cost(cycles::add_row(rows, width) +
                                                               cycles::gelu(rows * width))}})) ==
           "fused";
  }

  std::optional<Source> try_bias_gelu(const Node& add, const Node& gelu) {
    const auto* first = add.as<graph::Pointwise>();
    const auto* second = gelu.as<graph::Pointwise>();
    if (!first || !second || first->function != Function::kAdd || !is_gelu(second->function) ||
        gelu.inputs != add.outputs || uses_[add.outputs[0]] != 1) {
      return {};
    }
    const Shape& shape = graph_.type(add.outputs[0]).shape;
    for (const int bias : {1, 0}) {
      if (shape.empty() || graph_.type(add.inputs[bias]).shape != Shape{shape.back()}) continue;
      start(gelu);
      if (!joins_bias(shape)) {
        start(add);
        return {};
      }
      const std::array<Argument, 2> arguments{source(add.inputs[1 - bias]),
                                              source(add.inputs[bias])};
      return plan_pointwise(planner_, Kernel::kBiasGelu, second->function, arguments, shape);
    }
    return {};
  }

  Source plan_nonzero(const Source& x) {
    return plan_pointwise(planner_, Kernel::kPointwise, Function::kOr,
                          std::array<Argument, 2>{x, 0.0F}, x.shape);
  }

  /// As a product with a triangle of ones.
  Source plan_running_sums(const Source& x, const std::string& name) {
    const auto [one, rows, width] = as_rows(x.shape);
    Tensor triangle({DType::kBool, {width, width}});
    for (std::int64_t i = 0; i < triangle.count(); ++i)
      triangle.mutable_span<std::uint8_t>()[i] = i / width <= i % width;
    return plan_matmul(planner_, x.reshaped({rows, width}), planner_.constant(name, {triangle}))
        .reshaped(x.shape);
  }

  Source look_up(const Source& data, graph::BlockTable table, const Shape& shape) {
    Source flat = data.reshaped({data.count()});
    if (std::ranges::count(table.starts, graph::BlockTable::kPadding) > 0) {
      std::ranges::replace(table.starts, graph::BlockTable::kPadding, data.count());
      const Source zeros =
          planner_.constant("zero padding", {Tensor({DType::kF32, {table.block}})});
      flat = planner_.concatenate(std::array{flat, zeros}, 0);
    }
    return {shape, data.dtype, looked_up(planner_.view(flat), std::move(table))};
  }

  /// A new value that holds `x`, and that nothing else reads.
  ValueId private_copy(const Source& x, const char* role) {
    constexpr std::size_t kGridsOffered = 6;
    const RowGrids grids(as_rows(x.shape), planner_.tiles());
    std::vector<Option> options = grids.best_for_bias(x.dtype, kGridsOffered);
    const RowGrid whole = grids.all()[0];
    if (std::ranges::count(options, to_string(whole), &Option::text) == 0)
      options.push_back({to_string(whole), grids.bias_cycles(whole, x.dtype)});
    const std::string chosen = planner_.choose("owners", options, [&](const std::string& text) {
      const auto grid = grids.parse(text);
      return grid ? std::optional(grids.bias_cycles(*grid, x.dtype)) : std::nullopt;
    });
    const ValueId value =
        planner_.add_value(grids.layout(grids.parse(chosen).value()), x.dtype, role);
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
        results.push_back(private_copy(source(first), "carried"));
        inner.bind(body.inputs[i], planner_.stored(results.back(), graph_.type(first).shape));
      } else if (i < repeat.carried + repeat.invariants) {
        inner.bind(body.inputs[i], source(first));
      } else {
        std::vector<Tensor> layers(repeat.count);
        for (int layer = 0; layer < repeat.count; ++layer)
          layers[layer] = graph_.values[node.inputs[repeat.operand(i, layer)]].constant.value();
        inner.bind(body.inputs[i], planner_.constant(graph_.values[first].name, layers));
      }
    }
    planner_.flush();

    const auto first_op = static_cast<std::uint32_t>(planner_.program().ops.size());
    inner.plan_nodes();
    if (body.outputs.size() > 1 ||
        !update_in_place(inner.source(body.outputs[0].value), results[0])) {
      // Any result may be a view of a carried value, so all are read before one is overwritten.
      std::vector<ValueId> copies;
      for (int i = 0; i < std::ssize(body.outputs); ++i) {
        start_carried(i);
        copies.push_back(private_copy(inner.source(body.outputs[i].value), "layer result"));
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

Program plan(const Graph& graph, const Target& target, const Options& options) {
  const std::int64_t left =
      kUsableBytes - kElementBytes - weight_bytes(graph, options.precision) / target.tiles;
  Planner planner(target, options,
                  static_cast<std::int64_t>(options.scratch_share * static_cast<double>(left)));
  const OperatorNames names = operator_names(graph);
  Scope scope(planner, names, graph, nullptr);
  for (const GraphId id : graph.inputs) {
    scope.bind(id, {graph.type(id).shape, planner.precision(), nullptr,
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
