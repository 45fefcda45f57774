// Operators built around matrix products.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "onnx/converters.h"
#include "support/arithmetic.h"
#include "support/error.h"

namespace tw::onnx {
namespace {

using enum Function;

constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

ValueId scaled(Builder& b, ValueId x, float factor) {
  return factor == 1 ? x : b.apply(kMul, {x, b.scalar(factor, x)});
}

Results matmul(Builder& b, const NodeView& node) {
  const ValueId left = node.input(0);
  const ValueId right = node.input(1);
  const ValueId product =
      b.matmul(b.rank(left) == 1 ? b.reshape(left, {1, b.shape(left)[0]}) : left,
               b.rank(right) == 1 ? b.reshape(right, {b.shape(right)[0], 1}) : right);
  Shape shape = b.shape(product);
  if (b.rank(left) == 1) shape.erase(shape.end() - 2);
  if (b.rank(right) == 1) shape.pop_back();
  return {b.reshape(product, shape)};
}

Results gemm(Builder& b, const NodeView& node) {
  const auto operand = [&](int index, const char* flag) {
    require(b.rank(node.input(index)) == 2, "input {} must be a matrix, but is {}", index,
            to_string(b.shape(node.input(index))));
    return b.transpose(node.input(index), node.integer(flag, 0) != 0 ? Shape{1, 0} : Shape{0, 1});
  };
  const ValueId left = operand(0, "transA");
  const ValueId product = scaled(b, b.matmul(left, operand(1, "transB")), node.real("alpha", 1));
  if (!node.has_input(2)) return {product};
  return {b.apply(kAdd, {product, scaled(b, node.input(2), node.real("beta", 1))})};
}

graph::Patches read_window(const NodeView& node, const Shape& input, const Shape& weights) {
  require(input.size() >= 3 && weights.size() == input.size(), "weights {} do not suit input {}",
          to_string(weights), to_string(input));
  const std::size_t axes = input.size() - 2;
  graph::Patches window{{weights.begin() + 2, weights.end()},
                        node.integers("strides", Shape(axes, 1)),
                        node.integers("dilations", Shape(axes, 1)),
                        node.integers("pads", Shape(2 * axes, 0))};
  const std::string mode = node.text("auto_pad", "NOTSET");
  if (mode == "NOTSET" || mode == "VALID") return window;
  require(mode == "SAME_UPPER" || mode == "SAME_LOWER", "auto_pad '{}' is unknown", mode);
  require(window.strides.size() == axes && window.dilations.size() == axes &&
              element_count(window.strides) > 0 && element_count(window.dilations) > 0,
          "strides or dilations do not suit the kernel");
  window.pads.resize(2 * axes);
  for (std::size_t i = 0; i < axes; ++i) {
    const std::int64_t reach = (ceil_div(input[2 + i], window.strides[i]) - 1) * window.strides[i] +
                               (window.kernel[i] - 1) * window.dilations[i] + 1;
    const std::int64_t total = std::max<std::int64_t>(0, reach - input[2 + i]);
    window.pads[i] = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
    window.pads[axes + i] = total - window.pads[i];
  }
  return window;
}

Results conv(Builder& b, const NodeView& node) {
  const Shape input = b.shape(node.input(0));
  const Shape weights = b.shape(node.input(1));
  const ValueId patches = b.add(read_window(node, input, weights), {node.input(0)});
  const std::int64_t groups = node.integer("group", 1);
  const std::int64_t filters = weights[0];
  require(groups > 0 && filters % groups == 0 && weights[1] * groups == input[1],
          "weights {} in {} groups do not suit input {}", to_string(weights), groups,
          to_string(input));
  Shape result = b.shape(patches);  // [n, position..., filters]
  const std::int64_t inner = result.back() / groups;
  const std::int64_t rows = element_count(std::span(result).first(result.size() - 1));
  result.back() = filters;

  const ValueId left = b.swap_axes(b.reshape(patches, {rows, groups, inner}), 0, 1);
  const ValueId right =
      b.swap_axes(b.reshape(node.input(1), {groups, filters / groups, inner}), 1, 2);
  ValueId y = b.reshape(b.swap_axes(b.matmul(left, right), 0, 1), result);
  if (node.has_input(2)) y = b.apply(kAdd, {y, node.input(2)});
  Shape channels_second(result.size());
  std::iota(channels_second.begin(), channels_second.end(), 0);
  std::rotate(channels_second.begin() + 1, channels_second.end() - 1, channels_second.end());
  return {b.transpose(y, channels_second)};
}

/// To [batch, heads, sequence, size].
ValueId split_heads(Builder& b, const NodeView& node, int index, const char* heads_attribute) {
  const ValueId x = node.input(index);
  if (b.rank(x) == 4) return x;
  require(b.rank(x) == 3, "input {} is not of rank 3 or 4", index);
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
  if (b.dtype(mask) == DType::kBool) {
    mask = b.apply(kWhere, {mask, b.scalar(0, scores), b.scalar(kMinusInfinity, scores)});
  }
  Shape missing = b.shape(mask);  // Keys past the end of a short mask are hidden.
  if (missing.empty() || missing.back() == 1) return mask;
  missing.back() = b.shape(scores).back() - missing.back();
  return b.add(graph::Concat{b.rank(mask) - 1},
               {mask, b.expand(b.scalar(kMinusInfinity, mask), missing)});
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

/// Spelled out in plain operators; the usual forms are recognised again with all other spellings.
Results attention(Builder& b, const NodeView& node) {
  require(!node.has_input(6), "input nonpad_kv_seqlen is not supported");
  require(node.integer("left_window_size", -1) < 0 && node.integer("right_window_size", -1) < 0,
          "sliding windows are not supported");
  const ValueId q = split_heads(b, node, 0, "q_num_heads");
  ValueId k = split_heads(b, node, 1, "kv_num_heads");
  ValueId v = split_heads(b, node, 2, "kv_num_heads");
  const std::int64_t fresh = b.shape(k)[2];
  if (node.has_input(4)) k = b.add(graph::Concat{2}, {node.input(4), k});
  if (node.has_input(5)) v = b.add(graph::Concat{2}, {node.input(5), v});
  const Shape query = b.shape(q);

  const float scale = node.real("scale", 1 / std::sqrt(static_cast<float>(query[3])));
  const ValueId raw = scaled(b, b.matmul(q, b.swap_axes(share_heads(b, k, query[1]), 2, 3)), scale);
  ValueId capped = raw;
  if (const float cap = node.real("softcap", 0); cap > 0) {
    capped = scaled(b, b.apply(kTanh, {scaled(b, raw, 1 / cap)}), cap);
  }
  ValueId masked = capped;
  if (node.has_input(3)) masked = b.apply(kAdd, {masked, additive_mask(b, node.input(3), raw)});
  if (node.integer("is_causal", 0) != 0) {
    masked = b.apply(kAdd, {masked, causal_mask(b, node, raw, b.shape(k)[2] - fresh)});
  }
  const ValueId probabilities = b.add(graph::Softmax{}, {masked});
  ValueId y = b.matmul(probabilities, share_heads(b, v, query[1]));
  if (b.rank(node.input(0)) == 3) {
    y = b.reshape(b.swap_axes(y, 1, 2), {query[0], query[2], query[1] * b.shape(v)[3]});
  }
  const Results stages{raw, capped, masked, probabilities};
  const std::int64_t stage = node.integer("qk_matmul_output_mode", 0);
  require(stage >= 0 && stage < std::ssize(stages), "qk_matmul_output_mode {} is unknown", stage);
  return {y, k, v, stages[stage]};
}

}  // namespace

void add_product_converters(Converters& table) {
  table.insert({{"MatMul", matmul}, {"Gemm", gemm}, {"Conv", conv}, {"Attention", attention}});
}

}  // namespace tw::onnx
