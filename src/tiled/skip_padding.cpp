#include "tiled/skip_padding.h"

#include <algorithm>
#include <map>

#include "passes/rewriter.h"
#include "support/error.h"
#include "tiled/token_axes.h"

namespace tw::tiled {
namespace {

using graph::Gather;
using graph::Node;
using graph::ValueId;

/// A key that has this added has no weight in float32, unless scores differ by thousands.
constexpr float kHidesKey = -9000;

[[noreturn]] void refuse_reading() { fail("it may read the tokens that the mask hides"); }

class PaddingSkipper {
 public:
  PaddingSkipper(const graph::Graph& graph, TokenGrid grid, IdVector<ValueId, bool> is_by_token)
      : graph_(graph),
        grid_(std::move(grid)),
        rewriter_(graph),
        b_(rewriter_.builder()),
        packed_(graph.values.size()),
        is_by_token_(std::move(is_by_token)) {}

  graph::Graph run(const std::string& mask, const Tensor& value) && {
    rewriter_.copy_inputs();
    for (const ValueId id : graph_.inputs) {
      if (graph_.values[id].name == mask) rewriter_.bind(id, b_.constant(value));
    }
    for (const Node& node : graph_.nodes) {
      b_.set_origin(node.origin);
      in_context([&] { return "padding cannot be skipped: " + to_string(node.origin); },
                 [&] { add(node); });
    }
    for (const auto& [name, id] : graph_.outputs) {
      b_.set_origin({name, "output"});
      const ValueId result = id;
      b_.output(name,
                in_context([&] { return "padding cannot be skipped: " + name_of_maker(result); },
                           [&] { return as_output(result); }));
    }
    return std::move(b_).finish();
  }

 private:
  ValueId indices(const Shape& places) {
    return b_.constant(Tensor::from({DType::kI64, {std::ssize(places)}}, places));
  }
  ValueId take(ValueId x, int axis, const Shape& places) {
    return b_.add(Gather{Gather::Form::kSlices, axis}, {x, indices(places)});
  }
  const Shape& shape_of(ValueId old) const { return graph_.type(old).shape; }
  std::int64_t real_count() const { return std::ssize(grid_.real); }

  /// The whole tensor, with zeros for what was skipped.
  ValueId padded(const TokenRows& x) {
    const ValueId rows = b_.reshape(x.rows, {real_count(), x.width});
    Shape places(grid_.count(), real_count());
    for (std::int64_t row = 0; row < real_count(); ++row) places[grid_.real[row]] = row;
    const ValueId zeros = b_.expand(b_.scalar(0, rows), {1, x.width});
    return b_.add(x.layout, {take(b_.add(graph::Concat{0}, {rows, zeros}), 0, places)});
  }

  /// For a reader that is not by token.
  ValueId exact(ValueId old) {
    if (!packed_[old]) return rewriter_.lookup(old);
    if (!packed_[old]->is_zero_elsewhere && !packed_[old]->reads_only(grid_)) refuse_reading();
    return padded(*packed_[old]);
  }

  /// Zeros may stand for the skipped tokens only in an output that has every token.
  ValueId as_output(ValueId old) {
    const std::optional<TokenRows>& x = packed_[old];
    const bool is_whole =
        x && (x->token_axes(grid_) || is_identity(x->layout, grid_.count() * x->width));
    return is_whole ? padded(*x) : exact(old);
  }
  std::string name_of_maker(ValueId old) const {
    const auto makes = [&](const Node& node) { return node.outputs[0] == old; };
    return to_string(std::ranges::find_if(graph_.nodes, makes)->origin);
  }

  /// [real tokens or 1, the other axes...] of an operand that broadcasts to `stack` in the token
  /// axes.
  ValueId rows_of(ValueId old, const Shape& stack, const Shape& axes) {
    const int rank = static_cast<int>(stack.size());
    const Shape order = tokens_first(axes, rank);
    Shape shape = shape_of(old);
    shape.insert(shape.begin(), rank - shape.size(), 1);
    if (packed_[old]) {
      TokenRows x = *packed_[old];
      x.layout = View{{}, x.layout}.broadcast(shape).layout;
      if (x.token_axes(grid_) == axes) {
        Strided rows = View{{}, x.layout}.permuted(order).layout;
        for (Shape* list : {&rows.shape, &rows.strides})
          list->erase(list->begin() + 1, list->begin() + std::ssize(axes));
        std::tie(rows.shape[0], rows.strides[0]) = std::pair(real_count(), x.width);
        return b_.add(rows, {x.rows});
      }
    }
    // Each real token's place among the operand's own, which may be fewer.
    Shape places(real_count());
    std::int64_t own = 1;
    std::int64_t all = 1;
    for (auto axis = axes.rbegin(); axis != axes.rend();
         own *= shape[*axis], all *= stack[*axis++]) {
      for (std::int64_t row = 0; row < real_count(); ++row)
        places[row] += grid_.real[row] / all % shape[*axis] * own;
    }
    Shape flat{own};
    for (const std::int64_t axis : std::span(order).subspan(axes.size()))
      flat.push_back(shape[axis]);
    const ValueId table = b_.reshape(b_.transpose(b_.reshape(exact(old), shape), order), flat);
    return own == 1 ? table : take(table, 0, places);
  }

  /// `rows` has the other axes in their order.
  void bind_rows(ValueId old, ValueId rows, const Shape& axes) {
    const Shape& shape = shape_of(old);
    const Shape order = tokens_first(axes, static_cast<int>(shape.size()));
    Strided layout{shape, shape};
    std::int64_t stride = 1;
    for (auto axis = order.rbegin(); axis != order.rend(); stride *= shape[*axis++])
      layout.strides[*axis] = stride;
    packed_[old] = {rows, stride / grid_.count(), layout};
  }

  /// The result's token axes: as an operand has them, or else where heavy work on tokens starts.
  std::optional<Shape> axes_for(const Node& node, std::span<const ValueId> operands,
                                bool may_start) const {
    const Shape& result = shape_of(node.outputs[0]);
    for (const ValueId id : operands) {
      auto axes = packed_[id] ? packed_[id]->token_axes(grid_) : std::nullopt;
      if (!axes) continue;
      for (std::int64_t& axis : *axes) axis += std::ssize(result) - graph_.type(id).rank();
      return axes;
    }
    return may_start && is_by_token_[node.outputs[0]] ? leading_token_axes(result, grid_)
                                                      : std::nullopt;
  }

  bool is_zero_where_skipped(ValueId old, const Shape& stack, const Shape& axes) {
    if (packed_[old]) return false;
    const auto constant = b_.graph().values[rewriter_.lookup(old)].constant;
    if (!constant) return false;
    View spread = View{{}, dense(constant->shape())}.broadcast(stack);
    for (int axis = 0; axis < spread.rank(); ++axis) {
      if (spread.stride(axis) == 0 && std::ranges::count(axes, axis) == 0)
        spread.layout.shape[axis] = 1;
    }
    const Tensor by_token =
        read_strided(*constant, spread.permuted(tokens_first(axes, spread.rank())).layout);
    const std::int64_t each = by_token.count() / grid_.count();
    for (std::int64_t token = 0; token < grid_.count(); ++token) {
      if (!std::ranges::binary_search(grid_.real, token) &&
          by_token.part(token * each, each).to<float>() != std::vector<float>(each))
        return false;
    }
    return true;
  }

  bool try_elementwise(const Node& node) {
    const auto* concat = node.as<graph::Concat>();
    const auto* pointwise = node.as<graph::Pointwise>();
    if (concat == nullptr && pointwise == nullptr && !node.as<graph::Cast>() &&
        !node.as<graph::Rotary>())
      return false;
    const Shape& stack = shape_of(node.outputs[0]);
    const auto axes = axes_for(node, node.inputs, false);
    const int along = concat != nullptr          ? concat->axis
                      : node.as<graph::Rotary>() ? static_cast<int>(stack.size()) - 1
                                                 : -1;
    if (!axes || std::ranges::count(*axes, along) > 0) return false;
    std::vector<ValueId> operands;
    for (const ValueId id : node.inputs) operands.push_back(rows_of(id, stack, *axes));
    graph::Op op = node.op;
    if (concat != nullptr)
      op = graph::Concat{1 + along - static_cast<int>(std::ranges::count_if(*axes, [&](auto axis) {
                           return axis < along;
                         }))};
    bind_rows(node.outputs[0], b_.add(op, operands), *axes);
    // As in the mean of a sequence's real tokens.
    packed_[node.outputs[0]]->is_zero_elsewhere =
        pointwise != nullptr && pointwise->function == Function::kMul &&
        std::ranges::any_of(node.inputs,
                            [&](ValueId id) { return is_zero_where_skipped(id, stack, *axes); });
    return true;
  }

  /// An operator on each row of its first operand by itself.
  bool try_by_row(const Node& node) {
    const bool is_heavy = node.as<graph::Norm>() || node.as<graph::MatMul>() ||
                          node.as<graph::QuantizedMatMul>() || node.as<graph::IntegerMatMul>();
    if (!is_heavy && !node.as<graph::Softmax>() && !node.as<graph::Reduce>() &&
        !node.as<graph::CumSum>())
      return false;
    const auto others = std::span(node.inputs).subspan(1);
    if (std::ranges::any_of(others, [&](ValueId id) { return graph_.type(id).rank() > 2; }))
      return false;
    const Shape& stack = shape_of(node.inputs[0]);
    const auto axes = axes_for(node, std::span(node.inputs).first(1), is_heavy);
    if (!axes || std::ranges::count(*axes, std::ssize(stack) - 1) > 0) return false;
    std::vector<ValueId> operands{rows_of(node.inputs[0], stack, *axes)};
    for (const ValueId id : others) operands.push_back(exact(id));
    bind_rows(node.outputs[0], b_.add(node.op, operands), *axes);
    return true;
  }

  /// Such as an embedding.
  bool try_lookup(const Node& node) {
    const auto* op = node.as<Gather>();
    if (op == nullptr || op->form != Gather::Form::kSlices || op->axis != 0 ||
        packed_[node.inputs[0]] || graph_.type(node.inputs[0]).rank() != 2 ||
        shape_of(node.inputs[1]) != Shape{grid_.sequences, grid_.length})
      return false;
    const auto axes = axes_for(node, {}, true);
    if (!axes) return false;
    const ValueId rows =
        b_.reshape(rows_of(node.inputs[1], shape_of(node.inputs[1]), *axes), {real_count()});
    bind_rows(node.outputs[0], b_.add(*op, {exact(node.inputs[0]), rows}), *axes);
    return true;
  }

  /// Such as each sequence's first token.
  bool try_picking(const Node& node) {
    const auto* op = node.as<Gather>();
    if (op == nullptr || op->form != Gather::Form::kSlices || !packed_[node.inputs[0]])
      return false;
    const ValueId picks = exact(node.inputs[1]);
    const auto places = b_.graph().values[picks].constant;
    if (!places) return false;
    const TokenRows& all = *packed_[node.inputs[0]];
    const std::int64_t extent = all.layout.shape[op->axis];
    for (const std::int64_t place : places->to<std::int64_t>()) {
      if (place < -extent || place >= extent) return false;
      TokenRows one = all;
      one.layout.shape[op->axis] = 1;
      one.layout.offset += (place + extent) % extent * all.layout.strides[op->axis];
      if (!one.reads_only(grid_)) return false;
    }
    rewriter_.bind(node.outputs[0], b_.add(*op, {padded(all), picks}));
    return true;
  }

  bool try_move(const Node& node) {
    if ((!node.as<graph::Reshape>() && !node.as<Strided>()) || !packed_[node.inputs[0]])
      return false;
    TokenRows x = *packed_[node.inputs[0]];
    const Strided move =
        node.as<Strided>() ? *node.as<Strided>() : dense(shape_of(node.outputs[0]));
    auto moved = View{{}, x.layout}.through(move);
    if (const auto axes = x.token_axes(grid_); !moved && axes) {  // A copy of the rows, in order.
      const bool was_zero = x.is_zero_elsewhere;
      bind_rows(node.inputs[0], rows_of(node.inputs[0], x.layout.shape, *axes), *axes);
      packed_[node.inputs[0]]->is_zero_elsewhere = was_zero;
      x = *packed_[node.inputs[0]];
      moved = View{{}, x.layout}.through(move);
    }
    if (!moved) return false;
    x.layout = moved->layout;
    packed_[node.outputs[0]] = x;
    return true;
  }

  /// The part of a mask for some tokens of one sequence, as queries and as keys.
  ValueId part_of_mask(ValueId mask, std::int64_t sequence, const Shape& queries,
                       const Shape& keys) {
    Shape shape = b_.shape(mask);
    shape.insert(shape.begin(), 4 - shape.size(), 1);
    mask = b_.slice(b_.reshape(mask, shape), 0, shape[0] > 1 ? sequence : 0, 1);
    const auto among = [&](int axis, const Shape& places) {
      const bool is_run = places.back() - places[0] + 1 == std::ssize(places);
      if (shape[axis] > 1)
        mask =
            is_run ? b_.slice(mask, axis, places[0], std::ssize(places)) : take(mask, axis, places);
    };
    among(2, queries);
    among(3, keys);
    return mask;
  }

  /// Whether all of a value is known now, and passes the test. Sums of masks count through any
  /// term.
  template <class Test>
  bool is_always(ValueId mask, Test test) const {
    const auto& constant = b_.graph().values[mask].constant;
    return constant && std::ranges::all_of(constant->to<float>(), test);
  }

  /// The operands after the values, for one sequence. Layers that share a mask share these.
  const std::vector<ValueId>& masks_for(const Node& node, std::int64_t sequence,
                                        const Shape& real) {
    const std::vector<ValueId> given(node.inputs.begin() + graph::Attention::kMask,
                                     node.inputs.end());
    const auto [known, is_new] = masks_.try_emplace({given, sequence});
    if (!is_new) return known->second;
    Shape hidden;
    for (std::int64_t key = 0; key < grid_.length; ++key) {
      if (!std::ranges::binary_search(real, key)) hidden.push_back(key);
    }
    if (!hidden.empty()) {
      // A bias that is added to the mask is taken to be finite, as a score is.
      std::vector<ValueId> terms(given.begin(), given.begin() + (given.empty() ? 0 : 1));
      if (const Node* sum = terms.empty() ? nullptr : b_.producer(exact(terms[0]));
          sum != nullptr && sum->as<graph::Pointwise>() &&
          sum->as<graph::Pointwise>()->function == Function::kAdd) {
        terms = sum->inputs;
      } else {
        for (ValueId& term : terms) term = exact(term);
      }
      const auto hides = [&](ValueId term) {
        return b_.rank(term) > 0 && b_.shape(term).back() == grid_.length &&
               is_always(part_of_mask(term, sequence, real, hidden),
                         [](float x) { return x <= kHidesKey; }) &&
               is_always(b_.add(graph::Reduce{Reduction::kMax},
                                {part_of_mask(term, sequence, real, real)}),
                         [](float x) { return x > -100; });
      };
      if (std::ranges::none_of(terms, hides)) refuse_reading();
    }
    std::vector<ValueId>& parts = known->second;
    for (const ValueId id : given) parts.push_back(part_of_mask(exact(id), sequence, real, real));
    if (parts.size() == 2 && is_always(parts[1], [](float x) { return x != 0; })) parts.pop_back();
    if (parts.size() == 1 && is_always(parts[0], [](float x) { return x == 0; })) parts.pop_back();
    return parts;
  }

  /// Self-attention on [sequences, heads, length, size].
  bool try_attention(const Node& node) {
    const auto* op = node.as<graph::Attention>();
    if (op == nullptr || shape_of(node.outputs[0]).size() != 4) return false;
    const auto axes_at = [&](std::int64_t axis) {
      Shape axes{0, axis};
      erase_if(axes, [&](std::int64_t each) {
        return (each == 0 ? grid_.sequences : grid_.length) == 1;
      });
      return axes;
    };
    constexpr std::array kLengthAxes{2, 3, 2};
    for (std::size_t i = 0; i < kLengthAxes.size(); ++i) {
      const auto& x = packed_[node.inputs[i]];
      if (!x || x->layout.shape.size() != 4 || x->layout.shape[kLengthAxes[i]] != grid_.length ||
          x->token_axes(grid_) != axes_at(kLengthAxes[i]))
        return false;
    }
    std::vector<ValueId> results;
    for (std::int64_t first = 0, end = 0; first < real_count(); first = end) {
      const std::int64_t sequence = grid_.real[first] / grid_.length;
      Shape real;
      for (; end < real_count() && grid_.real[end] / grid_.length == sequence; ++end)
        real.push_back(grid_.real[end] % grid_.length);
      require(!op->has_window() || real.back() - real[0] + 1 == end - first,
              "its window would close over the gaps in the mask");
      std::vector<ValueId> operands;
      for (std::size_t i = 0; i < kLengthAxes.size(); ++i) {
        const TokenRows& x = *packed_[node.inputs[i]];
        Strided own = x.layout;
        own.offset += first * x.width;
        own.shape[0] = 1;
        std::tie(own.shape[kLengthAxes[i]], own.strides[kLengthAxes[i]]) =
            std::pair(end - first, x.width);
        operands.push_back(b_.add(own, {x.rows}));
      }
      std::ranges::copy(masks_for(node, sequence, real), std::back_inserter(operands));
      results.push_back(b_.swap_axes(b_.add(*op, operands), 1, 2));
    }
    bind_rows(node.outputs[0], b_.add(graph::Concat{1}, results), axes_at(2));
    return true;
  }

  void add(const Node& node) {
    if (try_move(node) || try_elementwise(node) || try_by_row(node) || try_lookup(node) ||
        try_picking(node) || try_attention(node))
      return;
    std::vector<ValueId> operands;
    for (const ValueId id : node.inputs) operands.push_back(exact(id));
    rewriter_.bind(node.outputs[0], b_.add(node.op, operands));
  }

  const graph::Graph& graph_;
  const TokenGrid grid_;
  passes::Rewriter rewriter_;
  graph::Builder& b_;
  IdVector<ValueId, std::optional<TokenRows>> packed_;
  const IdVector<ValueId, bool> is_by_token_;
  std::map<std::pair<std::vector<ValueId>, std::int64_t>, std::vector<ValueId>> masks_;
};

}  // namespace

graph::Graph skip_padding(const graph::Graph& graph, std::span<const graph::InputSpec> declared,
                          const std::string& mask, const Tensor& value) {
  TokenGrid grid{value.shape()[0], value.shape()[1], {}};
  const std::vector<double> marks = value.to<double>();
  for (std::int64_t place = 0; place < grid.count(); ++place) {
    if (marks[place] != 0) grid.real.push_back(place);
  }
  if (std::ssize(grid.real) == grid.count()) return graph;
  require(!grid.real.empty(), "padding cannot be skipped: input '{}' hides every token", mask);
  auto is_by_token = find_token_tensors(graph, declared, mask, grid);
  return PaddingSkipper(graph, std::move(grid), std::move(is_by_token)).run(mask, value);
}

}  // namespace tw::tiled
