#include "targets/cuda/formats.h"

#include "targets/cuda/rounded_matrix.h"
#include "tiled/program.h"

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
