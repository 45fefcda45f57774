// ONNX Runtime's own norms, activations and quantised weights.

#include "import/onnx/checked_values.h"
#include "import/onnx/quantization.h"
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
    const ValueId sum =
        b.apply(kAdd, {plus_input(b, node.input(0), node, centred ? 4 : 3), node.input(1)});
    const ValueId gain = node.input(2);
    const ValueId bias =
        centred && node.has_input(3) ? node.input(3) : b.expand(b.scalar(0, gain), b.dims(gain));
    const graph::Norm op{node.real("epsilon", 1e-12F), centred};
    const ValueId normal = b.add(op, {sum, gain, bias});
    if (!node.has_output(1) && !node.has_output(2)) return {normal, sum, sum, sum};
    const NormStatistics found = statistics_of({b, sum}, op, b.rank(sum) - 1);
    return {normal, found.mean, found.inverse_deviation, sum};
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
  graph::QuantizedMatMul op = read_codes(node, {});
  op.may_round = node.integer("accuracy_level", 0) == 4;
  return {plus_input(b, b.reshape(b.add(op, operands), shape), node, 5)};
}

/// Its levels are floats, so the weights are spelled out.
Results matmul_bnb4(Builder& b, const NodeView& node) {
  const std::vector<float> fp4{0,         1.0F / 192, 2.0F / 3,  1,           1.0F / 3,  0.5F,
                               1.0F / 6,  0.25F,      -0.0F,     -1.0F / 192, -2.0F / 3, -1,
                               -1.0F / 3, -0.5F,      -1.0F / 6, -0.25F};
  const std::vector<float> nf4{-1,           -0.6961928F,  -0.52507305F, -0.39491749F,
                               -0.28444138F, -0.18477343F, -0.09105004F, 0,
                               0.0795803F,   0.1609302F,   0.2461123F,   0.33791524F,
                               0.44070983F,  0.562617F,    0.72295684F,  1};
  const std::int64_t kind = node.integer("quant_type");
  require(kind == 0 || kind == 1, "quant_type is {}, but must be 0 or 1", kind);
  require(node.integer("transB", 1) == 1, "transB must be 1");
  std::vector<float> pairs(512);  // For each byte, whose high half comes first.
  for (int i = 0; i < 512; ++i)
    pairs[i] = (kind == 0 ? fp4 : nf4)[i % 2 == 0 ? i / 32 : i / 2 % 16];
  const Shape shape{node.integer("N"), node.integer("K")};
  const std::int64_t count = element_count(shape);
  const std::int64_t block = read_codes(node, {}).block;
  const ValueId levels =
      b.add(graph::Gather{graph::Gather::Form::kSlices, 0},
            {b.constant_of(b.dtype(node.input(0)), Tensor::from({DType::kF32, {256, 2}}, pairs)),
             b.cast(node.input(1), DType::kI32)});
  const Dim blocks = graph::product(b.dims(node.input(2)));
  const ValueId scales = b.expand(b.reshape(node.input(2), {blocks, 1}), {blocks, block});
  const auto first_of = [&](ValueId x) { return b.strided(x, shape, {shape[1], 1}); };
  require(count > 0 && b.rank(node.input(0)) >= 2, "K, N or the input has no values");
  return {b.matmul(node.input(0),
                   b.swap_axes(b.apply(kMul, {first_of(levels), first_of(scales)}), 0, 1))};
}

/// `as_real(x, index)` gives what rows of that input, or all of it, stand for.
Results embed_and_norm(Builder& b, const NodeView& node, std::optional<ValueId> given_positions,
                       const std::function<ValueId(ValueId, int)>& as_real) {
  require(b.rank(node.input(0)) == 2, "input_ids must have rank 2");
  const Dims shape = b.dims(node.input(0));
  const auto rows = [&](int table, ValueId indices) {
    return as_real(
        b.add(graph::Gather{graph::Gather::Form::kSlices, 0}, {node.input(table), indices}), table);
  };
  const ValueId positions = given_positions ? *given_positions : ValueId{count_up(b, shape[1])};
  ValueId sum =
      b.apply(kAdd, {rows(2, unsigned_indices(b, node, 0, "input_ids")), rows(3, positions)});
  if (node.has_input(4))
    sum = b.apply(kAdd, {sum, rows(4, unsigned_indices(b, node, 1, "segment_ids"))});
  const ValueId mask =
      node.has_input(7) ? node.input(7) : b.expand(b.scalar(0, node.input(0)), shape);
  const ValueId ones = b.cast(b.apply(kEqual, {mask, b.scalar(1, mask)}), DType::kI32);
  return {b.add(graph::Norm{node.real("epsilon", 1e-12F)},
                {sum, as_real(node.input(5), 5), as_real(node.input(6), 6)}),
          b.reshape(b.add(graph::Reduce{Reduction::kSum}, {ones}), {shape[0]}), sum};
}

Results embed_layer_norm(Builder& b, const NodeView& node) {
  std::optional<ValueId> positions;
  if (node.has_input(8)) positions = unsigned_indices(b, node, 8, "position_ids");
  return embed_and_norm(b, node, positions, [](ValueId x, int /*index*/) { return x; });
}

/// Inputs 2 to 6 are bytes. Their scales follow the mask, and their zero points follow those.
Results quantized_embed_layer_norm(Builder& b, const NodeView& node) {
  return embed_and_norm(b, node, {}, [&](ValueId bytes, int index) {
    return from_bytes(b, bytes, scaling_at(b, node, index + 6, index + 11));
  });
}

/// Of a table that had 4 bits in its file, and has a byte for each of them here.
ValueId gather_widened(Builder& b, const NodeView& node, std::int64_t block) {
  const Dims whole = b.dims(node.input(0));
  const int gathered = normalize_axis(node.integer("gather_axis", 0), b.rank(node.input(0)));
  const int blocked = normalize_axis(node.integer("quantize_axis", 1), b.rank(node.input(0)));
  const Term indices(b, node.input(1));
  const auto pick = [&](ValueId from, ValueId places) {
    return Term(b, b.add(graph::Gather{graph::Gather::Form::kSlices, gathered}, {from, places}))
        .cast(DType::kF32);
  };
  const Term codes = pick(node.input(0), indices);
  const auto for_each_code = [&](int index) {
    Dims blocks = whole;
    blocks[blocked] = (whole[blocked] + (block - 1)) / block;
    require(b.dims(node.input(index)) == blocks, "input {} does not suit blocks of {}", index,
            block);
    if (gathered == blocked) {
      const Term size = size_as(b, whole[gathered], indices.dtype());
      return pick(node.input(index), indices.apply(kMod, size) / static_cast<double>(block));
    }
    const int axis = blocked < gathered ? blocked : blocked + indices.rank() - 1;
    return codes.with(
        spread_blocks(b, pick(node.input(index), indices), codes.dims(), axis, block));
  };
  const Term steps = node.has_input(3) ? codes - for_each_code(3) : codes;
  return (steps * for_each_code(2)).cast(b.dtype(node.input(2)));
}

Results gather_block_quantized(Builder& b, const NodeView& node) {
  const graph::QuantizedMatMul form = read_codes(node, 128);
  if (b.dtype(node.input(0)) == DType::kI8) return {gather_widened(b, node, form.block)};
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
      {"com.microsoft.EmbedLayerNormalization", embed_layer_norm},
      {"com.microsoft.QEmbedLayerNormalization", quantized_embed_layer_norm},
      {"com.microsoft.MatMulBnb4", matmul_bnb4},
      {"com.microsoft.MatMulNBits", matmul_n_bits},
      {"com.microsoft.GatherBlockQuantized", gather_block_quantized},
  });
}

}  // namespace tw::onnx
