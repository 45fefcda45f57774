#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "targets/ipu21/mid/answers.h"
#include "targets/ipu21/target/target.h"

/// The planner puts every choice to a Chooser. The search, plan files and `explain` see
/// only these questions and answers, so they need to know nothing about any operator.
namespace tw::ipu::mid {

struct Question {
  std::string op;
  Aspect aspect;

  auto operator<=>(const Question&) const = default;
};

using Choices = std::map<Question, Answer>;

struct Option {
  Answer answer;
  /// Cycles of the part that the question is about, for one layer, on its busiest tile.
  Cycles estimate = 0;
};

struct Decision {
  Question question;
  Option chosen;
  /// The planner's own favourite comes first.
  std::vector<Option> options;
  int repeats = 1;
};

class Chooser {
 public:
  /// Prices an answer that is possible though it is not on the shortlist.
  using Unlisted = std::function<std::optional<Cycles>(const Answer&)>;

  explicit Chooser(const Choices& wanted) : wanted_(wanted) {}

  /// The wanted answer if it is possible, and otherwise the first option. An operator that asks
  /// again, for its next pass, gets the answer that it had before.
  Answer choose(const Question& question, int repeats, std::vector<Option> options,
                const Unlisted& unlisted = {});

  std::vector<Decision> take_decisions() { return std::move(decisions_); }

 private:
  const Choices& wanted_;
  Choices answered_;
  std::vector<Decision> decisions_;
};

/// The `most` cheapest, in order. Ties keep the order that they had.
std::vector<Option> cheapest(std::vector<Option> options, std::size_t most = 64);

/// A different name for each node of a graph and of its loop bodies, taken from its ONNX node.
using OperatorNames = std::map<const graph::Node*, std::string>;
OperatorNames operator_names(const graph::Graph& graph);

/// A part of an operator has its name, and then the part in brackets. Parts may have parts. This
/// gives the longest such start of `name` that `is_known`.
std::optional<std::string> whole_operator(std::string name,
                                          const std::function<bool(const std::string&)>& is_known);

/// What the names of attention's two products end in.
inline constexpr const char* kScoresSuffix = " (scores)";
inline constexpr const char* kValuesSuffix = " (values)";
/// And those of the operators in a decoder's program for prompts.
inline constexpr const char* kPromptSuffix = " (prompt)";

}  // namespace tw::ipu::mid
