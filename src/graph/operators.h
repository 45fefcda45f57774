#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "support/function.h"
#include "support/ids.h"
#include "support/strided.h"

/// The graph's operators. Those that work along an axis take the last one; the importer transposes
/// around them.
namespace tw::graph {

enum class ValueId : std::uint32_t {};
struct Graph;

/// Operands broadcast against each other.
struct Pointwise {
  Function function;
};
struct Cast {
  DType to;
};
struct Reshape {
  Shape shape;
};
struct Concat {
  int axis;
};

/// (data, indices), as ONNX's Gather, GatherElements and GatherND.
struct Gather {
  enum class Form : std::uint8_t { kSlices, kElements, kTuples };
  Form form;
  int axis;  // For kTuples, the number of batch axes.
};

/// The windows of a convolution: [n, c, size...] to [n, position..., c * kernel volume].
struct Patches {
  Shape kernel, strides, dilations;
  Shape pads;  // Before each axis, then after each.
};

/// [batch..., m, k] x [batch..., k, n]. The batch axes broadcast.
struct MatMul {};
/// Leaves a last axis of extent 1.
struct Reduce {
  Reduction reduction;
};
/// Inclusive running sums.
struct CumSum {};
/// A row with NaN or +inf, or of nothing but -inf, gives NaN throughout.
struct Softmax {};

/// (x, gain, bias).
struct Norm {
  float epsilon;
  /// Whether the mean is taken off first, as in LayerNorm and not in RMSNorm.
  bool centred = true;
};

/// (q, k transposed, v[, mask[, keep]]): softmax(where(keep, scale * q k, 0) + mask) v. So a score
/// that is not kept is replaced by the mask, whatever it was.
struct Attention {
  enum Operand : std::uint8_t { kQuery, kKey, kValue, kMask, kKeep };
  static constexpr std::int64_t kAllKeys = -1;

  float scale;
  /// Whether probabilities that would be NaN are zeros.
  bool guarded = false;
  /// Whether a query gets zeros if its mask and window hide every key.
  bool zeros_if_hidden = false;
  /// If positive, a scaled score s becomes soft_cap * tanh(s / soft_cap).
  float soft_cap = 0;
  /// This many neighbouring heads of q, its third axis from the end, share one of k and v.
  std::int64_t group = 1;
  /// Query i is at key `past + i`, and sees so many keys before and after that. To the mask of the
  /// others -inf is added. So causal attention has an `after` of 0.
  std::int64_t past = 0;
  std::int64_t before = kAllKeys;
  std::int64_t after = kAllKeys;

  bool has_window() const { return before != kAllKeys || after != kAllKeys; }
};

/// Runs `body` once for each layer.
///   body inputs:  carried values, invariants, weights
///   body outputs: the next carried values, then any others that are used after the loop
///   operands:     the first carried values, invariants, then `count` constants for each weight
struct Repeat {
  std::shared_ptr<const Graph> body;
  int count;
  int carried;
  int invariants;
  /// What each value of the body was called in each layer.
  std::vector<IdVector<ValueId, std::string>> names;

  /// The operand that feeds body input `input` in `iteration`, unless it is carried there.
  int operand(int input, int iteration) const {
    const int shared = carried + invariants;
    return input < shared ? input : shared + (input - shared) * count + iteration;
  }
};

/// (x [n, c, size...], weights [filters, c / groups, kernel...][, bias]): [n, filters,
/// position...].
struct Conv {
  Patches window;
  std::int64_t groups = 1;
};

/// (x, cos, sin): turns pair i of each row of x by the angle whose cosine and sine are element i of
/// the others' rows, which broadcast. With p pairs, pair i is elements i and p + i, or if they are
/// interleaved, 2i and 2i + 1. The rest of the row stays as it is.
struct Rotary {
  bool interleaved = false;
};

/// A tensor that follows from a few numbers. It is a node only while those are symbolic.
struct Generate {
  enum class Rule : std::uint8_t {
    kListed,    // The numbers are the elements.
    kRange,     // The first element, and the step.
    kTriangle,  // Whether column - row is at most the number.
  };
  Rule rule;
  DType dtype;
  Shape shape;
  Shape numbers;
};

/// (data, indices, updates): the data, with the updates where that Gather would have read them.
struct Scatter {
  Gather places{Gather::Form::kTuples, 0};
  /// Of the old value and the update: add, mul, max or min. With kWhere the update replaces it.
  Function function = Function::kWhere;
};

/// The int64 places of the first `count` of each row, once that is sorted. Equal values keep their
/// order, and NaN is the largest.
struct Sort {
  std::int64_t count;
  bool descending;
};

/// [n, c, size...] to [n, c, position...]: the sum or the largest of each window, less its padding.
struct Pool {
  Patches window;
  Reduction reduction;
};

/// (cache, fresh, starts [batch]): the cache, with `fresh` written along `axis` from each batch
/// entry's start on. This is ONNX's TensorScatter.
struct Overwrite {
  int axis;
  bool wraps = false;
};

/// (x [..., k], codes [n, bytes], scales [n, blocks][, zeros]): x times the matrix whose element
/// (k, n) is (code - zero) * scale, for the block of k. Neighbouring codes share a byte, the first
/// in its low bits. Zeros are floats like the scales, or packed like the codes, or else the middle
/// code.
struct QuantizedMatMul {
  enum Operand : std::uint8_t { kLeft, kCodes, kScales, kZeros };

  int bits;
  std::int64_t block;
  /// Whether a target may round x to 8 bits, in blocks.
  bool may_round = false;
};

/// (x, scale, lowest, bytes, zeros): round_to_byte(x / scale, lowest) x (bytes - zeros), summed
/// exactly. All but the bytes are float32, and the others broadcast to x or to the bytes.
struct IntegerMatMul {
  enum Operand : std::uint8_t { kLeft, kScale, kLowest, kRight, kZeros };

  DType result;  // Int32 or float32.
};

/// [scale, lowest], with which all of a tensor, and zero, round to bytes. This is how ONNX's
/// DynamicQuantizeLinear chooses them.
struct ByteRange {};

/// (q [rows, heads, size], k and v [rows, shared heads, size][, first key [rows]]). Each row is a
/// token of some sequence. Its key and value join that sequence's cache, and it attends to all up
/// to its own. Only the step of a Decoder has this. After `passes::bind_decoder`, the last operand
/// is [rows, 2], with the rows' own positions too. Nodes of one `layer` share a cache, and so have
/// the same keys and values.
struct CachedAttention {
  enum Operand : std::uint8_t { kQuery, kKey, kValue, kFirstKey };

  int layer;
  float scale;
  float soft_cap = 0;  // As in Attention.
  /// If not zero, the first keys never show a row more keys than this. Older ones may be dropped.
  std::int64_t window = 0;
  /// Whether a further operand, [heads], has one more score for each head's softmax, with no value.
  bool has_sinks = false;
};

/// (q, k and v [rows, heads, size][, bias [heads, 2n - 1]]). The rows are whole sequences, one
/// after another, and each attends to all of its own. Element n - 1 + query - key of the bias is
/// added to a score. Only a pack of an encoder has this, and the run says where its sequences
/// start.
struct PackedAttention {
  enum Operand : std::uint8_t { kQuery, kKey, kValue, kBias };

  float scale;
  /// A query sees so many keys on each side.
  std::int64_t reach = Attention::kAllKeys;
};

/// (x, scale, lowest, bytes, zeros [filters][, step, scales [filters]]): the convolution of
/// round_to_byte(x / scale, lowest) with (bytes - zeros), summed exactly. If the last two are
/// there, the sums are multiplied by both. All but the bytes are float32.
struct IntegerConv {
  enum Operand : std::uint8_t { kImage, kScale, kLowest, kBytes, kZeros, kStep, kScales };
  Conv conv;
  DType result;  // Int32 or float32.
};

/// Gives one axis a new size, as ONNX's Resize does. Each result is a weighted sum of a few values.
struct Resample {
  enum class Filter : std::uint8_t { kNearest, kLinear, kCubic };
  /// Where a result lies in the operand.
  enum class Grid : std::uint8_t {
    kHalfPixel,
    kHalfPixelSymmetric,
    kPytorchHalfPixel,
    kAlignCorners,
    kAsymmetric,
    kTfHalfPixel,
  };
  enum class Rounding : std::uint8_t { kPreferFloor, kPreferCeil, kFloor, kCeil };

  int axis;
  std::int64_t size;
  /// If that is zero, the scale is this quotient. Kept apart, its two terms put a position exactly
  /// on its pixel.
  float scale = 0;
  std::int64_t numerator = 1;
  std::int64_t denominator = 1;
  Filter filter = Filter::kNearest;
  Grid grid = Grid::kHalfPixel;
  Rounding rounding = Rounding::kPreferFloor;
  bool antialias = false;
  bool excludes_outside = false;
  float cubic_coefficient = -0.75F;
};

/// One direction of ONNX's RNN, GRU or LSTM.
///   operands: x [steps, batch, gates * hidden], which has been through the input's weights,
///             weights [hidden, gates * hidden], their bias, the first state [batch, width]
///             [, int64 lengths [batch]][, peepholes [3 * hidden]]
///   result:   the state after each step, [steps, batch, width]
/// A state is the hidden values, and for an LSTM then the cell's. Past a sequence's length it stays
/// as it is.
struct Recurrent {
  enum Operand : std::uint8_t { kInput, kWeights, kBias, kFirstState, kLengths };
  enum class Cell : std::uint8_t { kSimple, kGru, kLstm };
  struct Activation {
    enum class Kind : std::uint8_t {
      kSigmoid,
      kTanh,
      kRelu,
      kSoftsign,
      kSoftplus,
      kLeakyRelu,
      kThresholdedRelu,
      kElu,
      kAffine,
      kScaledTanh,
      kHardSigmoid,
    };
    Kind kind = Kind::kTanh;
    float alpha = 0;
    float beta = 0;
  };

  Cell cell;
  std::array<Activation, 3> activations = {};
  bool backwards = false;
  bool has_lengths = false;
  bool has_peepholes = false;
  float clip = 0;  // If positive, the limit of what is activated.
  bool linear_before_reset = false;
  bool input_forget = false;

  int gates() const { return cell == Cell::kLstm ? 4 : cell == Cell::kGru ? 3 : 1; }
  int states() const { return cell == Cell::kLstm ? 2 : 1; }
};

/// (scores [rows, experts]): each expert's share of each row. The `count` experts with the best
/// scores get their softmax, and the others zero. Of equal scores, the first is the better.
struct Route {
  std::int64_t count;
  /// Whether the softmax is of the chosen scores alone, so that the shares add up to 1.
  bool normalizes = true;
};

/// (x [rows, width], shares [rows, experts], up, down[, gate][, a bias for each of those]): for
/// each row, the experts' MLPs times their shares, summed. At most `count` shares of a row are not
/// zero. Weights are [experts, outputs, inputs], and biases [experts, outputs]. With `bits`, the
/// weights are stacks of QuantizedMatMul's codes. All their scales follow last, and then any zeros.
///
///   without a gate  down(activation(up))
///   with one        down(activation(sharpness * gate) / sharpness * (up + offset))
struct Experts {
  enum Operand : std::uint8_t { kRows, kShares, kUp, kDown, kGate };
  /// Which outputs of `up` are the gate, unless that has weights of its own.
  enum class Gate : std::uint8_t { kNone, kApart, kFirstHalf, kEven };

  std::int64_t count = 1;
  Gate gate = Gate::kApart;
  Function activation = Function::kSilu;  // One of two operands gets a zero, so kMax is ReLU.
  bool has_biases = false;
  float sharpness = 1;
  float offset = 0;
  /// If positive, the gate is cut to at most this, and `up` to within this of zero.
  float limit = 0;
  int bits = 0;
  std::int64_t block = 0;
  bool has_zeros = false;
  bool may_round = false;

  QuantizedMatMul coding() const { return {bits, block, may_round}; }
  /// The operands that make up one of the matrices.
  std::vector<int> parts_of(Operand matrix) const {
    std::vector<int> parts{matrix};
    if (bits > 0) parts.push_back(has_biases ? bias_of(matrix) + matrices() : bias_of(matrix));
    if (has_zeros) parts.push_back(parts.back() + matrices());
    return parts;
  }
  int matrices() const { return gate == Gate::kApart ? 3 : 2; }
  bool has_gate_in_up() const { return gate == Gate::kFirstHalf || gate == Gate::kEven; }
  int bias_of(Operand matrix) const { return matrix + matrices(); }
};

// The next two carry a state of a fixed size from each token of a sequence to the next. It starts
// as zeros, and `state` tells it from the model's others. Only the step of a Decoder has them.

/// (x [rows, channels], taps [count, channels]): for each channel, the sum of its last `count`
/// values times their taps, the oldest first.
struct CausalConv {
  int state;
};

/// (q and k [rows, key heads, key size], v [rows, heads, size], decay [rows, heads][, rate [rows,
/// heads]]). Neighbouring heads share a key head. Each has a matrix S, and a row does this:
///
///   S = decay * S
///   S = S + k' v                       with no rate, as in Mamba-2
///   S = S + k' rate * (v - k S)        with one: the delta rule
///   result = q S
struct LinearAttention {
  enum Operand : std::uint8_t { kQuery, kKey, kValue, kDecay, kRate };

  int state;
};

/// Packages store the index of the alternative: append only.
using Op = std::variant<Pointwise, Cast, Reshape, Strided, Concat, Gather, Patches, MatMul, Reduce,
                        CumSum, Softmax, Norm, Attention, Repeat, Conv, Rotary, Generate, Scatter,
                        Overwrite, QuantizedMatMul, CachedAttention, IntegerMatMul, ByteRange, Sort,
                        Pool, PackedAttention, IntegerConv, Resample, Recurrent, Route, Experts,
                        CausalConv, LinearAttention>;

template <class... Kinds>
bool is_one_of(const Op& op) {
  return (std::holds_alternative<Kinds>(op) || ...);
}

enum class Role : std::uint8_t {
  kMove,       // It only picks and arranges the elements of its data.
  kLight,      // It does a little with each element.
  kLayer,      // It makes up a model's layers, and is never mere index or mask arithmetic.
  kStructure,  // It holds other nodes.
};

template <class... Fields>
struct Traits {
  Traits(std::string_view name, Role role, Fields&... fields)
      : name(name), role(role), fields(fields...) {}

  std::string_view name;
  Role role;
  /// Its attributes, in the order in which packages store them and dumps show them.
  std::tuple<Fields&...> fields;
};

/// The operator `Kind`, const or not.
template <class T, class Kind>
concept Is = std::is_same_v<std::remove_const_t<T>, Kind>;

std::string_view name_of(Gather::Form form);

// The table of operators. Printing, storing and comparing them need no more than this.
auto traits(Is<Pointwise> auto& o) { return Traits(name_of(o.function), Role::kLight, o.function); }
auto traits(Is<Cast> auto& o) { return Traits("cast", Role::kLight, o.to); }
auto traits(Is<Reshape> auto& o) { return Traits("reshape", Role::kMove, o.shape); }
auto traits(Is<Strided> auto& o) {
  return Traits("strided", Role::kMove, o.shape, o.strides, o.offset);
}
auto traits(Is<Concat> auto& o) { return Traits("concat", Role::kMove, o.axis); }
auto traits(Is<Gather> auto& o) { return Traits(name_of(o.form), Role::kMove, o.form, o.axis); }
auto traits(Is<Patches> auto& o) {
  return Traits("patches", Role::kMove, o.kernel, o.strides, o.dilations, o.pads);
}
auto traits(Is<MatMul> auto& /*op*/) { return Traits("matmul", Role::kLayer); }
auto traits(Is<Reduce> auto& o) { return Traits("reduce", Role::kLight, o.reduction); }
auto traits(Is<CumSum> auto& /*op*/) { return Traits("cumsum", Role::kLight); }
auto traits(Is<Softmax> auto& /*op*/) { return Traits("softmax", Role::kLayer); }
auto traits(Is<Norm> auto& o) {
  return Traits(o.centred ? "layernorm" : "rmsnorm", Role::kLayer, o.epsilon, o.centred);
}
auto traits(Is<Attention> auto& o) {
  return Traits("attention", Role::kLayer, o.scale, o.guarded, o.zeros_if_hidden, o.soft_cap,
                o.group, o.past, o.before, o.after);
}
auto traits(Is<Repeat> auto& o) {
  return Traits("repeat", Role::kStructure, o.count, o.carried, o.invariants);
}
auto traits(Is<Conv> auto& o) {
  return Traits("conv", Role::kLayer, o.window.kernel, o.window.strides, o.window.dilations,
                o.window.pads, o.groups);
}
auto traits(Is<Rotary> auto& o) { return Traits("rotary", Role::kLayer, o.interleaved); }
auto traits(Is<Generate> auto& o) {
  return Traits("generate", Role::kLight, o.rule, o.dtype, o.shape, o.numbers);
}
auto traits(Is<Scatter> auto& o) {
  return Traits("scatter", Role::kLight, o.places.form, o.places.axis, o.function);
}
auto traits(Is<Sort> auto& o) { return Traits("sort", Role::kLight, o.count, o.descending); }
auto traits(Is<Pool> auto& o) {
  return Traits("pool", Role::kLayer, o.window.kernel, o.window.strides, o.window.dilations,
                o.window.pads, o.reduction);
}
auto traits(Is<Overwrite> auto& o) { return Traits("overwrite", Role::kLayer, o.axis, o.wraps); }
auto traits(Is<QuantizedMatMul> auto& o) {
  return Traits("quantized_matmul", Role::kLayer, o.bits, o.block, o.may_round);
}
auto traits(Is<IntegerMatMul> auto& o) { return Traits("integer_matmul", Role::kLayer, o.result); }
auto traits(Is<ByteRange> auto& /*op*/) { return Traits("byte_range", Role::kLayer); }
auto traits(Is<CachedAttention> auto& o) {
  return Traits(o.has_sinks ? "attention_with_sinks" : "cached_attention", Role::kLayer, o.layer,
                o.scale, o.soft_cap);
}
auto traits(Is<PackedAttention> auto& o) {
  return Traits("packed_attention", Role::kLayer, o.scale, o.reach);
}
auto traits(Is<IntegerConv> auto& o) {
  auto& window = o.conv.window;
  return Traits("integer_conv", Role::kLayer, window.kernel, window.strides, window.dilations,
                window.pads, o.conv.groups, o.result);
}
auto traits(Is<Resample> auto& o) {
  return Traits("resample", Role::kLayer, o.axis, o.size, o.scale, o.numerator, o.denominator,
                o.filter, o.grid, o.rounding, o.antialias, o.excludes_outside, o.cubic_coefficient);
}
auto traits(Is<Recurrent> auto& o) {
  auto& [f, g, h] = o.activations;
  return Traits("recurrent", Role::kLayer, o.cell, f.kind, f.alpha, f.beta, g.kind, g.alpha, g.beta,
                h.kind, h.alpha, h.beta, o.backwards, o.has_lengths, o.has_peepholes, o.clip,
                o.linear_before_reset, o.input_forget);
}
auto traits(Is<Route> auto& o) { return Traits("route", Role::kLayer, o.count, o.normalizes); }
auto traits(Is<Experts> auto& o) {
  return Traits("experts", Role::kLayer, o.count, o.gate, o.activation, o.has_biases, o.sharpness,
                o.offset, o.limit, o.bits, o.block, o.has_zeros, o.may_round);
}
auto traits(Is<CausalConv> auto& o) { return Traits("causal_conv", Role::kLayer, o.state); }
auto traits(Is<LinearAttention> auto& o) {
  return Traits("linear_attention", Role::kLayer, o.state);
}

std::string_view name_of(const Op& op);
Role role_of(const Op& op);
inline bool only_moves(const Op& op) { return role_of(op) == Role::kMove; }

/// The operator and all its attributes: two operators but Repeat are equal if these are.
std::string to_string(const Op& op);
/// The same as numbers, which are quicker to make and to compare.
std::vector<std::int64_t> key_of(const Op& op);

/// The attributes that may follow symbolic dimensions, in the order of Node::sizes.
std::vector<std::int64_t*> sizes_in(Op& op);

}  // namespace tw::graph
