#include <string_view>
#include <unordered_map>

#include "import/onnx/node_view.h"
#include "import/onnx/nodes.h"
#include "support/error.h"

namespace tw::onnx {

std::vector<SourceNode> in_running_order(std::vector<SourceNode> nodes) {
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
    int next_input = 0;
  };
  std::vector<State> states(nodes.size(), State::kUnseen);
  std::vector<std::size_t> order;
  std::vector<Visit> stack;
  const auto open = [&](std::size_t node) {
    if (states[node] == State::kOpen)
      fail("{} depends on its own result", to_string(origin_of(nodes[node].proto)));
    if (states[node] == State::kDone) return;
    states[node] = State::kOpen;
    stack.push_back({node});
  };
  for (std::size_t first = 0; first < nodes.size(); ++first) {
    for (open(first); !stack.empty();) {
      Visit& visit = stack.back();
      const proto::NodeProto& node = nodes[visit.node].proto;
      if (visit.next_input < node.input_size()) {
        const auto producer = producers.find(node.input(visit.next_input++));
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
