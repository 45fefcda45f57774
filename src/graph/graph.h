#pragma once

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/dim.h"
#include "graph/operators.h"

/// The model, in a few canonical operators. Its shapes are static, unless it has `symbols`.
namespace tw::graph {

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
  /// The operator's `sizes_in`, if any is symbolic. The operator itself has their examples.
  Dims sizes = {};

  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&op);
  }
};

struct Value {
  std::string name;  // Empty if the model has no such tensor.
  TensorType type;
  /// A 16-bit one may be held in float32: only a Cast and an output round.
  std::optional<Tensor> constant;
  /// Whether a target that works in float16 has to compute and store this in float32.
  bool wide = false;
  /// Its shape, if that is symbolic. `type` has the example.
  Dims dims = {};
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
  /// Numbered in the order in which the inputs first have them. `passes::specialize` gives them
  /// values, and only then can a target or the interpreter run the graph.
  std::shared_ptr<Symbols> symbols;

  const TensorType& type(ValueId id) const { return values[id].type; }
  bool is_constant(ValueId id) const { return values[id].constant.has_value(); }
};

/// The values of tensors that depend on data and yet decide the graph: an If's condition, or a
/// shape.
using Decisions = NamedTensors;
/// Where the importer lacks one, the graph ends. Its one output is then that tensor, with this in
/// front of its name. No model's output starts so.
inline constexpr char kAsks = '\0';
inline bool is_question(const std::string& output) { return output.starts_with(kAsks); }
inline bool is_undecided(const Graph& graph) { return is_question(graph.outputs[0].name); }
/// Whether a decision is a few sizes, for which symbols can stand.
inline bool is_list_of_sizes(const Tensor& decided) {
  return (decided.dtype() == DType::kI64 || decided.dtype() == DType::kI32) &&
         decided.count() > 0 && decided.count() <= kMaxRank;
}
inline void decide(Decisions& decisions, const std::string& question, const Tensor& answer) {
  decisions[question.substr(1)] = answer;
}

void drop_unused_inputs(Graph& graph);

/// How many operands and outputs name each value.
IdVector<ValueId, int> use_counts(const Graph& graph);

/// "node 'name' (Type)", as errors spell it.
std::string to_string(const Origin& origin);

/// A line for each operator, with the first of its nodes, to end a message with.
std::string list_by_operator(const std::vector<Origin>& origins);

void verify(const Graph& graph);
void print(std::ostream& out, const Graph& graph);

}  // namespace tw::graph
