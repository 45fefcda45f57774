#include "targets/cuda/formats.h"

#include "targets/cuda/stages.h"

namespace tw::gpu {

Format Formats::of(std::int64_t inner, std::int64_t columns, const graph::Origin& origin) const {
  if (inner < tiled::kFewestRoundedRows) return Format::kF32;
  if (precision == DType::kBF16) return Format::kBF16;
  // A filter is used for every pixel, so reading less of it gains nothing.
  if (precision == DType::kF16 || origin.op_type.find("Conv") != std::string::npos)
    return Format::kF16;
  // Nothing comes after the output layer to average its errors out.
  return precision == DType::kI8 || columns == vocabulary ? Format::kInt8 : Format::kInt4;
}

Format Formats::of(const tiled::Operator& product) const {
  return of(product_in(product.whole.work)->inner, product.whole.out.extent(-1), product.origin);
}

const tiled::Product::Columns* columns_of(const tiled::Operator& op) {
  const auto* product = product_in(op.whole.work);
  return product != nullptr ? std::get_if<tiled::Product::Columns>(&product->right) : nullptr;
}

RoundedMatrix rounded_matrix(const tiled::Program& program, const tiled::Operator& product,
                             const Formats& formats, const tiled::WeightSource& weights) {
  const auto& [views, quantized] = program.weights[columns_of(product)->weight];
  std::vector<RoundedMatrix::Part> parts;
  parts.reserve(views.size());
  for (const tiled::View& view : views)
    parts.push_back({contents_of(program.buffers[view.buffer], weights), view.layout});
  if (quantized) return {parts, *quantized, product_in(product.whole.work)->inner};
  return {parts[0], formats.of(product)};
}

void round_weights(tiled::Program& program, const Formats& formats,
                   const tiled::WeightSource& weights) {
  for (const tiled::Operator& op : program.operators) {
    if (columns_of(op) == nullptr || product_in(op.whole.work)->rounding) continue;
    tiled::Weight& weight = program.weights[columns_of(op)->weight];
    if (weight.quantized ? !supports(*weight.quantized) : bits_of(formats.of(op)) == 16) continue;
    const Tensor values =
        rounded_matrix(program, op, formats, weights).values(0, op.whole.out.extent(-1));
    const tiled::BufferId buffer = program.buffers.add(
        {.kind = tiled::Buffer::Kind::kConstant, .count = values.count(), .contents = values});
    weight = {{{buffer, tiled::dense(values.shape())}}};
  }
}

void round_weights(graph::Graph& model, const Formats& formats) {
  for (graph::Node& node : model.nodes) {
    if (!node.as<graph::MatMul>() || !model.is_constant(node.inputs[1])) continue;
    graph::Value weight = model.values[node.inputs[1]];
    const Shape& shape = weight.type.shape;
    const Shape matrix(shape.end() - 2, shape.end());
    const Format format = formats.of(matrix[0], matrix[1], node.origin);
    if (!is_float(weight.type.dtype) || element_count(matrix) != weight.type.count() ||
        weight.type.count() == 0 || bits_of(format) == 16)
      continue;
    weight.constant = RoundedMatrix({weight.constant.value(), tiled::dense(matrix)}, format)
                          .values(0, matrix[1])
                          .reshaped(shape)
                          .cast(weight.type.dtype);
    node.inputs[1] = model.values.add(std::move(weight));  // Others may read it as it was.
  }
}

}  // namespace tw::gpu
