#include "tiled/weight_formats.h"

#include "support/arithmetic.h"
#include "support/parallel.h"
#include "tiled/weight_names.h"

namespace tw::tiled {
namespace {

/// [outputs, inputs]
Tensor values_of(const formats::Coded& matrix) {
  constexpr std::int64_t kRowsInTask = 64;
  Tensor values({DType::kF32, {matrix.outputs, matrix.inputs}});
  float* const to = values.mutable_span<float>().data();
  parallel_for(ceil_div(matrix.outputs, kRowsInTask), [&](std::int64_t task) {
    const std::int64_t first = task * kRowsInTask;
    matrix.decode(first, std::min(kRowsInTask, matrix.outputs - first), to + first * matrix.inputs);
  });
  return values;
}

/// Of a node that multiplies by one constant matrix of floats.
std::optional<formats::Source> source_in(const graph::Graph& model, const graph::Node& node) {
  const auto* conv = node.as<graph::Conv>();
  if ((conv == nullptr && !node.as<graph::MatMul>()) || !model.is_constant(node.inputs[1]))
    return {};
  const Tensor& weight = model.values[node.inputs[1]].constant.value();
  const Shape& shape = weight.shape();
  if (!is_float(weight.dtype()) || weight.count() == 0) return {};
  if (conv != nullptr) {
    const std::int64_t inputs = weight.count() / shape[0];
    return {{{},
             formats::role_of_filters(shape[1], shape[0] / conv->groups, conv->groups),
             inputs,
             {{weight, transposed({shape[0], inputs}, {1, 0})}}}};
  }
  const Shape matrix(shape.end() - 2, shape.end());
  if (element_count(matrix) != weight.count()) return {};
  return {{{}, formats::Role::kLayer, matrix[0], {{weight, dense(matrix)}}}};
}

}  // namespace

const Product::Columns* columns_of(const Work& work) {
  const Product* product = product_in(work);
  return product != nullptr ? std::get_if<Product::Columns>(&product->right) : nullptr;
}

void for_each_weight(const Work& work, const std::function<void(WeightId, std::int64_t)>& visit) {
  if (const auto* columns = columns_of(work)) visit(columns->weight, product_in(work)->inner);
  if (const auto* product = product_in(work); product != nullptr && product->gate)
    visit(product->gate->right.weight, product->inner);
  if (const auto* experts = std::get_if<ExpertProduct>(&work)) {
    for (const WeightId id : experts->weights) visit(id, experts->left.extent(1));
  }
}

Program with_roles(Program program) {
  using enum formats::Role;
  if (program.weights.size() == 0) return program;
  // For each buffer, the role of a layer that writes it.
  IdVector<BufferId, formats::Role> of_writer(program.buffers.size(), kOutputLayer);
  for (std::size_t i = program.operators.size(); i-- > 0;) {
    const Tile& whole = program.operators[static_cast<OperatorId>(i)].whole;
    const Product::Columns* columns = columns_of(whole.work);
    const formats::Role own = of_writer[whole.out.buffer];
    if (columns == nullptr && own == kOutputLayer &&
        !std::holds_alternative<ExpertProduct>(whole.work))
      continue;
    const bool routes = std::holds_alternative<Route>(whole.work);
    for_each_read(whole, {},
                  [&](const View& view) { of_writer[view.buffer] = routes ? kRouter : kLayer; });
    if (columns != nullptr && program.weights[columns->weight].role == kLayer)
      program.weights[columns->weight].role = own;
  }
  return program;
}

std::string name_of(const Program& program, WeightId id) {
  const View& view = program.weights[id].parts[0];
  const std::string& name = program.buffers[view.buffer].weight_name;
  return name.empty() ? name : name + text_of(view.layout);
}

formats::Source source_of(const Program& program, WeightId id, std::int64_t inner,
                          const WeightSource& weights) {
  const auto& [views, quantized, role] = program.weights[id];
  formats::Source source{name_of(program, id), role, inner, {}};
  for (const View& view : views)
    source.parts.push_back({contents_of(program.buffers[view.buffer], weights), view.layout});
  if (quantized) source.nbits = {quantized->bits, quantized->block};
  return source;
}

formats::Source source_of(const Program& program, const Work& product,
                          const WeightSource& weights) {
  return source_of(program, columns_of(product)->weight, product_in(product)->inner, weights);
}

void round_weights(Program& program, const formats::Quantizer& quantizer,
                   const WeightSource& weights) {
  for (const Operator& op : program.operators) {
    const Product* product = product_in(op.whole.work);
    if (product != nullptr && product->rounding) continue;
    for_each_weight(op.whole.work, [&](WeightId id, std::int64_t inner) {
      const formats::Source source = source_of(program, id, inner, weights);
      if (!quantizer.format_of(source)) return;
      const Tensor values = values_of(quantizer.coded(source));
      const BufferId buffer = program.buffers.add(
          {.kind = Buffer::Kind::kConstant, .count = values.count(), .contents = values});
      program.weights[id] = {{{buffer, transposed(values.shape(), {1, 0})}}, {}, source.role};
    });
  }
}

void round_weights(graph::Graph& model, const formats::Quantizer& quantizer) {
  for (graph::Node& node : model.nodes) {
    const std::optional<formats::Source> source = source_in(model, node);
    if (!source || !quantizer.format_of(*source)) continue;
    Tensor values = values_of(quantizer.coded(*source));
    if (node.as<graph::MatMul>()) values = read_strided(values, transposed(values.shape(), {1, 0}));
    graph::Value weight = model.values[node.inputs[1]];
    weight.constant = values.reshaped(weight.type.shape).cast(weight.type.dtype);
    node.inputs[1] = model.values.add(std::move(weight));  // Others may read it as it was.
  }
}

}  // namespace tw::tiled
