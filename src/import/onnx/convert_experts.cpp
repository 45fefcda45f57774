// ONNX Runtime's mixtures of experts, MoE and QMoE.

#include <cmath>
#include <numeric>

#include "import/onnx/converters.h"
#include "import/onnx/term.h"
#include "support/error.h"

namespace tw::onnx {
namespace {

using graph::Experts;

/// The inputs of one of the node's fully connected layers.
struct ExpertInputs {
  int weights;
  int bias;
  int scales = 0;
  int zeros = 0;
};

/// Its layers fc1, fc2 and fc3. With fc3, fc1 is the gate.
using ExpertLayers = std::array<ExpertInputs, 3>;
constexpr ExpertLayers kFloatExpertInputs{{{2, 3}, {4, 5}, {6, 7}}};
constexpr ExpertLayers kCodedExpertInputs{{{2, 4, 3, 11}, {5, 7, 6, 12}, {8, 10, 9, 13}}};
constexpr int kRouterWeights = 14;

Experts read_expert_form(const NodeView& node, bool has_third_layer) {
  using enum Function;
  node.refuse_attributes({"use_sparse_mixer", "swiglu_limit_after_activation"});
  const std::string kind =
      node.choice("activation_type", {"relu", "gelu", "silu", "identity", "swiglu", "geglu"});
  Experts op{node.integer("k", 1), has_third_layer ? Experts::Gate::kApart : Experts::Gate::kNone};
  op.activation = kind == "relu"           ? kMax
                  : kind == "identity"     ? kAdd
                  : kind.starts_with("ge") ? kGeluTanh
                                           : kSilu;
  if (kind.ends_with("glu") && !has_third_layer)
    op.gate =
        node.integer("swiglu_fusion", 0) == 2 ? Experts::Gate::kFirstHalf : Experts::Gate::kEven;
  if (kind != "swiglu") return op;
  op.sharpness = node.real("activation_alpha", 1);
  op.offset = node.real("activation_beta", 0);
  const float limit = node.real("swiglu_limit", INFINITY);
  require(limit > 0, "swiglu_limit is {}, but must be positive", limit);
  op.limit = std::isinf(limit) ? 0 : limit;
  return op;
}

/// The scores choose the experts, and also weigh them unless QMoE has other weights for that.
ValueId shares_of_experts(Builder& b, const NodeView& node, std::int64_t count) {
  const bool normalizes = node.flag("normalize_routing_weights");
  const Term shares(b, b.add(graph::Route{count, normalizes}, {node.input(1)}));
  if (!node.has_input(kRouterWeights)) return shares;
  const Term given = shares.equals(0).choose(shares, node.input(kRouterWeights));
  return normalizes ? given / given.sum() : given;
}

/// A stack's scales and zero points, as QuantizedMatMul takes them for each expert.
class ExpertCodes {
 public:
  ExpertCodes(Builder& b, const NodeView& node, const Experts& op, const ExpertInputs& inputs)
      : b_(b), node_(node), op_(op), inputs_(inputs), shape_(b.shape(node.input(inputs.weights))) {
    shape_[2] = shape_[2] * 8 / op.bits / op.block;
  }

  ValueId scales() const {
    require(node_.has_input(inputs_.scales), "input {} must have the scales", inputs_.scales);
    return for_each_block(Term(b_, node_.input(inputs_.scales)).cast(b_.dtype(node_.input(0))));
  }

  ValueId zeros() const {
    const Term x(b_, node_.input(0));
    if (!node_.has_input(inputs_.zeros)) return x.with(std::exp2(op_.bits - 1)).expand(shape_);
    const Term packed(b_, node_.input(inputs_.zeros));
    if (packed.rank() != 2) return packed;
    // A whole row has one, and neighbouring rows share a byte.
    const Dims one_block{shape_[0], 1};
    const std::array<ValueId, 3> as_codes{packed, x.with(1.0).expand(one_block),
                                          x.with(0.0).expand(one_block)};
    const graph::QuantizedMatMul form{op_.bits, packed.dims()[1].pinned() * 8 / op_.bits};
    return for_each_block(x.with(dequantized(b_, form, as_codes, shape_[1])));
  }

 private:
  Term for_each_block(Term x) const { return x.rank() == 2 ? x.widened(2).expand(shape_) : x; }

  Builder& b_;
  const NodeView& node_;
  const Experts& op_;
  ExpertInputs inputs_;
  Shape shape_;  // [experts, outputs, blocks]
};

void read_expert_coding(const Builder& b, const NodeView& node,
                        std::span<const ExpertInputs> layers, Experts& op) {
  node.choice("quant_type", {"int"});
  require(node.integer("weights_prepacked", 0) <= 0,
          "weights that are packed for CUDA are not supported");
  const std::int64_t usual = node.integer("expert_weight_bits", 4);
  const std::int64_t bits = node.integer("fc1_expert_weight_bits", usual);
  require(bits == 2 || bits == 4 || bits == 8, "the weights have {} bits, but must have 2, 4 or 8",
          bits);
  require(node.integer("fc2_expert_weight_bits", usual) == bits &&
              (layers.size() < 3 || node.integer("fc3_expert_weight_bits", usual) == bits),
          "layers with different numbers of bits are not supported");
  op.bits = static_cast<int>(bits);
  op.may_round = node.integer("accuracy_level", 0) == 4;
  // With one scale for each row, any block that divides all rows will do.
  std::int64_t common = 256;
  for (const ExpertInputs& layer : layers) {
    common = std::gcd(common, b.shape(node.input(layer.weights))[2] * 8 / bits);
    op.has_zeros |= node.has_input(layer.zeros);
  }
  const std::int64_t stated = node.integer("block_size", 0);
  op.block = stated > 0 ? stated : common;
  require(op.block >= 16 && (op.block & (op.block - 1)) == 0,
          "its rows must be whole blocks of a power of two from 16, but its block is {}", op.block);
}

Converter mixture(bool is_quantized) {
  return [=](Builder& b, const NodeView& node) -> Results {
    const auto& [first, second, third] = is_quantized ? kCodedExpertInputs : kFloatExpertInputs;
    Experts op = read_expert_form(node, node.has_input(third.weights));
    const auto layers = op.gate == Experts::Gate::kApart ? std::vector{third, second, first}
                                                         : std::vector{first, second};
    const Term x(b, node.input(0));
    require(x.rank() >= 2 && b.rank(node.input(1)) == 2, "the input and the scores must have rows");
    std::vector<ValueId> operands{x.reshape({b.dims(node.input(1))[0], x.dims().back()}),
                                  shares_of_experts(b, node, op.count)};
    for (const ExpertInputs& layer : layers) {
      operands.push_back(node.input(layer.weights));
      require(b.rank(operands.back()) == 3, "input {} must have rank 3", layer.weights);
      op.has_biases |= node.has_input(layer.bias);
    }
    for (const ExpertInputs& layer : op.has_biases ? layers : std::vector<ExpertInputs>()) {
      const Dims stack = b.dims(node.input(layer.weights));
      operands.push_back(node.has_input(layer.bias) ? node.input(layer.bias)
                                                    : x.with(0.0).expand({stack[0], stack[1]}));
    }
    if (is_quantized) {
      read_expert_coding(b, node, layers, op);
      for (const ExpertInputs& layer : layers)
        operands.push_back(ExpertCodes(b, node, op, layer).scales());
      for (const ExpertInputs& layer : op.has_zeros ? layers : std::vector<ExpertInputs>())
        operands.push_back(ExpertCodes(b, node, op, layer).zeros());
    }
    return {b.reshape(b.add(op, operands), x.dims())};
  };
}

}  // namespace

void add_expert_converters(Converters& table) {
  table.insert({{"com.microsoft.MoE", mixture(false)}, {"com.microsoft.QMoE", mixture(true)}});
}

}  // namespace tw::onnx
