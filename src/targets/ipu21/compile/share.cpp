#include "targets/ipu21/compile/share.h"

#include <algorithm>
#include <numeric>

namespace tw::ipu {
namespace {

using passes::Blocks;

std::vector<std::int32_t> every_index(std::size_t count) {
  std::vector<std::int32_t> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

mid::Scales of_layers(const mid::Scales& scales, int first, int count) {
  if (scales.size() <= 1) return scales;
  return {scales.begin() + first, scales.begin() + first + count};
}

}  // namespace

Share whole_share(graph::Graph graph, std::optional<mid::Decoding> decoding) {
  Share share{.graph = std::move(graph), .decoding = std::move(decoding)};
  share.inputs = every_index(share.graph.inputs.size());
  share.outputs = every_index(share.graph.outputs.size());
  if (!share.decoding) return share;
  graph::Graph& prompt = share.decoding->prompt;
  const auto last = std::find_if(prompt.nodes.rbegin(), prompt.nodes.rend(), mid::writes_cache);
  prompt.nodes.erase(last.base(), prompt.nodes.end());
  prompt.outputs.clear();
  if (!prompt.nodes.empty()) prompt.outputs.push_back({{}, prompt.nodes.back().outputs[0]});
  share.prompt_inputs = every_index(prompt.inputs.size());
  return share;
}

Divider::Divider(const Share& whole)
    : whole_(whole), names_(mid::operator_names(whole.graph)), blocks_(whole.graph) {
  if (whole.decoding) prompt_blocks_.emplace(whole.decoding->prompt);
}

/// Names are unique only within a graph, so the part's may differ from the whole's.
mid::Calibration Divider::calibration_of(const Blocks::Part& part) const {
  const mid::OperatorNames own_names = mid::operator_names(part.graph);
  mid::Calibration calibration;
  const auto add = [&](const graph::Node& own, const graph::Node& whole, int first, int count) {
    for (const char* suffix : {"", mid::kScoresSuffix, mid::kValuesSuffix}) {
      const auto found = whole_.calibration.find(names_.at(&whole) + suffix);
      if (found == whole_.calibration.end()) continue;
      const auto& [left, right, spoiled] = found->second;
      calibration[own_names.at(&own) + suffix] = {of_layers(left, first, count),
                                                  of_layers(right, first, count), spoiled};
    }
  };
  for (const auto& [index, source] : part.sources) {
    const graph::Node& node = part.graph.nodes[index];
    add(node, whole_.graph.nodes[source.node], 0, 1);
    if (const auto* repeat = node.as<graph::Repeat>()) {
      for (const graph::Node& inner : repeat->body->nodes)
        add(inner, inner, source.layer, repeat->count);
    }
  }
  return calibration;
}

Share Divider::share(int first, int end) const {
  if (first == 0 && end == blocks_.count()) return whole_;
  Blocks::Part part = blocks_.part(first, end);
  Share share{
      .graph = {}, .links = {part.received, part.sent}, .calibration = calibration_of(part)};
  share.graph = std::move(part.graph);
  share.inputs = std::move(part.inputs);
  share.outputs = std::move(part.outputs);
  if (!prompt_blocks_) return share;
  Blocks::Part prompt = prompt_blocks_->part(first, end);
  share.decoding = {whole_.decoding.value().cache,
                    whole_.decoding.value().chunk_tokens,
                    std::move(prompt.graph),
                    {prompt.received, prompt.sent}};
  share.prompt_inputs = std::move(prompt.inputs);
  return share;
}

}  // namespace tw::ipu
