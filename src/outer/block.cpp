#include "outer/block.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "import/onnx/host_operators.h"
#include "support/error.h"

namespace tw::outer {
namespace {

using onnx::SourceNode;
using Names = std::vector<std::string>;

bool may_be_own(const SourceNode& node) {
  const std::string name = onnx::operator_of(node.proto);
  return onnx::is_outer_operator(name) || onnx::find_host_operator(name) != nullptr;
}

/// A value is either stored between steps, or else derived: it follows from weights and shapes
/// alone. Each piece that reads such a one derives it again, so that it is still a constant there.
class Cutter {
 public:
  explicit Cutter(const onnx::CheckedModel& model) : model_(model) {
    for (const auto& entry : model.weights) derived_[entry.first] = nullptr;
    for (const auto& entry : model.taken) derived_[entry.first] = nullptr;
    for (const graph::InputSpec& input : model.inputs) inputs_[input.name] = &input;
    for (const SourceNode& node : model.nodes) classify(node);
    for (const std::string& name : model.outputs)
      require(!sequences_.contains(name), "output '{}' is a sequence, but must be a tensor", name);
  }

  bool has_own_nodes() const { return !own_.empty(); }

  Block cut(const std::vector<SourceNode>& nodes, const Names& inputs, const Names& outputs) const {
    // Backwards, since a piece gives only what is read after it.
    std::list<Block::Step> steps;
    std::set<std::string> live;
    std::set<std::string> local(inputs.begin(), inputs.end());
    for (const SourceNode& node : nodes)
      local.insert(node.proto.output().begin(), node.proto.output().end());
    const auto add = [&](Block::Step step, const Names& reads, const auto& writes) {
      for (const std::string& name : writes) {
        if (live.erase(name) == 0) step.dead.push_back(name);
      }
      for (const std::string& name : reads) {
        if (live.insert(name).second && local.contains(name)) step.dead.push_back(name);
      }
      steps.push_front(std::move(step));
    };
    live.insert(outputs.begin(), outputs.end());
    Names read_next = outputs;
    for (auto end = nodes.rbegin();;) {
      Names wanted;
      std::ranges::copy_if(read_next, std::back_inserter(wanted),
                           [&](const auto& name) { return derived_.contains(name); });
      std::vector<const SourceNode*> run;
      for (; end != nodes.rend() && !own_.contains(&*end) && (run.empty() || !decides(*end)); ++end)
        run.push_back(&*end);
      if (auto piece = piece_of(run, std::move(wanted), live)) {
        Names reads;
        for (const graph::InputSpec& input : piece->inputs) reads.push_back(input.name);
        const Names writes = piece->outputs;
        add({onnx::Model(std::move(*piece))}, reads, writes);
      }
      if (end == nodes.rend()) break;
      read_next.clear();
      if (!own_.contains(&*end)) continue;
      Block::OwnNode own{std::make_shared<const SourceNode>(*end), {}};
      for (const SourceNode::Branch& branch : end->branches)
        own.branches.push_back(cut(branch.nodes, branch.inputs, branch.outputs));
      read_next.assign(end->proto.input().begin(), end->proto.input().end());
      Names reads = sources_of(end->reads()).stored;
      reads.insert(reads.end(), read_next.begin(), read_next.end());
      add({std::move(own)}, reads, end->proto.output());
      ++end;
    }
    return {std::move(steps)};
  }

 private:
  bool decides(const SourceNode& node) const {
    return std::ranges::any_of(node.proto.output(),
                               [&](const auto& name) { return model_.deciding.contains(name); });
  }

  /// Returns whether the node is one of the executor's own.
  bool classify(const SourceNode& node) {
    places_.emplace(&node, places_.size());
    const std::string type = onnx::operator_of(node.proto);
    const auto& in = node.proto.input();
    const auto& out = node.proto.output();
    bool is_own = onnx::is_outer_operator(type);
    for (const SourceNode::Branch& branch : node.branches) {
      for (int i = 2; type == "Loop" && i < std::min<int>(in.size(), branch.inputs.size()); ++i) {
        if (sequences_.contains(in[i])) sequences_.insert(branch.inputs[i]);
      }
      for (const SourceNode& inner : branch.nodes) is_own |= classify(inner) || decides(inner);
      const int skipped = type == "Loop" ? 1 : 0;  // Its condition.
      for (int i = 0; i < out.size() && i + skipped < std::ssize(branch.outputs); ++i) {
        if (!sequences_.contains(branch.outputs[i + skipped])) continue;
        sequences_.insert(out[i]);
        is_own = true;
      }
    }
    const bool passes_sequence = type == "Identity" && sequences_.contains(in[0]);
    if (passes_sequence || type == "SplitToSequence" ||
        (type.starts_with("Sequence") && type != "SequenceAt" && type != "SequenceLength")) {
      sequences_.insert(out[0]);
      is_own = true;
    }
    const auto is_derived = [&](const std::string& name) {
      return name.empty() || (derived_.contains(name) && !model_.deciding.contains(name));
    };
    if (!is_own && node.branches.empty() && !decides(node) &&
        (type == "Shape" || type == "Size" || std::ranges::all_of(in, is_derived))) {
      for (const std::string& name : out) {
        if (!name.empty()) derived_[name] = &node;
      }
      return false;
    }
    is_own |= may_be_own(node);
    if (is_own) own_.insert(&node);
    return is_own;
  }

  struct Sources {
    Names stored;
    Names weights;
    std::vector<const SourceNode*> nodes;  // That derive values.
  };
  /// What it takes to have these values, apart from those that are `known`.
  Sources sources_of(Names names, std::unordered_set<std::string> known = {}) const {
    Sources found;
    while (!names.empty()) {
      const std::string name = std::move(names.back());
      names.pop_back();
      if (name.empty() || !known.insert(name).second) continue;
      const auto derived = derived_.find(name);
      if (derived == derived_.end() || inputs_.contains(name)) found.stored.push_back(name);
      if (derived == derived_.end()) continue;
      if (const SourceNode* node = derived->second) {
        found.nodes.push_back(node);
        known.insert(node->proto.output().begin(), node->proto.output().end());
        names.insert(names.end(), node->proto.input().begin(), node->proto.input().end());
      } else {
        found.weights.push_back(name);
      }
    }
    return found;
  }

  /// The piece that gives the derived values `wanted`, and all results of `run` that are live.
  std::optional<onnx::CheckedModel> piece_of(std::vector<const SourceNode*> run, Names wanted,
                                             const std::set<std::string>& live) const {
    std::erase_if(run, [&](const SourceNode* node) {
      return std::ranges::any_of(node->proto.output(),
                                 [&](const auto& name) { return derived_.contains(name); });
    });
    Names reads = wanted;
    std::unordered_set<std::string> defined;
    for (const SourceNode* node : run) {
      std::ranges::move(node->reads(), std::back_inserter(reads));
      std::ranges::copy_if(node->proto.output(), std::back_inserter(wanted),
                           [&](const auto& name) { return !name.empty() && live.contains(name); });
      const std::span alone(node, 1);
      onnx::for_each_node(alone, [&](const SourceNode& each) {
        defined.insert(each.proto.output().begin(), each.proto.output().end());
      });
    }
    if (wanted.empty()) return {};
    const Sources sources = sources_of(std::move(reads), std::move(defined));
    run.insert(run.end(), sources.nodes.begin(), sources.nodes.end());
    std::ranges::sort(run, {}, [&](const SourceNode* node) { return places_.at(node); });

    onnx::CheckedModel piece;
    for (const SourceNode* node : run) piece.nodes.push_back(*node);
    for (const std::string& name : sources.stored)
      piece.inputs.push_back(inputs_.contains(name) ? *inputs_.at(name)
                                                    : graph::InputSpec{name, {}, {}});
    std::ranges::copy_if(sources.stored, std::inserter(piece.deciding, piece.deciding.end()),
                         [&](const auto& name) { return model_.deciding.contains(name); });
    for (const std::string& name : sources.weights) {
      if (model_.deciding.contains(name)) piece.deciding.insert(name);
      if (model_.taken.contains(name)) {
        piece.taken[name] = model_.taken.at(name);
      } else {
        piece.weights[name] = model_.weights.at(name);
      }
    }
    const std::set distinct(wanted.begin(), wanted.end());
    piece.outputs.assign(distinct.begin(), distinct.end());
    return piece;
  }

  const onnx::CheckedModel& model_;
  std::unordered_map<std::string, const graph::InputSpec*> inputs_;
  std::unordered_map<std::string, const SourceNode*>
      derived_;  // With its node, unless it is a weight.
  std::unordered_set<std::string> sequences_;
  std::unordered_set<const SourceNode*> own_;
  std::unordered_map<const SourceNode*, std::size_t> places_;  // In running order.
};

}  // namespace

std::optional<Block> cut_into_pieces(const onnx::CheckedModel& model) {
  bool may_need_it = false;
  onnx::for_each_node(model.nodes,
                      [&](const SourceNode& node) { may_need_it |= may_be_own(node); });
  if (!may_need_it) return {};
  const Cutter cutter(model);
  if (!cutter.has_own_nodes()) return {};
  return cutter.cut(model.nodes, {}, model.outputs);
}

Block cut_at(onnx::CheckedModel model, const std::string& deciding) {
  require(model.deciding.insert(deciding).second,
          "'{}' decides a shape, but is a matrix of weights", deciding);
  return Cutter(model).cut(model.nodes, {}, model.outputs);
}

}  // namespace tw::outer
