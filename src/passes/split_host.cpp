#include <algorithm>

#include "passes/gather_within_rows.h"
#include "passes/passes.h"
#include "passes/rewriter.h"
#include "support/error.h"

namespace tw::passes {
namespace {

using graph::Gather;

/// What a value is, in increasing order of how much it belongs on the device.
enum class Kind : std::uint8_t {
  kConstant,
  kIndex,      // Computed from integer and boolean inputs alone: indices, positions, masks.
  kInputData,  // Numbers that the host hands over: an input, its patches, looked-up embeddings.
  kDevice,
};

Kind kind_of_input(DType dtype) {
  return !is_float(dtype) && dtype != DType::kI8 && dtype != DType::kU8 ? Kind::kIndex
                                                                        : Kind::kInputData;
}

Kind kind_of_result(const Graph& graph, const Node& node, const IdVector<ValueId, Kind>& kinds) {
  Kind most = Kind::kConstant;
  for (const ValueId id : node.inputs) most = std::max(most, kinds[id]);
  if (most == Kind::kDevice) return most;
  const DType dtype = graph.type(node.outputs[0]).dtype;
  const ValueId first = node.inputs[0];
  if (!is_float(dtype)) return most == Kind::kInputData ? kind_of_input(dtype) : most;
  if (node.as<graph::Patches>()) return Kind::kInputData;
  if (node.as<Gather>() && graph.is_constant(first)) return Kind::kInputData;
  if (node.as<graph::Cast>() && !is_float(graph.type(first).dtype)) return most;
  const bool layer = role_of(node.op) == graph::Role::kLayer;
  return most == Kind::kIndex && !layer ? Kind::kIndex : Kind::kDevice;
}

IdVector<ValueId, Kind> classify(const Graph& graph) {
  IdVector<ValueId, Kind> kinds(graph.values.size(), Kind::kConstant);
  for (const ValueId id : graph.inputs) kinds[id] = kind_of_input(graph.type(id).dtype);
  for (const Node& node : graph.nodes) {
    for (const ValueId id : node.outputs) kinds[id] = kind_of_result(graph, node, kinds);
  }
  return kinds;
}

Graph without_dynamic_gathers(const Graph& graph) {
  const auto kinds = classify(graph);
  Rewriter rewriter(graph);
  rewriter.copy_inputs();
  for (const Node& node : graph.nodes) {
    const auto* gather = node.as<Gather>();
    const ValueId result = node.outputs[0];
    if (!gather || kinds[result] != Kind::kDevice || graph.is_constant(node.inputs[1]) ||
        kinds[node.inputs[1]] == Kind::kDevice) {
      rewriter.copy(node);
      continue;
    }
    rewriter.builder().set_origin(node.origin);
    const auto in = rewriter.lookup(node.inputs);
    rewriter.bind(result, in_context([&] { return to_string(node.origin); },
                                     [&] {
                                       return gather_within_rows(rewriter.builder(), *gather, in[0],
                                                                 in[1], graph.type(result).shape);
                                     }));
  }
  return std::move(rewriter).finish();
}

void refuse_what_the_device_lacks(const Graph& graph, const IdVector<ValueId, Kind>& kinds) {
  const auto is_integer = [&](ValueId id) {
    return !is_float(graph.type(id).dtype) && graph.type(id).dtype != DType::kBool;
  };
  const auto is_device_integer = [&](ValueId id) {
    return kinds[id] == Kind::kDevice && is_integer(id);
  };
  std::vector<graph::Origin> lacking;
  for (const Node& node : graph.nodes) {
    const bool scatters = node.as<graph::Scatter>() && kinds[node.outputs[0]] == Kind::kDevice;
    if (scatters || (is_device_integer(node.outputs[0]) &&
                     std::ranges::none_of(node.inputs, is_device_integer)))
      lacking.push_back(node.origin);
  }
  require(lacking.empty(),
          "the device cannot scatter, and has only floating-point and boolean values, but these "
          "scatter or compute integers from activations:{}\n  help: the cpu target runs them",
          list_by_operator(lacking));
}

}  // namespace

Partition split_host(const Graph& model) {
  const Graph graph = without_dynamic_gathers(model);
  const auto kinds = classify(graph);
  refuse_what_the_device_lacks(graph, kinds);
  Rewriter host(graph);
  Rewriter device(graph);
  host.copy_inputs();
  for (const Node& node : graph.nodes) {
    if (kinds[node.outputs[0]] != Kind::kDevice) {
      host.copy(node);
      continue;
    }
    for (const ValueId id : node.inputs) {
      if (kinds[id] == Kind::kConstant || device.is_bound(id)) continue;
      host.builder().output(graph.values[id].name, host.lookup(id));
      device.copy_input(id);
    }
    device.copy(node);
  }
  Partition partition;
  for (const graph::Output& output : graph.outputs) {
    const bool on_host = kinds[output.value] != Kind::kDevice;
    Rewriter& side = on_host ? host : device;
    partition.results.push_back({on_host, static_cast<int>(side.builder().graph().outputs.size())});
    side.builder().output(output.name, side.lookup(output.value));
  }
  partition.host = std::move(host.builder()).finish();
  partition.device = std::move(device.builder()).finish();
  return partition;
}

}  // namespace tw::passes
