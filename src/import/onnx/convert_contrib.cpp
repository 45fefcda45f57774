// ONNX Runtime's own norms, activations and quantised weights.

#include "import/onnx/converters.h"
#include "support/error.h"

namespace tw::onnx {
namespace {

using enum Function;

ValueId plus_input(Builder& b, ValueId x, const NodeView& node, int index) {
  return node.has_input(index) ? b.apply(kAdd, {x, node.input(index)}) : x;
}

/// Its last output is the sum that it normalises.
Converter skip_norm(bool centred) {
  return [=](Builder& b, const NodeView& node) -> Results {
    require(!node.has_output(1) && !node.has_output(2), "its statistics are not supported");
    const ValueId sum =
        b.apply(kAdd, {plus_input(b, node.input(0), node, centred ? 4 : 3), node.input(1)});
    const ValueId gain = node.input(2);
    const ValueId bias =
        centred && node.has_input(3) ? node.input(3) : b.expand(b.scalar(0, gain), b.dims(gain));
    const ValueId normal =
        b.add(graph::Norm{node.real("epsilon", 1e-12F), centred}, {sum, gain, bias});
    return {normal, sum, sum, sum};
  };
}

Converter biased(Function gelu) {
  return [=](Builder& b, const NodeView& node) -> Results {
    return {b.apply(gelu, {plus_input(b, node.input(0), node, 1)})};
  };
}

Results quick_gelu(Builder& b, const NodeView& node) {
  const ValueId x = node.input(0);
  return {b.apply(kMul, {x, b.apply(kSigmoid, {scaled(b, x, node.real("alpha", 1.702F))})})};
}

graph::QuantizedMatMul read_codes(const NodeView& node, std::optional<std::int64_t> block) {
  const std::int64_t bits = node.integer("bits", 4);
  require(bits == 2 || bits == 4 || bits == 8, "bits is {}, but must be 2, 4 or 8", bits);
  const std::int64_t size = node.integer("block_size", block);
  require(size >= 16 && size <= kMaxElements && (size & (size - 1)) == 0,
          "block_size is {}, but must be a power of two from 16", size);
  return {static_cast<int>(bits), size};
}

/// The accuracy_level only allows a lower precision, and none is taken.
Results matmul_n_bits(Builder& b, const NodeView& node) {
  require(!node.has_input(4), "input g_idx is not supported");
  require(node.integer("weight_prepacked", 0) == 0,
          "weights that are packed for CUDA are not supported");
  Dims shape = b.dims(node.input(0));
  const std::int64_t columns = node.integer("N");
  require(!shape.empty() && shape.back() == node.integer("K") && columns > 0,
          "K and N do not suit input {}", to_string(shape.example()));
  const Dim rows = graph::product(std::span(shape).first(shape.size() - 1));
  std::vector<ValueId> operands{b.reshape(node.input(0), {rows, shape.back()})};
  for (int i = 1; i <= 3 && node.has_input(i); ++i)
    operands.push_back(
        b.reshape(node.input(i), {columns, graph::product(b.dims(node.input(i))) / columns}));
  shape.back() = columns;
  return {plus_input(b, b.reshape(b.add(read_codes(node, {}), operands), shape), node, 5)};
}

Results gather_block_quantized(Builder& b, const NodeView& node) {
  const graph::QuantizedMatMul form = read_codes(node, 128);
  const int rank = b.rank(node.input(0));
  require(rank >= 2 && normalize_axis(node.integer("gather_axis", 0), rank) == 0 &&
              normalize_axis(node.integer("quantize_axis", 1), rank) == rank - 1,
          "it must gather along the first axis, and have its blocks along the last");
  std::vector<ValueId> rows;
  for (const int i : {0, 2, 3}) {
    if (!node.has_input(i)) continue;
    require(b.rank(node.input(i)) == rank, "input {} must have rank {}", i, rank);
    rows.push_back(
        b.add(graph::Gather{graph::Gather::Form::kSlices, 0}, {node.input(i), node.input(1)}));
  }
  return {dequantized(b, form, rows, b.dims(node.input(0)).back() * (8 / form.bits))};
}

}  // namespace

void add_contrib_converters(Converters& table) {
  table.insert({
      {"com.microsoft.SkipLayerNormalization", skip_norm(true)},
      {"com.microsoft.SkipSimplifiedLayerNormalization", skip_norm(false)},
      {"com.microsoft.Gelu", biased(kGeluErf)},
      {"com.microsoft.BiasGelu", biased(kGeluErf)},
      {"com.microsoft.FastGelu", biased(kGeluTanh)},
      {"com.microsoft.QuickGelu", quick_gelu},
      {"com.microsoft.MatMulNBits", matmul_n_bits},
      {"com.microsoft.GatherBlockQuantized", gather_block_quantized},
  });
}

}  // namespace tw::onnx
