// The two losses of a classifier.

#include "import/onnx/term.h"
#include "support/error.h"

namespace tw::onnx {
namespace {

Term scores_of(Builder& b, const NodeView& node) {
  require(b.rank(node.input(0)) >= 2, "its input needs a batch and a class axis");
  return {b, node.input(0)};
}

/// `logs` is [n, classes, size...].
Term likelihood_loss(Builder& b, const NodeView& node, Term logs) {
  Term labels = Term(b, node.input(1)).cast(DType::kI64);
  Dims expected = logs.dims();
  expected.erase(expected.begin() + 1);
  require(labels.dims() == expected,
          "the labels do not have the shape of the scores, less the classes");
  std::optional<Term> is_ignored;
  if (node.attribute("ignore_index") != nullptr) {
    is_ignored = labels.equals(size_as(b, node.integer("ignore_index")));
    labels = is_ignored->choose(labels.with(0), labels);
  }
  const auto kept = [&](Term x) { return is_ignored ? is_ignored->choose(x.with(0), x) : x; };
  const Term weights =
      kept(node.has_input(2) ? logs.with(b.add(graph::Gather{graph::Gather::Form::kSlices, 0},
                                               {node.input(2), labels}))
                             : logs.with(1).expand(expected));
  const Term losses = kept(-logs.pick(1, labels.widened(1)).at(1, 0)) * weights;
  const std::string reduction = node.choice("reduction", {"mean", "sum", "none"});
  if (reduction == "none") return losses;
  const auto total = [](Term x) { return x.merged_from(0).sum().reshape({}); };
  return reduction == "sum" ? total(losses) : total(losses) / total(weights);
}

}  // namespace

void add_loss_converters(Converters& table) {
  table["NegativeLogLikelihoodLoss"] = [](Builder& b, const NodeView& node) -> Results {
    return {likelihood_loss(b, node, scores_of(b, node))};
  };
  table["SoftmaxCrossEntropyLoss"] = [](Builder& b, const NodeView& node) -> Results {
    const Term scores = scores_of(b, node);
    const Term logs = log_softmax(scores.swap(1, scores.rank() - 1)).swap(1, scores.rank() - 1);
    return {likelihood_loss(b, node, logs), logs};
  };
}

}  // namespace tw::onnx
