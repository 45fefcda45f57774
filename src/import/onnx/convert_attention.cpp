// Attention, and what exports write its positions, masks and caches with.

#include <algorithm>
#include <cmath>
#include <limits>

#include "import/onnx/heads.h"
#include "import/onnx/term.h"

namespace tw::onnx {
namespace {

using enum Function;

ValueId heads_of(Builder& b, const NodeView& node, ValueId x, const char* heads_attribute) {
  if (b.rank(x) == 4) return x;
  require(node.integer(heads_attribute) > 0, "{} is not positive", heads_attribute);
  return split_heads(b, x, node.integer(heads_attribute));
}

/// The attention's own mask, as something to add to the scores, which have the type of `like`.
ValueId additive_mask(Builder& b, ValueId mask, ValueId like, const Dim& keys) {
  const ValueId hidden = b.scalar(-std::numeric_limits<double>::infinity(), like);
  mask = b.dtype(mask) == DType::kBool ? b.apply(kWhere, {mask, b.scalar(0, like), hidden})
                                       : b.cast(mask, b.dtype(like));
  if (b.rank(mask) == 0) mask = b.reshape(mask, {1});
  Dims missing = b.dims(mask);  // Keys past the end of a short mask are hidden.
  if (missing.back() == keys || missing.back() == 1) return mask;
  missing.back() = keys - missing.back();
  require(missing.back() >= 0, "the mask is longer than the {} keys", keys.example());
  return b.add(graph::Concat{b.rank(mask) - 1}, {mask, b.expand(hidden, missing)});
}

std::int64_t window_size(const NodeView& node, const char* name) {
  const std::int64_t size = node.integer(name, -1);
  require(size >= -1, "{} is {}, but must be -1 or more", name, size);
  return std::min(size, kMaxElements);
}

graph::Attention read_form(const NodeView& node, const Dims& q, const Dims& k) {
  require(k[1] > 0 ? q[1] % k[1] == 0 : q[1] == 0, "{} query heads cannot share {} key heads",
          q[1].example(), k[1].example());
  const auto size = static_cast<float>(std::max<std::int64_t>(q[3].pinned(), 1));
  graph::Attention op{.scale = node.real("scale", 1 / std::sqrt(size)),
                      .soft_cap = std::max(node.real("softcap", 0), 0.0F),
                      .group = q[1] > 0 ? (q[1] / k[1]).pinned() : 1,
                      .before = window_size(node, "left_window_size"),
                      .after = window_size(node, "right_window_size")};
  if (node.integer("is_causal", 0) != 0) op.after = 0;
  op.zeros_if_hidden = node.has_input(3) || node.has_input(6) || op.has_window();
  return op;
}

/// Each sequence has so many real keys, and its queries are the last of those. The mask takes over
/// the operator's window.
Term mask_for_lengths(Builder& b, graph::Attention& op, Term lengths, Term q, const Dim& keys) {
  lengths = lengths.reshape({q.dims()[0], 1, 1, 1});
  const Term key = count_up(b, keys);
  const Term ahead =
      key - (count_up(b, q.dims()[2]).widened(1) + lengths - size_as(b, q.dims()[2]));
  Term sees = key < lengths;
  if (op.before >= 0) sees = sees & (ahead >= static_cast<double>(-op.before));
  if (op.after >= 0) sees = sees & (ahead <= static_cast<double>(op.after));
  op.before = op.after = graph::Attention::kAllKeys;
  return sees.choose(q.with(0), q.with(-std::numeric_limits<double>::infinity()));
}

Results attention(Builder& b, const NodeView& node) {
  require(!node.has_input(6) || !node.has_input(4), "it has both a past and nonpad_kv_seqlen");
  require(node.has_input(4) == node.has_input(5), "it has only one of past_key and past_value");
  const int rank = b.rank(node.input(0));
  require(
      (rank == 3 || rank == 4) && b.rank(node.input(1)) == rank && b.rank(node.input(2)) == rank,
      "Q, K and V must all have rank 3, or all rank 4");
  const ValueId q = heads_of(b, node, node.input(0), "q_num_heads");
  ValueId k = heads_of(b, node, node.input(1), "kv_num_heads");
  ValueId v = heads_of(b, node, node.input(2), "kv_num_heads");
  const Dim fresh = b.dims(k)[2];
  if (node.has_input(4)) {
    k = b.add(graph::Concat{2}, {node.input(4), k});
    v = b.add(graph::Concat{2}, {node.input(5), v});
  }
  graph::Attention op = read_form(node, b.dims(q), b.dims(k));
  const Dim past = op.has_window() ? b.dims(k)[2] - fresh : 0;
  op.past = past.example();

  // V may have a type of its own. The operator takes one that holds both.
  const DType dtype = b.dtype(q) == b.dtype(v)                                 ? b.dtype(q)
                      : b.dtype(q) == DType::kF64 || b.dtype(v) == DType::kF64 ? DType::kF64
                                                                               : DType::kF32;
  std::vector<ValueId> operands{b.cast(q, dtype), b.swap_axes(b.cast(k, dtype), 2, 3),
                                b.cast(v, dtype)};
  if (node.has_input(3))
    operands.push_back(additive_mask(b, node.input(3), operands[0], b.dims(k)[2]));
  if (node.has_input(6)) {
    const Term mask = mask_for_lengths(b, op, {b, node.input(6)}, {b, operands[0]}, b.dims(k)[2]);
    operands.resize(4);
    operands[3] = node.has_input(3) ? mask + operands[3] : mask;
  }
  const ValueId y = b.cast(b.add(op, operands, {past}), b.dtype(q));
  Results results{rank == 3 ? join_heads(b, y) : y, k, v};

  const std::int64_t stage = node.integer("qk_matmul_output_mode", 0);
  require(stage >= 0 && stage <= 3, "qk_matmul_output_mode {} is unknown", stage);
  if (node.output_count() > 3) {
    const graph::AttentionStages all = graph::spell_attention(b, op, operands, past);
    const Results stages{all.scores, all.capped, all.masked, all.probabilities};
    results.push_back(b.cast(stages[stage], b.dtype(q)));
  }
  return results;
}

Results rotary_embedding(Builder& b, const NodeView& node) {
  const int rank = b.rank(node.input(0));
  require(rank == 3 || rank == 4, "X has rank {}, but must have rank 3 or 4", rank);
  const ValueId x = heads_of(b, node, node.input(0), "num_heads");
  const std::int64_t given = node.integer("rotary_embedding_dim", 0);
  const Dim turned = given == 0 ? b.dims(x).back() : given;
  const auto angles = [&](ValueId cache) {
    require(b.rank(cache) == (node.has_input(3) ? 2 : 3) && 2 * b.dims(cache).back() == turned,
            "a cache of {} does not suit {} rotated elements {} position_ids",
            to_string(b.dims(cache).example()), turned.example(),
            node.has_input(3) ? "with" : "without");
    if (node.has_input(3)) {
      require(b.rank(node.input(3)) == 2, "position_ids must be [batch, sequence]");
      cache = b.add(graph::Gather{graph::Gather::Form::kSlices, 0}, {cache, node.input(3)});
    }
    const Dims shape = b.dims(cache);
    return b.reshape(cache, {shape[0], 1, shape[1], shape[2]});
  };
  const ValueId y = b.add(graph::Rotary{node.integer("interleaved", 0) != 0},
                          {x, angles(node.input(1)), angles(node.input(2))});
  return {rank == 3 ? join_heads(b, y) : y};
}

Results tensor_scatter(Builder& b, const NodeView& node) {
  const graph::Overwrite op{normalize_axis(node.integer("axis", -2), b.rank(node.input(0))),
                            node.choice("mode", {"linear", "circular"}) == "circular"};
  const ValueId starts = node.has_input(2) ? node.input(2)
                                           : b.expand(b.constant(Tensor({DType::kI64, {}})),
                                                      {b.dims(node.input(0))[0]});
  return {b.add(op, {node.input(0), node.input(1), starts})};
}

}  // namespace

void add_attention_converters(Converters& table) {
  table.insert({{"Attention", attention},
                {"RotaryEmbedding", rotary_embedding},
                {"TensorScatter", tensor_scatter}});
}

}  // namespace tw::onnx
