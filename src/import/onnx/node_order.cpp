#include <algorithm>
#include <string_view>
#include <unordered_map>

#include "import/onnx/node_view.h"
#include "import/onnx/nodes.h"
#include "support/error.h"

namespace tw::onnx {

std::vector<std::string> SourceNode::reads() const {
  std::vector<std::string> names(proto.input().begin(), proto.input().end());
  for (const Branch& branch : branches) {
    names.insert(names.end(), branch.outputs.begin(), branch.outputs.end());
    for (const SourceNode& node : branch.nodes)
      std::ranges::move(node.reads(), std::back_inserter(names));
  }
  return names;
}

std::vector<SourceNode> in_running_order(std::vector<SourceNode> nodes) {
  for (SourceNode& node : nodes) {
    for (SourceNode::Branch& branch : node.branches)
      branch.nodes = in_running_order(std::move(branch.nodes));
  }
  std::unordered_map<std::string_view, std::size_t> producers;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string& name : nodes[i].proto.output()) {
      if (!name.empty()) producers.emplace(name, i);
    }
  }

  // Depth first, with a stack of our own, since a chain may be a million nodes long.
  enum class State : std::uint8_t { kUnseen, kOpen, kDone };
  struct Visit {
    std::size_t node;
    std::vector<std::string> reads;
    std::size_t next = 0;
  };
  std::vector<State> states(nodes.size(), State::kUnseen);
  std::vector<std::size_t> order;
  std::vector<Visit> stack;
  const auto open = [&](std::size_t node) {
    if (states[node] == State::kOpen)
      fail("{} depends on its own result", to_string(origin_of(nodes[node].proto)));
    if (states[node] == State::kDone) return;
    states[node] = State::kOpen;
    stack.push_back({node, nodes[node].reads()});
  };
  for (std::size_t first = 0; first < nodes.size(); ++first) {
    for (open(first); !stack.empty();) {
      Visit& visit = stack.back();
      if (visit.next < visit.reads.size()) {
        const auto producer = producers.find(visit.reads[visit.next++]);
        if (producer != producers.end()) open(producer->second);
        continue;
      }
      states[visit.node] = State::kDone;
      order.push_back(visit.node);
      stack.pop_back();
    }
  }

  std::vector<SourceNode> sorted;
  sorted.reserve(nodes.size());
  for (const std::size_t i : order) sorted.push_back(std::move(nodes[i]));
  return sorted;
}

}  // namespace tw::onnx
