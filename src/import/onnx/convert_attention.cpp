// Spelled out in plain operators. The usual forms are recognised again with all other spellings.

#include <algorithm>
#include <cmath>
#include <limits>

#include "import/onnx/converters.h"
#include "support/error.h"

namespace tw::onnx {
namespace {

using enum Function;

constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

/// To [batch, heads, sequence, size].
ValueId split_heads(Builder& b, const NodeView& node, int index, const char* heads_attribute) {
  const ValueId x = node.input(index);
  require(b.rank(x) == b.rank(node.input(0)) && (b.rank(x) == 3 || b.rank(x) == 4),
          "Q, K and V must all have rank 3, or all rank 4");
  if (b.rank(x) == 4) return x;
  const Shape shape = b.shape(x);
  const std::int64_t heads = node.integer(heads_attribute);
  require(heads > 0, "{} is not positive", heads_attribute);
  return b.swap_axes(b.reshape(x, {shape[0], shape[1], heads, shape[2] / heads}), 1, 2);
}

/// Repeats each key or value head for the query heads that share it.
ValueId share_heads(Builder& b, ValueId x, std::int64_t heads) {
  const Shape s = b.shape(x);
  require(s[1] > 0 && heads % s[1] == 0, "{} query heads cannot share {} key heads", heads, s[1]);
  const ValueId spread =
      b.expand(b.reshape(x, {s[0], s[1], 1, s[2] * s[3]}), {s[0], s[1], heads / s[1], s[2] * s[3]});
  return b.reshape(spread, {s[0], heads, s[2], s[3]});
}

/// The attention's own mask, as something to add to `scores`.
ValueId additive_mask(Builder& b, ValueId mask, ValueId scores) {
  mask = b.dtype(mask) == DType::kBool
             ? b.apply(kWhere, {mask, b.scalar(0, scores), b.scalar(kMinusInfinity, scores)})
             : b.add(graph::Cast{b.dtype(scores)}, {mask});
  if (b.rank(mask) == 0) mask = b.reshape(mask, {1});
  Shape missing = b.shape(mask);  // Keys past the end of a short mask are hidden.
  if (missing.back() != 1) {
    missing.back() = b.shape(scores).back() - missing.back();
    require(missing.back() >= 0, "the mask is longer than the {} keys", b.shape(scores).back());
    mask = b.add(graph::Concat{b.rank(mask) - 1},
                 {mask, b.expand(b.scalar(kMinusInfinity, mask), missing)});
  }
  require(broadcast(b.shape(scores), b.shape(mask)) == b.shape(scores),
          "the mask is larger than the scores, {}", to_string(b.shape(scores)));
  return mask;
}

ValueId causal_mask(Builder& b, const NodeView& node, ValueId scores, std::int64_t past) {
  const Shape shape{b.shape(scores)[2], b.shape(scores)[3]};
  node.reserve(shape);
  std::vector<float> mask(element_count(shape));
  for (std::int64_t i = 0; i < std::ssize(mask); ++i) {
    if (i % shape[1] > i / shape[1] + past) mask[i] = kMinusInfinity;
  }
  return b.constant(Tensor::from({b.dtype(scores), shape}, mask));
}

/// A query whose `bias` hides every key gets zeros in `rows`, where Softmax has given NaN.
ValueId without_hidden_queries(Builder& b, ValueId rows, ValueId bias) {
  const ValueId hidden = b.apply(
      kEqual, {b.add(graph::Reduce{Reduction::kMax}, {bias}), b.scalar(kMinusInfinity, bias)});
  const auto& known = b.graph().values[hidden].constant;
  if (known && std::ranges::count(known->span<std::uint8_t>(), 1) == 0) return rows;
  return b.apply(kWhere, {hidden, b.scalar(0, rows), rows});
}

Results attention(Builder& b, const NodeView& node) {
  require(!node.has_input(6), "input nonpad_kv_seqlen is not supported");
  require(node.integer("left_window_size", -1) < 0 && node.integer("right_window_size", -1) < 0,
          "sliding windows are not supported");
  require(node.has_input(4) == node.has_input(5), "it has only one of past_key and past_value");
  const ValueId q = split_heads(b, node, 0, "q_num_heads");
  ValueId k = split_heads(b, node, 1, "kv_num_heads");
  ValueId v = split_heads(b, node, 2, "kv_num_heads");
  const std::int64_t fresh = b.shape(k)[2];
  if (node.has_input(4)) {
    k = b.add(graph::Concat{2}, {node.input(4), k});
    v = b.add(graph::Concat{2}, {node.input(5), v});
  }
  const Shape query = b.shape(q);

  // The schema scales before the product, which may be what keeps that in range.
  const float scale =
      node.real("scale", 1 / std::sqrt(static_cast<float>(std::max<std::int64_t>(query[3], 1))));
  const float before = std::fabs(scale) < 1 ? scale : 1;
  const ValueId keys = b.swap_axes(share_heads(b, k, query[1]), 2, 3);
  const ValueId raw = scaled(b, b.matmul(scaled(b, q, before), keys), before == 1 ? scale : 1);
  ValueId capped = raw;
  if (const float cap = node.real("softcap", 0); cap > 0)
    capped = scaled(b, b.apply(kTanh, {scaled(b, raw, 1 / cap)}), cap);

  std::optional<ValueId> bias;
  if (node.has_input(3)) bias = additive_mask(b, node.input(3), raw);
  if (node.integer("is_causal", 0) != 0) {
    const ValueId causal = causal_mask(b, node, raw, b.shape(k)[2] - fresh);
    bias = bias ? b.apply(kAdd, {*bias, causal}) : causal;
  }
  const ValueId masked = bias ? b.apply(kAdd, {capped, *bias}) : capped;
  ValueId probabilities = b.add(graph::Softmax{}, {masked});
  const ValueId values = share_heads(b, v, query[1]);
  ValueId y = b.matmul(b.add(graph::Cast{b.dtype(v)}, {probabilities}), values);
  y = b.add(graph::Cast{b.dtype(q)}, {y});
  if (bias) {
    y = without_hidden_queries(b, y, *bias);
    probabilities = without_hidden_queries(b, probabilities, *bias);
  }
  if (b.rank(node.input(0)) == 3)
    y = b.reshape(b.swap_axes(y, 1, 2), {query[0], query[2], query[1] * b.shape(v)[3]});
  const Results stages{raw, capped, masked, probabilities};
  const std::int64_t stage = node.integer("qk_matmul_output_mode", 0);
  require(stage >= 0 && stage < std::ssize(stages), "qk_matmul_output_mode {} is unknown", stage);
  return {y, k, v, stages[stage]};
}

}  // namespace

void add_attention_converter(Converters& table) { table["Attention"] = attention; }

}  // namespace tw::onnx
