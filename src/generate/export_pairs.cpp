#include "generate/export_pairs.h"

#include <algorithm>
#include <cctype>
#include <sstream>

#include "support/error.h"

namespace tw::generate {
namespace {

/// The words of a name that an input and its output share, as "0 key" in "past_key_values.0.key".
std::vector<std::string> shared_words(std::string name) {
  static const std::set<std::string> sides{"past", "present", "prev",  "next",   "old",    "new",
                                           "in",   "out",     "input", "output", "updated"};
  constexpr std::string_view kWholeCache = "key_values";
  if (const std::size_t at = name.find(kWholeCache); at != std::string::npos)
    name.erase(at, kWholeCache.size());
  std::ranges::replace_if(
      name, [](unsigned char c) { return std::isalnum(c) == 0; }, ' ');
  std::vector<std::string> words;
  std::istringstream in(name);
  for (std::string word; in >> word;) {
    if (!sides.contains(word)) words.push_back(word);
  }
  return words;
}

class Pairing {
 public:
  Pairing(const graph::Graph& graph, const std::set<std::string>& pasts,
          const graph::InputTypes& states)
      : graph_(graph), states_(states), single_(pasts), producers_(graph.values.size()) {
    for (const auto& entry : states) single_.insert(entry.first);
    for (const graph::Node& node : graph.nodes) producers_[node.outputs[0]] = &node;
  }

  std::vector<passes::Export::Carried> run() && {
    pair_where([&](const std::string& input, const graph::Output& output) {
      return !states_.contains(input) && copied_value(output.value).name == input;
    });
    pair_where([&](const std::string& input, const graph::Output& output) {
      return (!states_.contains(input) || has_shape_of(output, input)) &&
             shared_words(input) == shared_words(output.name);
    });
    pair_states_by_layer();
    if (single_.empty()) return std::move(pairs_);
    fail("input '{}' is no {}, since no single output carries it on", *single_.begin(),
         states_.contains(*single_.begin()) ? "state" : "past");
  }

 private:
  bool is_free(const graph::Output& output) const {
    return output.name != "logits" && !taken_.contains(output.name);
  }
  bool has_shape_of(const graph::Output& output, const std::string& state) const {
    const TensorType& type = graph_.type(output.value);
    return is_float(type.dtype) && type.shape == states_.at(state).shape;
  }

  /// What the value is a copy of, with more added or some cut off.
  const graph::Value& copied_value(graph::ValueId value) const {
    while (const graph::Node* node = producers_[value]) {
      if (!only_moves(node->op) && !node->as<graph::Cast>() && !node->as<graph::Overwrite>() &&
          !node->as<graph::Scatter>())
        break;
      value = node->inputs[0];
    }
    return graph_.values[value];
  }

  /// Pairs each input that exactly one free output suits. Returns whether there was any.
  template <class Suits>
  bool pair_where(const Suits& suits) {
    const std::size_t before = pairs_.size();
    for (const std::string& input : std::vector(single_.begin(), single_.end())) {
      const auto is_match = [&](const graph::Output& output) {
        return is_free(output) && suits(input, output);
      };
      if (std::ranges::count_if(graph_.outputs, is_match) != 1) continue;
      pairs_.push_back({input, std::ranges::find_if(graph_.outputs, is_match)->name});
      taken_.insert(pairs_.back().present);
      single_.erase(input);
    }
    return pairs_.size() > before;
  }

  /// A layer's new state follows from its old one and from those of earlier layers. So of the
  /// outputs of its shape, the last layer's state reaches only its own, and so on backwards.
  void pair_states_by_layer() {
    std::map<std::string, IdVector<graph::ValueId, bool>> reached;
    for (const graph::ValueId id : graph_.inputs) {
      const std::string& name = graph_.values[id].name;
      if (!single_.contains(name) || !states_.contains(name)) continue;
      auto& follows = reached.try_emplace(name, graph_.values.size()).first->second;
      follows[id] = true;
      for (const graph::Node& node : graph_.nodes) {
        follows[node.outputs[0]] =
            std::ranges::any_of(node.inputs, [&](graph::ValueId x) -> bool { return follows[x]; });
      }
    }
    while (pair_where([&](const std::string& input, const graph::Output& output) {
      return reached.contains(input) && reached.at(input)[output.value] &&
             has_shape_of(output, input);
    })) {
    }
  }

  const graph::Graph& graph_;
  const graph::InputTypes& states_;
  std::set<std::string> single_;  // Inputs that have no output yet.
  std::set<std::string> taken_;
  IdVector<graph::ValueId, const graph::Node*> producers_;
  std::vector<passes::Export::Carried> pairs_;
};

}  // namespace

std::vector<passes::Export::Carried> pair_with_outputs(const graph::Graph& graph,
                                                       const std::set<std::string>& pasts,
                                                       const graph::InputTypes& states) {
  return Pairing(graph, pasts, states).run();
}

}  // namespace tw::generate
