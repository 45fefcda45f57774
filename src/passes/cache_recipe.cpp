#include "passes/cache_recipe.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "passes/paging.h"
#include "passes/rewriter.h"

namespace tw::passes {
namespace {

/// What a value follows from, beside what comes earlier in this list.
enum class Dependence : std::uint8_t { kWeights, kPositions, kData };

IdVector<ValueId, Dependence> dependences(const Graph& graph, const CacheRoles& roles) {
  IdVector<ValueId, Dependence> found(graph.values.size());
  for (const ValueId id : graph.inputs) {
    if (roles.positional.contains(graph.values[id].name)) found[id] = Dependence::kPositions;
    if (roles.data.contains(graph.values[id].name)) found[id] = Dependence::kData;
  }
  for (const Node& node : graph.nodes) {
    Dependence& own = found[node.outputs[0]];
    if (!node.sizes.empty()) own = Dependence::kPositions;
    for (const ValueId id : node.inputs) own = std::max(own, found[id]);
  }
  return found;
}

/// The part of the graph that computes these values.
Graph graph_of(const Graph& graph, const std::vector<ValueId>& values) {
  IdVector<ValueId, bool> is_needed(graph.values.size());
  for (const ValueId id : values) is_needed[id] = true;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (!is_needed[node->outputs[0]]) continue;
    for (const ValueId id : node->inputs) is_needed[id] = true;
  }
  Rewriter part(graph);
  for (const ValueId id : graph.inputs) {
    if (is_needed[id]) part.copy_input(id);
  }
  for (const Node& node : graph.nodes) {
    if (is_needed[node.outputs[0]]) part.copy(node);
  }
  for (const ValueId id : values)
    part.builder().output(std::to_string(index_of(id)), part.lookup(id));
  return std::move(part.builder()).finish();
}

std::string without_sizes(graph::Op op, Dependence dependence) {
  // Where a slice of a weight starts says which table is meant, however long the slice is.
  auto* slice = dependence == Dependence::kWeights ? std::get_if<Strided>(&op) : nullptr;
  for (std::int64_t* size : sizes_in(op)) {
    if (slice == nullptr || size != &slice->offset) *size = 0;
  }
  return to_string(op);
}

/// Up to the rounding of either, and apart from keys that both hide.
bool differ_by_a_constant(std::span<const double> a, std::span<const double> b, double precision) {
  std::optional<std::size_t> base;
  for (std::size_t key = a.size(); key-- > 0;) {
    if (a[key] <= kHidingMask && b[key] <= kHidingMask) continue;
    if (!base) base = key;
    const double size =
        std::abs(a[key]) + std::abs(b[key]) + std::abs(a[*base]) + std::abs(b[*base]);
    const double gap = std::abs((a[key] - a[*base]) - (b[key] - b[*base]));
    if (a[key] <= kHidingMask || b[key] <= kHidingMask || !(gap <= precision * size)) return false;
  }
  return true;
}

}  // namespace

CacheRecipe find_cache_recipe(const Graph& graph, const CacheRoles& roles) {
  const IdVector<ValueId, Dependence> dependence = dependences(graph, roles);
  CacheRecipe recipe;
  std::vector<ValueId> positional;
  // Values are numbered as a walk back from the presents meets them, whatever else the graph holds.
  std::map<ValueId, std::size_t> numbers;
  const auto name = [&](ValueId id) {
    const auto [entry, is_new] = numbers.try_emplace(id, numbers.size());
    if (is_new && graph.is_constant(id)) recipe.constants.push_back(*graph.values[id].constant);
    if (is_new && dependence[id] == Dependence::kPositions) positional.push_back(id);
    return fmt::format(" %{}", entry->second);
  };
  for (const graph::Output& output : graph.outputs) {
    if (roles.presents.contains(output.name))
      recipe.steps.push_back(output.name + name(output.value));
  }
  const auto is_step = [&](ValueId id) {
    return numbers.contains(id) && dependence[id] != Dependence::kPositions;
  };
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const ValueId result = node->outputs[0];
    if (!is_step(result)) continue;
    std::string& step =
        recipe.steps.emplace_back(without_sizes(node->op, dependence[result]) + name(result));
    for (const ValueId id : node->inputs) step += name(id);
  }
  for (const ValueId id : graph.inputs) {
    if (is_step(id)) recipe.steps.push_back(graph.values[id].name + name(id));
  }
  recipe.positional = graph_of(graph, positional);
  // A mask has two axes that grow: the queries, and last the keys.
  std::erase_if(positional, [&](ValueId id) {
    const graph::Dims& dims = graph.values[id].dims;
    return dims.size() >= 2 && !dims.back().is_fixed() && !dims.end()[-2].is_fixed() &&
           dims.back().example() > dims.end()[-2].example() && dims.end()[-2].example() > 1;
  });
  recipe.without_masks = graph_of(graph, positional);
  return recipe;
}

bool is_start_of(const Tensor& shorter, std::int64_t keys, const Tensor& longer,
                 std::int64_t more_keys) {
  const Shape& shape = shorter.shape();
  if (shape == longer.shape()) return shorter == longer;
  if (!std::ranges::equal(shape, longer.shape(), std::less_equal())) return false;
  const Tensor start = read_strided(longer, {shape, dense_strides(longer.shape())});
  if (start == shorter) return true;
  if (!is_float(shorter.dtype()) || shape.back() != keys || longer.shape().back() != more_keys)
    return false;
  const std::vector<double> a = shorter.to<double>();
  const std::vector<double> b = start.to<double>();
  const double precision = is_half(shorter.dtype()) ? 0x1p-8 : 0x1p-22;
  for (std::size_t row = 0; row < a.size(); row += keys) {
    if (!differ_by_a_constant(std::span(a).subspan(row, keys), std::span(b).subspan(row, keys),
                              precision))
      return false;
  }
  return true;
}

}  // namespace tw::passes
