// ONNX Runtime's own attention operators, and their rotary embedding.

#include <cmath>
#include <limits>

#include "import/onnx/checked_values.h"
#include "import/onnx/heads.h"
#include "import/onnx/quantization.h"

namespace tw::onnx {
namespace {

using enum Function;

ValueId integer(Builder& b, const Dim& value) {
  return b.generate(graph::Generate::Rule::kListed, DType::kI64, {}, {value});
}
ValueId counting(Builder& b, const Dim& count) {
  return b.generate(graph::Generate::Rule::kRange, DType::kI64, {count}, {0, 1});
}

float scale_of(const NodeView& node, const Dim& head_size) {
  const float given = node.real("scale", 0);
  return given != 0 ? given : 1 / std::sqrt(static_cast<float>(head_size.pinned()));
}

/// To ONNX Runtime any value but 1 is off.
bool is_on(const NodeView& node, const char* name) { return node.integer(name, 0) == 1; }

void refuse_inputs(const NodeView& node,
                   std::initializer_list<std::pair<int, const char*>> inputs) {
  for (const auto& [index, name] : inputs)
    require(!node.has_input(index), "input {} is not supported", name);
}

Results contrib_rotary_embedding(Builder& b, const NodeView& node) {
  node.refuse_attributes({"is_packed_batching"});
  ValueId x = node.input(0);
  const int rank = b.rank(x);
  require(rank >= 3 && b.rank(node.input(2)) == 2, "the input or its cosines have the wrong rank");
  const Dim pairs = b.dims(node.input(2))[1];
  const std::int64_t heads = node.integer("num_heads", 0);
  const std::int64_t turned = node.integer("rotary_embedding_dim", 0);
  x = split_heads(b, x, heads > 0 ? heads : b.dims(x)[2] / (2 * pairs));
  const Dim used = (turned > 0 ? turned : b.dims(x)[3]) / 2;
  require(used <= pairs, "the cosines have only {} of {} columns", pairs.example(), used.example());
  ValueId positions = unsigned_indices(b, node, 1, "position_ids");
  if (b.rank(positions) < 2) {  // Where every sequence starts.
    positions = b.apply(kAdd, {b.reshape(positions, {1, 1}), counting(b, b.dims(x)[2])});
  }
  // ONNX Runtime takes the rows to be as long as it needs, even in a wider table.
  const auto table = [&](int input) {
    require(b.rank(node.input(input)) == 2, "the sines must have rank 2");
    return b.strided(node.input(input), {b.dims(node.input(input))[0], used}, {used, 1});
  };
  x = rotated(b, x, table(2), table(3), positions, is_on(node, "interleaved"));
  return {rank == 3 ? join_heads(b, x) : x};
}

class GroupQueryAttention {
 public:
  GroupQueryAttention(Builder& b, const NodeView& node)
      : b_(b),
        node_(node),
        heads_(node.integer("num_heads")),
        shared_(node.integer("kv_num_heads")) {
    refuse_inputs(node, {{12, "k_scale"}, {13, "v_scale"}, {16, "query_seqlens"}});
    require(shared_ > 0 && heads_ > 0 && heads_ <= kMaxElements && heads_ % shared_ == 0,
            "{} query heads cannot share {} key heads", heads_, shared_);
    node.refuse_attributes({"sliding_window_cache", "kv_cache_bit_width"});
    for (const char* name : {"k_quant_type", "v_quant_type"}) node.choice(name, {"NONE"});
    const bool is_causal = node.flag("causal", true);
    require(is_causal || window() < 0, "it has a window, but is not causal");
    require(b.rank(node.input(0)) == 3, "the query must have rank 3");
    batch_ = b.dims(node.input(0))[0];
    fresh_ = b.dims(node.input(0))[1];
    const Dims total = node.sizes(6);
    require(total.size() == 1 && total[0] >= fresh_,
            "total_sequence_length is not one number of at least {}", fresh_.example());
    total_ = total[0];
    // A first prompt starts at 0, and may end in padding. Anything else ends at its length.
    const ValueId last = b.reshape(b.cast(node.input(5), DType::kI64), {batch_});
    starts_ = total_ == fresh_ ? b.expand(integer(b, 0), {batch_})
                               : b.apply(kSub, {last, integer(b, fresh_ - 1)});
    positions_ = b.apply(kAdd, {b.reshape(starts_, {batch_, 1}), counting(b, fresh_)});
    const ValueId ends = b.reshape(last, {batch_, 1});
    seen_until_ = is_causal ? b.apply(kMin, {positions_, ends}) : b.expand(ends, {batch_, fresh_});
  }

  Results convert() {
    auto [q, k, v] = projections();
    q = prepared(q, 14, "q_norm_epsilon");
    // A layer with no keys of its own reads another's present.
    const bool shares_cache = b_.dims(k)[2] == 0 && fresh_ > 0;
    const ValueId keys = shares_cache ? shared(3) : present(3, prepared(k, 15, "k_norm_epsilon"));
    const ValueId values = shares_cache ? shared(4) : present(4, v);
    std::vector<ValueId> operands{q, b_.swap_axes(keys, 2, 3), values};
    add_masks(operands, b_.dims(keys)[2]);
    if (node_.has_input(11) || node_.integer("smooth_softmax", 0) == 1) add_sink(operands);
    // A window may be empty, or hold nothing but a first prompt's padding.
    const bool may_hide_all = window() == 0 || (window() > 0 && total_ == fresh_);
    const graph::Attention op{.scale = scale_of(node_, b_.dims(q)[3]),
                              .zeros_if_hidden = may_hide_all,
                              .soft_cap = std::max(node_.real("softcap", 0), 0.0F),
                              .group = heads_ / shared_};
    Results results{join_heads(b_, b_.add(op, operands)), keys, values};
    if (node_.has_output(3)) results.push_back(scores(op, operands));
    return results;
  }

 private:
  std::int64_t window() const { return node_.integer("local_window_size", -1); }

  std::array<ValueId, 3> projections() {
    if (node_.has_input(1)) {
      return {split_heads(b_, node_.input(0), heads_), split_heads(b_, node_.input(1), shared_),
              split_heads(b_, node_.input(2), shared_)};
    }
    const ValueId all = split_heads(b_, node_.input(0), heads_ + 2 * shared_);
    return {b_.slice(all, 1, 0, heads_), b_.slice(all, 1, heads_, shared_),
            b_.slice(all, 1, heads_ + shared_, shared_)};
  }

  ValueId prepared(ValueId x, int gain, const char* epsilon) {
    if (node_.has_input(gain)) {
      x = b_.add(graph::Norm{node_.real(epsilon, node_.real("qk_norm_epsilon", 1e-6F)), false},
                 {x, node_.input(gain), b_.expand(b_.scalar(0, x), {b_.dims(x)[3]})});
    }
    if (!is_on(node_, "do_rotary")) return x;
    ValueId positions = positions_;
    if (node_.has_input(9) && total_ != fresh_)
      positions = unsigned_indices(b_, node_, 9, "position_ids");
    if (node_.has_input(9) && total_ == fresh_) {  // ONNX Runtime takes only the first of them.
      const Term first(b_, b_.strided(node_.input(9), {1, 1}, {0, 0}));
      positions = checked(b_, node_, first, first >= 0, "position_ids must not be negative") +
                  counting(b_, fresh_);
    }
    return rotated(b_, x, node_.input(7), node_.input(8), positions,
                   is_on(node_, "rotary_interleaved"));
  }

  /// Before the softmax or after it, and 0 for a key that is hidden.
  ValueId scores(const graph::Attention& op, const std::vector<ValueId>& operands) {
    const std::int64_t stage = node_.integer("qk_output", 0);
    require(stage == 1 || stage == 2, "it gives scores only with a qk_output of 1 or 2");
    const graph::AttentionStages all = graph::spell_attention(b_, op, operands, 0);
    const Term found(b_, stage == 1 ? all.masked : all.probabilities);
    return found.with(operands[graph::Attention::kKeep])
        .choose(found, found.with(0))
        .slice(3, 0, total_)
        .cast(b_.dtype(node_.input(0)));
  }

  ValueId shared(int input) {
    const Dims shape = b_.dims(node_.input(input));
    require(shape.size() == 4 && shape[2] >= total_,
            "it has no new keys, so its past must hold all {} tokens", total_.example());
    return node_.input(input);
  }

  /// A past that is longer than the total is a buffer of fixed length.
  ValueId present(int input, ValueId fresh) {
    Dims shape = b_.dims(fresh);
    shape[2] = 0;
    ValueId cache =
        node_.has_input(input) ? node_.input(input) : b_.expand(b_.scalar(0, fresh), shape);
    require(b_.rank(cache) == 4, "the past must have rank 4");
    shape[2] = total_ - b_.dims(cache)[2];
    if (shape[2] > 0)
      cache = b_.add(graph::Concat{2}, {cache, b_.expand(b_.scalar(0, fresh), shape)});
    return b_.add(graph::Overwrite{2}, {cache, fresh, starts_});
  }

  /// What a buffer holds past a sequence's end may be anything, so scores are replaced there.
  void add_masks(std::vector<ValueId>& operands, const Dim& keys) {
    const ValueId q = operands[0];
    const auto back_from = [&](ValueId places) {
      return b_.apply(kSub, {b_.reshape(places, {batch_, 1, fresh_, 1}), counting(b_, keys)});
    };
    const ValueId back = back_from(seen_until_);
    ValueId keep = b_.apply(kLessOrEqual, {integer(b_, 0), back});
    if (window() >= 0) {  // That of padding moves on past the real tokens.
      const ValueId distance = total_ == fresh_ ? back_from(positions_) : back;
      keep = b_.apply(kAnd, {keep, b_.apply(kLess, {distance, integer(b_, window())})});
    }
    ValueId bias = b_.scalar(0, q);
    if (node_.has_input(10)) {
      Dims rest = b_.dims(node_.input(10));
      require(rest.size() == 4 && rest[3] <= keys, "the attention_bias does not suit the keys");
      rest[3] = keys - rest[3];
      bias = b_.add(graph::Concat{3}, {node_.input(10), b_.expand(bias, rest)});
    }
    operands.push_back(
        b_.apply(kWhere, {keep, bias, b_.scalar(-std::numeric_limits<double>::infinity(), q)}));
    operands.push_back(keep);
  }

  /// One more key, whose score is the sink and whose value is zero.
  void add_sink(std::vector<ValueId>& operands) {
    using enum graph::Attention::Operand;
    const ValueId zero = b_.scalar(0, operands[kQuery]);
    const auto extend = [&](int operand, int axis, ValueId by) {
      Dims shape = broadcast_dims(b_.dims(operands[operand]), b_.dims(by));
      const ValueId spread = b_.expand(operands[operand], shape);
      shape[axis] = 1;
      operands[operand] = b_.add(graph::Concat{axis}, {spread, b_.expand(by, shape)});
    };
    extend(kKey, 3, zero);
    extend(kValue, 2, zero);
    extend(kMask, 3, node_.has_input(11) ? b_.reshape(node_.input(11), {heads_, 1, 1}) : zero);
    extend(kKeep, 3, b_.scalar(0, operands[kKeep]));
  }

  Builder& b_;
  const NodeView& node_;
  std::int64_t heads_;
  std::int64_t shared_;
  Dim batch_;
  Dim fresh_;
  Dim total_;
  ValueId starts_{};      // [batch]
  ValueId positions_{};   // [batch, fresh]
  ValueId seen_until_{};  // The same, but padding sees only the real tokens.
};

/// The queries, keys and values as [batch, heads, length, size], with their biases.
std::array<ValueId, 3> multi_head_operands(Builder& b, const NodeView& node) {
  const std::int64_t heads = node.integer("num_heads");
  const auto unpacked = [&](ValueId packed, int which) {
    require(b.rank(packed) == 5, "a packed input must have rank 5");
    const Dims shape = b.dims(packed);
    return b.reshape(b.slice(packed, 3, which, 1), {shape[0], shape[1], shape[2] * shape[4]});
  };
  const ValueId first = node.input(0);
  std::array<ValueId, 3> operands =
      !node.has_input(1) ? std::array{unpacked(first, 0), unpacked(first, 1), unpacked(first, 2)}
      : !node.has_input(2)
          ? std::array{first, unpacked(node.input(1), 0), unpacked(node.input(1), 1)}
          : std::array{first, node.input(1), node.input(2)};
  Dim start = 0;
  for (ValueId& x : operands) {
    // Keys and values that come by head are a cache's, and have had their bias.
    if (node.has_input(3) && b.rank(x) == 3) {
      const Dim width = b.dims(x)[2];
      x = b.apply(kAdd, {x, b.slice(node.input(3), 0, std::exchange(start, start + width), width)});
    }
    x = split_heads(b, x, heads);
  }
  return operands;
}

/// Which keys a padding mask keeps, as [batch, 1, queries or 1, keys].
ValueId kept_by_padding_mask(Builder& b, ValueId given, const Dim& batch, const Dim& keys) {
  const ValueId mask = b.cast(given, DType::kI64);
  const Dims shape = b.dims(mask);
  require(!shape.empty() && shape.size() <= 3, "the key_padding_mask must have rank 1 to 3");
  // One value for all keys hides none of them from the others.
  if (shape.size() == 2 && shape[1] != keys && shape[1] == 1)
    return b.constant(Tensor::filled({DType::kBool, {}}, 1));
  if (shape.size() > 1)
    return b.reshape(b.apply(kLess, {integer(b, 0), mask}),
                     {batch, 1, shape.size() == 3 ? shape[1] : 1, keys});
  const auto is_before = [&](const Dim& first) {
    return b.apply(
        kLess, {counting(b, keys), b.reshape(b.slice(mask, 0, first, batch), {batch, 1, 1, 1})});
  };
  // The longer form goes on with offsets for a GPU's kernel.
  if (shape[0] == batch || shape[0] == 3 * batch + 2) return is_before(0);
  require(shape[0] == 2 * batch,
          "a mask of rank 1 must have each sequence's end, and then perhaps its start");
  return b.apply(kAnd, {is_before(0), b.apply(kNot, {is_before(batch)})});
}

/// ONNX Runtime's causal mask hides nothing from the last query. That matters where there are more
/// new keys than queries.
Term causal_but_for_last(Builder& b, Term q, const Dim& past, const Dim& keys) {
  const Term query = count_up(b, q.dims()[2]).widened(1);
  const Term hidden =
      (count_up(b, keys) > query + size_as(b, past)) & (query < size_as(b, q.dims()[2] - 1));
  return hidden.choose(q.with(-std::numeric_limits<double>::infinity()), q.with(0));
}

/// Where each operator has these inputs.
struct MaskInputs {
  int padding;
  std::optional<int> bias;
};

/// Gives the result, all keys and values, and the masked scores if the node has them.
Results attend_with_masks(Builder& b, const NodeView& node, const std::array<ValueId, 3>& fresh,
                          const std::vector<ValueId>& past, MaskInputs inputs) {
  auto [q, k, v] = fresh;
  if (!past.empty()) {
    k = b.add(graph::Concat{2}, {past[0], k});
    v = b.add(graph::Concat{2}, {past[1], v});
  }
  const Dim keys = b.dims(k)[2];
  std::vector<ValueId> operands{q, b.swap_axes(k, 2, 3), v};
  std::optional<ValueId> mask;
  if (node.has_input(inputs.padding)) {
    mask = b.apply(kWhere, {kept_by_padding_mask(b, node.input(inputs.padding), b.dims(q)[0], keys),
                            b.scalar(0, q), b.scalar(node.real("mask_filter_value", -10000), q)});
  }
  const auto add_mask = [&](ValueId more) { mask = mask ? b.apply(kAdd, {*mask, more}) : more; };
  if (inputs.bias && node.has_input(*inputs.bias)) add_mask(node.input(*inputs.bias));
  bool is_causal = is_on(node, "unidirectional");
  if (const Dim added = b.dims(fresh[1])[2]; is_causal && added > b.dims(q)[2]) {
    add_mask(causal_but_for_last(b, {b, q}, keys - added, keys));
    is_causal = false;
  }
  if (mask) operands.push_back(*mask);
  graph::Attention op{scale_of(node, b.dims(q)[3])};
  const Dim before = is_causal ? keys - b.dims(fresh[1])[2] : 0;
  if (is_causal) op.after = 0;
  op.past = before.example();
  Results results{join_heads(b, b.add(op, operands, {before})), k, v};
  if (node.has_output(3)) {
    const Term scores(b, graph::spell_attention(b, op, operands, before).masked);
    const double lowest =
        b.dtype(q) == DType::kF16 ? -kLargestHalf : std::numeric_limits<float>::lowest();
    results.push_back(scores.apply(kMax, lowest).cast(b.dtype(q)));
  }
  return results;
}

Results multi_head_attention(Builder& b, const NodeView& node) {
  refuse_inputs(node, {{8, "past_sequence_length"}, {9, "cache_indirection"}});
  const auto past = node.has_input(6) ? std::vector{node.input(6), node.input(7)} : Results();
  return attend_with_masks(b, node, multi_head_operands(b, node), past, {4, 5});
}

/// From the joint product for Q, K and V. The past and the present are [2, batch, heads, length,
/// size].
Results attend_to_joint(Builder& b, const NodeView& node, ValueId joint, int past_input,
                        MaskInputs inputs) {
  node.refuse_attributes({"do_rotary", "past_present_share_buffer"});
  require(b.rank(joint) == 3, "the input must have rank 3");
  const Shape widths = node.integers("qkv_hidden_sizes", Shape(3, b.dims(joint)[2].pinned() / 3));
  require(widths.size() == 3 && element_count(std::span(widths).first(1)) > 0 &&
              widths[0] == widths[1] && b.dims(joint)[2] - 2 * widths[0] == widths[2],
          "the weights do not hold Q, K and V");
  std::array<ValueId, 3> fresh{};
  for (int i = 0; i < 3; ++i)
    fresh[i] =
        split_heads(b, b.slice(joint, 2, i * widths[0], widths[i]), node.integer("num_heads"));
  std::vector<ValueId> past;
  for (int i = 0; i < 2 && node.has_input(past_input); ++i) {
    const Dims both = b.dims(node.input(past_input));
    require(both.size() == 5, "the past must have rank 5");
    past.push_back(
        b.reshape(b.slice(node.input(past_input), 0, i, 1), {both.begin() + 1, both.end()}));
  }
  const Results results = attend_with_masks(b, node, fresh, past, inputs);
  if (!node.has_output(1)) return {results[0]};
  Dims both = b.dims(results[1]);
  both.insert(both.begin(), 2);
  return {results[0], b.reshape(b.add(graph::Concat{0}, {results[1], results[2]}), both)};
}

Results attention_with_weights(Builder& b, const NodeView& node) {
  refuse_inputs(node, {{6, "past_sequence_length"}});
  ValueId joint = b.matmul(node.input(0), node.input(1));
  if (node.has_input(2)) joint = b.apply(kAdd, {joint, node.input(2)});
  return attend_to_joint(b, node, joint, 4, {3, 5});
}

Results quantized_attention(Builder& b, const NodeView& node) {
  const ValueId sums =
      multiply_bytes(b, operand_of(node, 0, 6), operand_of(node, 1, 7), DType::kF32);
  const ValueId scales = b.cast(b.apply(kMul, {node.input(3), node.input(4)}), DType::kF32);
  const ValueId product = b.cast(b.apply(kMul, {sums, scales}), b.dtype(node.input(2)));
  return attend_to_joint(b, node, b.apply(kAdd, {product, node.input(2)}), 8, {5, {}});
}

}  // namespace

void add_contrib_attention_converters(Converters& table) {
  table.insert({
      {"com.microsoft.RotaryEmbedding", contrib_rotary_embedding},
      {"com.microsoft.GroupQueryAttention",
       [](Builder& b, const NodeView& node) { return GroupQueryAttention(b, node).convert(); }},
      {"com.microsoft.Attention", attention_with_weights},
      {"com.microsoft.QAttention", quantized_attention},
      {"com.microsoft.MultiHeadAttention", multi_head_attention},
  });
}

}  // namespace tw::onnx
