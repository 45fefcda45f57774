#include "targets/ipu21/compile/block_costs.h"

#include <map>

#include "targets/ipu21/low/estimate.h"
#include "targets/ipu21/mid/weights.h"
#include "targets/ipu21/target/pipeline.h"

namespace tw::ipu {
namespace {

/// By the name of each operator, the node of the graph that it is or is inside.
std::map<std::string, std::size_t> nodes_by_name(const graph::Graph& graph) {
  const mid::OperatorNames names = mid::operator_names(graph);
  std::map<std::string, std::size_t> nodes;
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    nodes[names.at(&graph.nodes[i])] = i;
    if (const auto* repeat = graph.nodes[i].as<graph::Repeat>()) {
      for (const graph::Node& inner : repeat->body->nodes) nodes[names.at(&inner)] = i;
    }
  }
  return nodes;
}

std::vector<Cycles> cycles_by_node(const Share& whole, const CompileOptions& options) {
  constexpr double kScratchShare = 0.7;
  constexpr int kMostHalvings = 4;
  Target target = options.target;
  target.machine.tile_bytes +=
      whole.kept_bytes(options.precision) / target.tiles * (options.chips - 1) / options.chips;
  mid::Options planning = whole.planning(options.precision, kScratchShare, kMostHalvings);
  const mid::Decoding step_alone{whole.cache()};
  if (whole.decoding) planning.decoding = &step_alone;
  const mid::Program plan = mid::plan(whole.graph, target, planning);
  const std::vector<Cycles> by_op = low::Estimator().estimate(plan, {}).by_op;

  const auto nodes = nodes_by_name(whole.graph);
  std::vector<Cycles> cycles(whole.graph.nodes.size());
  std::size_t node = 0;  // An output's work counts for the node before it.
  for (std::uint32_t op = 0; op < plan.main_ops(); ++op) {
    const auto is_known = [&](const std::string& name) { return nodes.contains(name); };
    if (const auto name = mid::whole_operator(plan.ops[op].name, is_known)) node = nodes.at(*name);
    cycles.at(node) += by_op[op];
  }
  return cycles;
}

}  // namespace

std::vector<BlockCost> block_costs(const Share& whole, const passes::Blocks& blocks,
                                   const CompileOptions& options) {
  std::vector<BlockCost> costs(blocks.count());
  const std::vector<Cycles> by_node = cycles_by_node(whole, options);
  for (std::size_t node = 0; node < by_node.size(); ++node) {
    const auto* repeat = whole.graph.nodes[node].as<graph::Repeat>();
    const int layers = repeat != nullptr ? repeat->count : 1;
    for (BlockCost& cost : std::span(costs).subspan(blocks.block_of(node), layers))
      cost.cycles += by_node[node] / layers;
  }
  const auto bytes_of_part = [&](int first, int end) {
    return mid::kept_bytes(blocks.part(first, end).graph, options.precision, whole.cache());
  };
  for (int block = 0; block < blocks.count(); ++block) {
    BlockCost& cost = costs[block];
    cost.bytes = bytes_of_part(block, block + 1);
    cost.further_bytes =
        block == 0 ? cost.bytes : bytes_of_part(block - 1, block + 1) - costs[block - 1].bytes;
    std::int64_t crossing = 0;
    for (const graph::Value& value : blocks.crossing(block))
      crossing +=
          value.type.count() * size_of(value.wide ? DType::kF32 : vector_type(options.precision));
    cost.link = link_cycles(options.target.machine, options.chips, crossing);
  }
  return costs;
}

}  // namespace tw::ipu
