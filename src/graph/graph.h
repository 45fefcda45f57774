#pragma once

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "support/function.h"
#include "support/ids.h"
#include "support/strided.h"
#include "support/tensor.h"

/// The model with static shapes, in a few canonical operators. Operators that work along an axis
/// take the last one; the importer transposes around them.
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
struct LayerNorm {
  float epsilon;
};
/// (q, k transposed, v[, mask[, keep]]): softmax(where(keep, scale * q k, 0) + mask) v. So a score
/// that is not kept is replaced by the mask, whatever it was.
struct Attention {
  enum Operand : std::uint8_t { kQuery, kKey, kValue, kMask, kKeep };
  float scale;
  /// Whether probabilities that would be NaN are zeros.
  bool guarded = false;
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

/// Packages store the index of the alternative: append only.
using Op = std::variant<Pointwise, Cast, Reshape, Strided, Concat, Gather, Patches, MatMul, Reduce,
                        CumSum, Softmax, LayerNorm, Attention, Repeat>;

/// The ONNX node that a piece of work came from.
struct Origin {
  std::string name;
  std::string op_type;
};

struct Node {
  Op op;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;  // One, except for Repeat.
  Origin origin;

  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&op);
  }
};

struct Value {
  std::string name;  // Empty if the model has no such tensor.
  TensorType type;
  /// A float16 one may be held in float32: only a Cast and an output round.
  std::optional<Tensor> constant;
  /// Whether a target that works in float16 has to compute and store this in float32.
  bool wide = false;
};

struct Output {
  std::string name;
  ValueId value;
};

struct Graph {
  IdVector<ValueId, Value> values;
  std::vector<Node> nodes;  // Every value is defined before it is used.
  std::vector<ValueId> inputs;
  std::vector<Output> outputs;
  /// Inputs of the model that were not given, and whose defaults are constants here.
  std::vector<std::string> defaulted_inputs;

  const TensorType& type(ValueId id) const { return values[id].type; }
  bool is_constant(ValueId id) const { return values[id].constant.has_value(); }
};

/// Whether the operator only picks and arranges the elements of its data.
bool only_moves(const Op& op);

/// How many operands and outputs name each value.
IdVector<ValueId, int> use_counts(const Graph& graph);

/// The operator and all its attributes: two operators but Repeat are equal if these are.
std::string to_string(const Op& op);
/// "node 'name' (Type)", as errors spell it.
std::string to_string(const Origin& origin);

void verify(const Graph& graph);
void print(std::ostream& out, const Graph& graph);

}  // namespace tw::graph
