#include "targets/ipu21/mid/choices.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "support/json.h"

namespace tw::ipu::mid {
namespace {

void list_nodes(const graph::Graph& graph, std::vector<const graph::Node*>& nodes) {
  for (const graph::Node& node : graph.nodes) {
    nodes.push_back(&node);
    if (const auto* repeat = node.as<graph::Repeat>()) list_nodes(*repeat->body, nodes);
  }
}

/// One ONNX node may have become several of ours. The one with the most to decide gets its name.
int claim_to_name(const graph::Node* node) {
  if (node->as<graph::MatMul>() || node->as<graph::Attention>() || node->as<graph::Conv>() ||
      node->as<graph::CachedAttention>())
    return 0;
  return node->as<graph::Reshape>() || node->as<Strided>() || node->as<graph::Repeat>() ? 2 : 1;
}

}  // namespace

Answer Chooser::choose(const Question& question, int repeats, std::vector<Option> options,
                       const Unlisted& unlisted) {
  const bool again = answered_.contains(question);
  const Choices& known = again ? answered_ : wanted_;
  Option chosen = options.front();
  if (const auto wanted = known.find(question); wanted != known.end()) {
    const auto listed = std::ranges::find(options, wanted->second, &Option::answer);
    if (listed != options.end()) {
      chosen = *listed;
    } else if (const auto estimate = unlisted ? unlisted(wanted->second) : std::nullopt) {
      chosen = {wanted->second, *estimate};
    }
  }
  if (!again) {
    answered_[question] = chosen.answer;
    decisions_.push_back({question, chosen, std::move(options), repeats});
  }
  return chosen.answer;
}

std::vector<Option> cheapest(std::vector<Option> options, std::size_t most) {
  std::ranges::stable_sort(options, {}, &Option::estimate);
  options.resize(std::min(options.size(), most));
  return options;
}

std::optional<std::string> whole_operator(std::string name,
                                          const std::function<bool(const std::string&)>& is_known) {
  while (!is_known(name)) {
    const std::size_t part = name.rfind(" (");
    if (part == std::string::npos) return {};
    name.resize(part);
  }
  return name;
}

OperatorNames operator_names(const graph::Graph& graph) {
  std::vector<const graph::Node*> nodes;
  list_nodes(graph, nodes);
  std::ranges::stable_sort(nodes, {}, claim_to_name);
  OperatorNames names;
  std::set<std::string> taken{""};
  std::map<std::string, int> counts;
  for (const graph::Node* node : nodes) {
    const std::string own =
        valid_utf8((node->as<graph::Repeat>() ? "repeat from " : "") + node->origin.name);
    std::string name = own;
    while (!taken.insert(name).second) {
      const std::string stem = fmt::format("{} ({}", own, name_of(node->op));
      const int count = ++counts[stem];
      name = count == 1 ? stem + ")" : fmt::format("{} {})", stem, count);
    }
    if (node->as<graph::Attention>()) taken.insert({name + kScoresSuffix, name + kValuesSuffix});
    names[node] = name;
  }
  return names;
}

}  // namespace tw::ipu::mid
