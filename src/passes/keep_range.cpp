// Float16 holds a model's activations, but often not the steps between them: in
// x / sqrt(mean(x * x) + 1e-12) the square, the epsilon and the reciprocal root may each be out of
// range. So the rules follow what operators do to a value's size, and no particular spelling.

#include <algorithm>
#include <cmath>

#include "passes/passes.h"

namespace tw::passes {
namespace {

using graph::Graph;
using graph::Node;
using graph::ValueId;

/// How far float32 has to follow a value.
enum class Reach : std::uint8_t {
  kNone,
  kReaders,    // Its readers scale it down again.
  kStatistic,  // Also what is computed from such values alone, until one meets an activation.
  kHuge,       // Also everything that adds, scales or moves it, as with a mask of -3.4e38.
};

struct Facts {
  bool is_factor = false;  // Something is multiplied or divided by it.
  // Found going forward.
  bool is_power = false;  // A square or an exponential, perhaps rearranged.
  bool grown =
      false;  // It has in it a product or a sum of activations, a probability or an epsilon.
  bool is_gate = false;  // The sigmoid of something, perhaps rearranged.
  bool biased = false;   // Something was added to it.
  // Found going backward.
  bool shrinks = false;          // It is on its way to a root, a logarithm or a division.
  bool shrinks_at_once = false;  // And is only rearranged before that.
  bool is_bias = false;  // It is on its way into Softmax, where a rounding by 1 is too much.
  bool clipped = false;  // It is on its way to the model's own guard against overflow.
  bool read_wide = false;
  // Found going forward again.
  Reach reach = Reach::kNone;
  bool declared = false;  // The model itself asks for float32.
};

bool is_one_of(const Node& node, std::initializer_list<Function> functions) {
  const auto* pointwise = node.as<graph::Pointwise>();
  return pointwise && std::ranges::count(functions, pointwise->function) > 0;
}

/// A convolution is one too, for all that matters here.
bool is_matrix_product(const Node& node) {
  return node.as<graph::MatMul>() || node.as<graph::Conv>();
}

bool is_product(const Node& node) { return is_matrix_product(node) || node.as<graph::Attention>(); }

bool is_sum(const Node& node) {
  const auto* reduce = node.as<graph::Reduce>();
  const auto* pool = node.as<graph::Pool>();
  return (reduce && reduce->reduction != Reduction::kMax) ||
         (pool && pool->reduction != Reduction::kMax) || node.as<graph::CumSum>();
}

/// The model rounds here, so nothing is gained by float32 afterwards.
bool rounds_to_half(const Node& node) {
  return node.as<graph::Cast>() && node.as<graph::Cast>()->to == DType::kF16;
}

bool keeps_values(const Node& node) {
  const auto* cast = node.as<graph::Cast>();
  return only_moves(node.op) || (cast && is_float(cast->to) && !rounds_to_half(node));
}

/// Whether a large or a tiny operand makes a result of the same kind.
bool passes_size_on(const Node& node) {
  using enum Function;
  return keeps_values(node) || node.as<graph::Reduce>() || node.as<graph::Pool>() ||
         node.as<graph::CumSum>() ||
         is_one_of(node, {kAdd, kSub, kMul, kDiv, kNeg, kAbs, kMax, kMin, kWhere});
}

struct Magnitudes {
  double largest = 0;  // Among the finite values.
  std::int64_t nonzero = 0;
  std::int64_t underflows = 0;
};

Magnitudes magnitudes_of(const Tensor& tensor) {
  return with_storage(tensor.dtype(), [&]<class Stored>(Stored) {
    Magnitudes found;
    for (const Stored stored : tensor.span<Stored>()) {
      const double magnitude = std::fabs(convert<double>(stored));
      if (magnitude > found.largest && std::isfinite(magnitude)) found.largest = magnitude;
      found.nonzero += magnitude > 0 ? 1 : 0;
      found.underflows += magnitude > 0 && magnitude < kHalfUnderflow ? 1 : 0;
    }
    return found;
  });
}

class RangeKeeper {
 public:
  RangeKeeper(Graph& graph, DType own_precision)
      : graph_(graph), is_half_model_(own_precision == DType::kF16), facts_(graph.values.size()) {}

  void run() {
    std::vector<Node>& nodes = graph_.nodes;
    for (const Node& node : nodes) {
      if (!is_product(node) && !is_one_of(node, {Function::kMul, Function::kDiv})) continue;
      for (const ValueId id : data_of(node)) facts_[id].is_factor = true;
    }
    for (const ValueId id : graph_.values.ids()) start(id);
    for (const Node& node : nodes) trace_growth(node);
    std::for_each(nodes.rbegin(), nodes.rend(), [&](const Node& node) { trace_needs(node); });
    for (const Node& node : nodes) follow_reach(node);
    std::for_each(nodes.rbegin(), nodes.rend(), [&](const Node& node) { trace_readers(node); });
    for (const ValueId id : graph_.inputs) wide(id) |= facts_[id].read_wide || facts_[id].is_bias;
    for (const Node& node : nodes) {
      if (keeps_values(node) && !facts_[node.outputs[0]].declared)
        wide(node.outputs[0]) = any_operand(node, [&](ValueId id) { return wide(id); });
    }
  }

 private:
  bool& wide(ValueId id) { return graph_.values[id].wide; }

  /// The indices of a gather and the condition of a Where have no size that matters.
  static std::span<const ValueId> data_of(const Node& node) {
    const std::span<const ValueId> all = node.inputs;
    return node.as<graph::Gather>()              ? all.first(1)
           : is_one_of(node, {Function::kWhere}) ? all.subspan(1)
           : node.as<graph::Attention>()         ? all.first(graph::Attention::kMask)
                                                 : all;
  }
  template <class Test>
  static bool any_operand(const Node& node, Test test) {
    return std::ranges::any_of(data_of(node), test);
  }
  bool any_operand_is(const Node& node, bool Facts::*fact) const {
    return any_operand(node, [&](ValueId id) { return facts_[id].*fact; });
  }
  bool has_constant(const Node& node) const {
    return any_operand(node, [&](ValueId id) { return graph_.is_constant(id); });
  }

  std::optional<double> scalar(ValueId id) const {
    const auto& constant = graph_.values[id].constant;
    if (!constant || constant->count() != 1) return {};
    return constant->to<double>()[0];
  }

  void start(ValueId id) {
    const graph::Value& value = graph_.values[id];
    if (!is_float(value.type.dtype)) return;
    Facts& facts = facts_[id];
    wide(id) = facts.declared = is_half_model_ && !is_half(value.type.dtype);
    if (!value.constant || value.constant->dtype() == DType::kF16) return;
    const auto [largest, nonzero, underflows] = magnitudes_of(*value.constant);
    // One layer's bias may be tiny by chance, which must not set it apart from the other layers.
    const bool tiny = value.type.count() == 1
                          ? largest > 0 && largest < kSmallestNormalHalf
                          : facts.is_factor && underflows > 0 && 2 * underflows >= nonzero;
    facts.reach = largest >= kHalfOverflow ? Reach::kHuge : tiny ? Reach::kReaders : Reach::kNone;
    facts.grown = facts.reach != Reach::kNone;
    wide(id) |= facts.grown;
  }

  void trace_growth(const Node& node) {
    using enum Function;
    Facts& result = facts_[node.outputs[0]];
    const bool multiplies = is_one_of(node, {kMul}) || is_matrix_product(node);
    result.is_power = is_one_of(node, {kPow, kExp}) ||
                      (is_one_of(node, {kMul}) && node.inputs[0] == node.inputs[1]) ||
                      (keeps_values(node) && any_operand_is(node, &Facts::is_power));
    result.grown =
        result.is_power || is_sum(node) || node.as<graph::Softmax>() ||
        is_one_of(node, {kSigmoid}) ||
        (multiplies && (!has_constant(node) || any_operand_is(node, &Facts::is_power))) ||
        (passes_size_on(node) && any_operand_is(node, &Facts::grown));
    result.is_gate = is_one_of(node, {kSigmoid}) ||
                     (keeps_values(node) && any_operand_is(node, &Facts::is_gate));
    result.biased = is_one_of(node, {kAdd, kSub, kWhere}) ||
                    (passes_size_on(node) && any_operand_is(node, &Facts::biased));
  }

  /// These are sensitive to their operand's last bits, or to one that is far from 1.
  bool is_always_wide(const Node& node) const {
    using enum Function;
    const auto* cast = node.as<graph::Cast>();
    const auto* pointwise = node.as<graph::Pointwise>();
    return is_sum(node) || (cast && cast->to == DType::kBool) ||
           (pointwise && needs_float32(pointwise->function)) ||
           (is_one_of(node, {kDiv}) && !graph_.is_constant(node.inputs[1])) ||
           (is_one_of(node, {kPow}) && scalar(node.inputs[1]).value_or(0) < 1) ||
           (node.as<graph::Softmax>() && any_operand_is(node, &Facts::biased));
  }

  bool scales_down(const Node& node) const {
    if (is_one_of(node, {Function::kDiv})) return std::fabs(scalar(node.inputs[1]).value_or(2)) > 1;
    const auto may_be_small = [&](ValueId id) {
      if (graph_.is_constant(id)) return std::fabs(scalar(id).value_or(1)) < 1;
      // One factor for a whole row, such as the reciprocal of a count. A gate for each channel of
      // an image brings nothing back into range.
      const Shape& shape = graph_.type(id).shape;
      return !facts_[id].is_gate &&
             graph_.type(id).count() < graph_.type(node.outputs[0]).count() &&
             (shape.empty() || shape.back() == 1);
    };
    return is_one_of(node, {Function::kMul}) && any_operand(node, may_be_small);
  }

  /// Clipping near the end of the range is meant for sums that would overflow.
  bool guards_overflow(const Node& node) const {
    return is_one_of(node, {Function::kMax, Function::kMin}) && any_operand(node, [&](ValueId id) {
             const double bound = std::fabs(scalar(id).value_or(0));
             return bound >= kLargestHalf / 2 && bound <= kLargestHalf;
           });
  }

  void trace_needs(const Node& node) {
    const ValueId id = node.outputs[0];
    const Facts& result = facts_[id];
    if (node.as<graph::Attention>() && node.inputs.size() > graph::Attention::kMask)
      need_as_bias(node.inputs[graph::Attention::kMask]);
    const bool in_bias = result.is_bias && passes_size_on(node);
    const bool is_matmul = is_matrix_product(node);
    const bool needed = is_always_wide(node) || (result.shrinks && result.grown) ||
                        (is_matmul && result.shrinks_at_once) ||
                        (scales_down(node) && any_operand_is(node, &Facts::grown));
    const bool in_guard = guards_overflow(node) || (result.clipped && passes_size_on(node));
    wide(id) |= needed || in_bias || in_guard || (is_matmul && result.clipped);
    const bool shrinks = scales_down(node) || is_one_of(node, {Function::kSqrt, Function::kLog});
    for (const ValueId operand : data_of(node)) {
      Facts& facts = facts_[operand];
      facts.shrinks |= shrinks || (needed && (!is_matmul || facts.is_power));
      facts.clipped |= in_guard;
      facts.shrinks_at_once |= shrinks || (keeps_values(node) && result.shrinks_at_once);
      if (in_bias || (node.as<graph::Softmax>() && facts.biased)) need_as_bias(operand);
    }
  }

  void need_as_bias(ValueId id) {
    facts_[id].is_bias = true;
    const auto& constant = graph_.values[id].constant;
    if (constant) wide(id) |= constant->cast(DType::kF16).cast(constant->dtype()) != *constant;
  }

  void follow_reach(const Node& node) {
    using enum Function;
    const ValueId id = node.outputs[0];
    if (rounds_to_half(node)) return;
    Facts& result = facts_[id];
    Reach most = Reach::kNone;
    Reach least = Reach::kHuge;  // Of those that are not constant.
    for (const ValueId operand : data_of(node)) {
      const bool is_bound = is_one_of(node, {kMax, kMin}) && graph_.is_constant(operand);
      most = std::max(most,
                      std::min(facts_[operand].reach, is_bound ? Reach::kReaders : Reach::kHuge));
      if (!graph_.is_constant(operand)) least = std::min(least, facts_[operand].reach);
    }
    // In a float32 model, what the model widens again stays so as far as the next product.
    const bool widens = node.as<graph::Cast>() && is_half(graph_.type(node.inputs[0]).dtype);
    result.declared |= is_float(graph_.type(id).dtype) && !is_half(graph_.type(id).dtype) &&
                       !is_product(node) && (widens || any_operand_is(node, &Facts::declared));
    const auto is_out_of_range = [&](ValueId operand) {
      return graph_.is_constant(operand) && facts_[operand].reach != Reach::kNone;
    };
    wide(id) |= result.declared ||
                (is_product(node) ? any_operand(node, is_out_of_range) : most != Reach::kNone) ||
                (is_one_of(node, {kIsNaN}) && wide(node.inputs[0]));
    if (!wide(id)) return;

    const bool inverts = is_one_of(node, {kDiv}) && graph_.is_constant(node.inputs[0]);
    if (is_matrix_product(node)) result.reach = Reach::kReaders;
    if (is_sum(node) || inverts || is_one_of(node, {kSqrt, kPow, kExp}) ||
        (passes_size_on(node) && least >= Reach::kStatistic))
      result.reach = Reach::kStatistic;
    if (keeps_values(node) || (passes_size_on(node) && most == Reach::kHuge)) result.reach = most;
  }

  /// So that an input is stored as exactly as any of its readers needs it.
  void trace_readers(const Node& node) {
    const ValueId id = node.outputs[0];
    const bool reads_wide = keeps_values(node)
                                ? facts_[id].read_wide
                                : (wide(id) && !is_product(node)) || rounds_to_half(node);
    for (const ValueId operand : data_of(node))
      facts_[operand].read_wide |= reads_wide && is_float(graph_.type(operand).dtype);
  }

  Graph& graph_;
  bool is_half_model_;
  IdVector<ValueId, Facts> facts_;
};

}  // namespace

Graph keep_range(Graph graph, DType own_precision) {
  RangeKeeper(graph, own_precision).run();
  return graph;
}

}  // namespace tw::passes
