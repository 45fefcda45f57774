#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "graph/decompose.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "reference/interpreter.h"
#include "support/arithmetic.h"

namespace tw::passes {
namespace {

using graph::Conv;

/// Patches of a strided input are worth their larger kernel up to so many channels.
constexpr std::int64_t kMostPatchChannels = 32;

/// What some nodes do to a convolution's result: each channel times a gain, plus a shift.
struct ChannelMap {
  std::vector<double> gains;
  std::vector<double> shifts;
  ValueId result;
  std::vector<const Node*> nodes = {};
};

/// The parts of a rewritten convolution's sum with its bias.
struct Biased {
  ValueId sums;
  std::vector<double> shifts;
  bool has_one_reader;
};

class ConvolutionRewriter {
 public:
  explicit ConvolutionRewriter(const Graph& graph)
      : graph_(graph),
        rewriter_(graph),
        b_(rewriter_.builder()),
        uses_(use_counts(graph)),
        reader_(graph.values.size()),
        producer_(graph.values.size()) {
    for (const Node& node : graph.nodes) {
      for (const ValueId id : node.inputs) reader_[id] = &node;
      producer_[node.outputs[0]] = &node;
    }
  }

  Graph run() && {
    rewriter_.copy_inputs();
    for (const Node& node : graph_.nodes) {
      if (node.as<Conv>()) {
        rewrite_convolution(node, *node.as<Conv>());
      } else if (!folded_.contains(&node) && !try_to_join_biases(node)) {
        is_max_pool(node) ? pool_early(node) : rewriter_.copy(node);
      }
    }
    return std::move(rewriter_).finish();
  }

 private:
  void rewrite_convolution(const Node& node, Conv op) {
    b_.set_origin(node.origin);
    const auto is_constant = [&](ValueId id) { return graph_.is_constant(id); };
    const std::optional<ValueId> input = input_behind(node.inputs[0]);
    const graph::Patches& window = op.window;
    const bool is_undilated = std::ranges::max(window.dilations) == 1;
    const bool only_tiles = input && is_undilated && window.kernel == window.strides &&
                            element_count(window.kernel) > 1 && op.groups == 1;
    if (only_tiles || !std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_constant)) {
      return rewriter_.bind(node.outputs[0],
                            graph::decompose(b_, op, rewriter_.lookup(node.inputs), {}).value());
    }
    const ChannelMap map = map_after(node);
    folded_.insert(map.nodes.begin(), map.nodes.end());
    const TensorType& result = graph_.type(node.outputs[0]);
    ValueId x = rewriter_.lookup(node.inputs[0]);
    Tensor weights = scaled_weights(*graph_.values[node.inputs[1]].constant, map.gains);
    if (input) {
      const bool overlaps = !std::ranges::equal(window.kernel, window.strides, std::less_equal());
      const bool has_few_channels =
          is_undilated && overlaps && op.groups == 1 && element_count(window.strides) > 1 &&
          b_.shape(x)[1] * element_count(window.strides) <= kMostPatchChannels;
      const graph::Patches blocks = has_few_channels
                                        ? take_strides(op, weights, b_.shape(x), result.shape)
                                        : single_positions(window);
      x = graph::channels_second(b_,
                                 b_.cast(b_.add(blocks, {rewriter_.lookup(*input)}), result.dtype));
    }
    ValueId y =
        b_.add(op, {x, b_.constant_of(result.dtype, weights, graph_.values[node.inputs[1]].name)});
    if (std::ranges::count(map.shifts, 0) != std::ssize(map.shifts)) {
      const ValueId sums = std::exchange(y, with_bias(y, map.shifts));
      biased_[y] = {sums, map.shifts, uses_[map.result] == 1};
    }
    rewriter_.bind(map.result, y);
  }

  ValueId with_bias(ValueId images, const std::vector<double>& shifts) {
    const TensorType type = b_.type(images);
    Shape column(type.rank() - 1, 1);
    column[0] = type.shape[1];
    const Tensor bias = Tensor::from({exact_type(type.dtype), column}, shifts);
    return b_.apply(Function::kAdd,
                    {images, b_.constant_of(type.dtype, bias, b_.origin().name + " (bias)")});
  }

  /// Null unless `x` is a convolution with its bias, and has one reader.
  const Biased* only_biased(ValueId x) const {
    const auto found = biased_.find(x);
    return found != biased_.end() && found->second.has_one_reader ? &found->second : nullptr;
  }

  /// The sum of two convolutions, such as a block and its shortcut, needs only one bias.
  bool try_to_join_biases(const Node& node) {
    const auto* pointwise = node.as<graph::Pointwise>();
    if (pointwise == nullptr || pointwise->function != Function::kAdd) return false;
    const Biased* first = only_biased(rewriter_.lookup(node.inputs[0]));
    const Biased* second = only_biased(rewriter_.lookup(node.inputs[1]));
    if (first == nullptr || second == nullptr || !b_.same_type(first->sums, second->sums))
      return false;
    std::vector<double> shifts = first->shifts;
    std::ranges::transform(shifts, second->shifts, shifts.begin(), std::plus());
    b_.set_origin(node.origin);
    rewriter_.bind(node.outputs[0],
                   with_bias(b_.apply(Function::kAdd, {first->sums, second->sums}), shifts));
    return true;
  }

  /// One in which every window has some input.
  static bool is_max_pool(const Node& node) {
    const auto* pool = node.as<graph::Pool>();
    return pool != nullptr && pool->reduction == Reduction::kMax &&
           std::ranges::max(pool->window.dilations) == 1 &&
           std::ranges::max(pool->window.pads) < std::ranges::min(pool->window.kernel);
  }

  /// A bias and a ReLU keep the order of a channel's values, so they can follow the pool, where
  /// there are fewer.
  void pool_early(const Node& pool) {
    std::vector<Node> later;
    ValueId x = rewriter_.lookup(pool.inputs[0]);
    const auto take = [&](Function function) {
      const std::vector<ValueId> in = operands_of(b_, x, function);
      const auto values =
          in.empty() ? std::nullopt : by_channel(b_.graph().values[in[1]], b_.shape(x));
      if (!values || !b_.same_type(in[0], x)) return;
      later.push_back(*b_.producer(x));
      x = in[0];
    };
    if (uses_[pool.inputs[0]] == 1) take(Function::kMax);
    if (!later.empty() && only_biased(x) != nullptr) take(Function::kAdd);
    b_.set_origin(pool.origin);
    x = b_.add(pool.op, {x});
    for (; !later.empty(); later.pop_back()) {
      b_.set_origin(later.back().origin);
      x = b_.add(later.back().op, {x, later.back().inputs[1]});
    }
    rewriter_.bind(pool.outputs[0], x);
  }

  static DType exact_type(DType dtype) { return dtype == DType::kF64 ? dtype : DType::kF32; }

  /// The model's input that `x` is, or is a cast of.
  std::optional<ValueId> input_behind(ValueId x) const {
    if (producer_[x] != nullptr && producer_[x]->as<graph::Cast>()) x = producer_[x]->inputs[0];
    return std::ranges::count(graph_.inputs, x) > 0 ? std::optional(x) : std::nullopt;
  }

  /// The constant's value for each channel of `images`, if it varies along no other axis.
  static std::optional<std::vector<double>> by_channel(const graph::Value& value,
                                                       const Shape& images) {
    const auto& constant = value.constant;
    if (!constant || constant->shape().size() > images.size()) return {};
    if (constant->count() == 1) return std::vector(images[1], constant->to<double>()[0]);
    const Shape& shape = constant->shape();
    const auto axis = std::ssize(shape) - std::ssize(images) + 1;
    if (axis < 0 || shape[axis] != images[1] || constant->count() != images[1]) return {};
    return constant->to<double>();
  }

  /// Adds a node that reads the map's result to the map, if it is one that a map can hold.
  bool try_to_extend(ChannelMap& map, const Node& node) const {
    const auto* cast = node.as<graph::Cast>();
    const auto* pointwise = node.as<graph::Pointwise>();
    const bool adds = pointwise != nullptr && pointwise->function == Function::kAdd;
    if (adds || (pointwise != nullptr && pointwise->function == Function::kMul)) {
      const auto values =
          by_channel(graph_.values[node.inputs[node.inputs[0] == map.result ? 1 : 0]],
                     graph_.type(map.result).shape);
      if (!values ||
          !std::ranges::all_of(*values, [](double value) { return std::isfinite(value); }))
        return false;
      for (std::size_t i = 0; i < values->size(); ++i) {
        map.gains[i] *= adds ? 1 : (*values)[i];
        map.shifts[i] = adds ? map.shifts[i] + (*values)[i] : map.shifts[i] * (*values)[i];
      }
    } else if (cast == nullptr || !is_float(cast->to) || cast->to == DType::kF64) {
      return false;
    }
    map.result = node.outputs[0];
    map.nodes.push_back(&node);
    return true;
  }

  /// The longest that ends in the convolution's own type, with its bias.
  ChannelMap map_after(const Node& conv) const {
    const TensorType& type = graph_.type(conv.outputs[0]);
    ChannelMap best{std::vector<double>(type.shape[1], 1), std::vector<double>(type.shape[1]),
                    conv.outputs[0]};
    if (conv.inputs.size() > 2)
      best.shifts = graph_.values[conv.inputs[2]].constant.value().to<double>();
    for (ChannelMap map = best; uses_[map.result] == 1 && reader_[map.result] != nullptr &&
                                try_to_extend(map, *reader_[map.result]);) {
      if (graph_.type(map.result) == type) best = map;
    }
    return best;
  }

  static Tensor scaled_weights(const Tensor& weights, const std::vector<double>& gains) {
    std::vector<double> values = weights.to<double>();
    const std::size_t each = values.size() / gains.size();
    // Adding zero turns minus zero, which marks a filler among these weights, into plain zero.
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = values[i] * gains[i / each] + 0.0;
    return Tensor::from({exact_type(weights.dtype()), weights.shape()}, values);
  }

  static graph::Patches single_positions(const graph::Patches& like) {
    const Shape ones(like.kernel.size(), 1);
    return {ones, ones, ones, Shape(like.pads.size())};
  }

  /// Gives patches as large as the strides, and makes the convolution one over those, with no
  /// stride. Its kernel is padded with fillers to whole patches.
  static graph::Patches take_strides(Conv& op, Tensor& weights, const Shape& input,
                                     const Shape& result) {
    const std::size_t axes = op.window.kernel.size();
    graph::Patches blocks = op.window;
    blocks.kernel = blocks.strides;
    const Shape kernel = op.window.kernel;
    op.window = single_positions(blocks);
    for (std::size_t i = 0; i < axes; ++i) {
      op.window.kernel[i] = ceil_div(kernel[i], blocks.strides[i]);
      const std::int64_t needed = (result[2 + i] + op.window.kernel[i] - 1) * blocks.strides[i];
      blocks.pads[axes + i] = std::max<std::int64_t>(needed - input[2 + i] - blocks.pads[i], 0);
    }
    // Those same patches of each filter are its new channels.
    graph::Patches of_filters = blocks;
    for (std::size_t i = 0; i < axes; ++i) {
      of_filters.pads[i] = 0;
      of_filters.pads[axes + i] = op.window.kernel[i] * blocks.strides[i] - kernel[i];
    }
    Builder folder(reference::evaluate);
    const auto negated = [&](ValueId x) { return folder.apply(Function::kNeg, {x}); };
    // Negating before and after leaves the padding as minus zero.
    const ValueId patches = graph::channels_second(
        folder, negated(folder.add(of_filters, {negated(folder.constant(weights))})));
    weights = folder.graph().values[patches].constant.value();
    return blocks;
  }

  const Graph& graph_;
  Rewriter rewriter_;
  Builder& b_;
  IdVector<ValueId, int> uses_;
  IdVector<ValueId, const Node*> reader_;  // The last, if there are several.
  IdVector<ValueId, const Node*> producer_;
  std::set<const Node*> folded_;
  std::map<ValueId, Biased> biased_;
};

}  // namespace

Graph prepare_convolutions(const Graph& graph) { return ConvolutionRewriter(graph).run(); }

}  // namespace tw::passes
