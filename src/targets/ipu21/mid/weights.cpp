#include "targets/ipu21/mid/weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

namespace tw::ipu::mid {
namespace {

/// Each piece is a message with its own sender; much smaller ones cost more in gaps than they save.
constexpr std::int64_t kSmallestPiece = 512;
/// A tile may hold one part in this many more than its even share of a weight.
constexpr std::int64_t kTolerableExcess = 12;

IdVector<graph::ValueId, bool> product_operands(const graph::Graph& graph) {
  IdVector<graph::ValueId, bool> found(graph.values.size());
  for (const graph::Node& node : graph.nodes) {
    if (node.as<graph::MatMul>()) found[node.inputs[0]] = found[node.inputs[1]] = true;
    const auto* conv = node.as<graph::Conv>();
    if (conv && fills_fp8_panels(*conv, graph.type(node.inputs[1]).shape))
      found[node.inputs[1]] = true;
    const auto* repeat = node.as<graph::Repeat>();
    if (!repeat) continue;
    const auto inner = product_operands(*repeat->body);
    for (int input = 0; input < std::ssize(repeat->body->inputs); ++input) {
      for (int layer = 0; inner[repeat->body->inputs[input]] && layer < repeat->count; ++layer)
        found[node.inputs[repeat->operand(input, layer)]] = true;
    }
  }
  return found;
}

/// For each value. Under FP8, the operands of products are taken to be in FP8.
IdVector<graph::ValueId, std::int64_t> constant_bytes(const graph::Graph& graph, DType precision) {
  IdVector<graph::ValueId, std::int64_t> bytes(graph.values.size());
  const IdVector<graph::ValueId, bool> multiplied = product_operands(graph);
  for (const graph::ValueId id : graph.values.ids()) {
    const graph::Value& value = graph.values[id];
    if (value.constant && value.type.count() > 1 && is_float(value.type.dtype))
      bytes[id] = value.type.count() * size_of(value.wide       ? DType::kF32
                                               : multiplied[id] ? precision
                                                                : vector_type(precision));
  }
  return bytes;
}

}  // namespace

std::int64_t weight_bytes(const graph::Graph& graph, DType precision) {
  const auto bytes = constant_bytes(graph, precision);
  std::int64_t total = std::accumulate(bytes.begin(), bytes.end(), std::int64_t{0});
  for (const graph::Node& node : graph.nodes) {
    if (const auto* repeat = node.as<graph::Repeat>())
      total += weight_bytes(*repeat->body, precision);
  }
  return total;
}

std::int64_t cache_bytes(const graph::Graph& graph, DType precision, const CacheSize& cache) {
  std::int64_t total = 0;
  for (const graph::Node& node : graph.nodes) {
    if (const auto* repeat = node.as<graph::Repeat>())
      total += repeat->count * cache_bytes(*repeat->body, precision, cache);
    if (!node.as<graph::CachedAttention>()) continue;
    const Shape& keys = graph.type(node.inputs[graph::CachedAttention::kKey]).shape;
    total +=
        2 * keys[1] * keys[2] * cache.sequences * cache.capacity * size_of(vector_type(precision));
  }
  return total;
}

void check_weights_fit(const graph::Graph& graph, const Target& target, int chips, DType precision,
                       const CacheSize& cache) {
  const std::int64_t cached = cache_bytes(graph, precision, cache);
  const std::int64_t total = weight_bytes(graph, precision) + cached;
  const int tiles = chips * target.tiles;
  const std::int64_t each = ceil_div(total, tiles);
  if (each <= target.machine.usable_bytes()) return;
  const auto bytes = constant_bytes(graph, precision);
  BytesByName sizes{{"the cache", cached}};
  for (const graph::ValueId id : graph.values.ids()) sizes[graph.values[id].name] += bytes[id];
  throw DoesNotFit(
      fmt::format("the model does not fit: its weights {} take {} bytes in {}\n"
                  "  tile 0, like each of the {} tiles, needs {} bytes for them, but has {}{}",
                  cached > 0 ? "and its cache" : "alone", total, name_of(precision), tiles, each,
                  target.machine.usable_bytes(), notes_on_largest(sizes, "")));
}

std::string notes_on_largest(const BytesByName& sizes, std::string_view where) {
  std::vector<std::pair<std::string, std::int64_t>> largest(sizes.begin(), sizes.end());
  std::ranges::stable_sort(largest, std::greater(), [](const auto& entry) { return entry.second; });
  largest.resize(std::min<std::size_t>(largest.size(), 3));
  std::string notes;
  for (const auto& [name, bytes] : largest) {
    if (bytes > 0) notes += fmt::format("\n  note: '{}' takes {} bytes{}", name, bytes, where);
  }
  return notes;
}

WeightBalancer::WeightBalancer(int tiles) : stored_(tiles) {}

std::vector<Tile> WeightBalancer::emptiest(std::size_t count) const {
  std::vector<Tile> tiles(stored_.size());
  for (std::size_t i = 0; i < tiles.size(); ++i) tiles[i] = static_cast<Tile>(i);
  if (count == tiles.size()) return tiles;
  std::ranges::nth_element(tiles, tiles.begin() + count, {},
                           [&](Tile tile) { return std::pair(stored_[index_of(tile)], tile); });
  tiles.resize(count);
  std::ranges::sort(tiles);
  return tiles;
}

std::vector<Weight::Home> WeightBalancer::find_homes(const Layout& layout, DType dtype,
                                                     int layers) {
  Cuts cells{0};  // Where each cell ends, with all of them laid end to end.
  for (int cell = 0; cell < layout.cells(); ++cell)
    cells.push_back(cells.back() + layout.format(cell, dtype).bytes());
  const std::int64_t total = cells.back();
  const std::int64_t count =
      std::clamp<std::int64_t>(total / kSmallestPiece, 1, std::ssize(stored_));
  const bool even_enough = cells[1] * count <= total + total / kTolerableExcess;
  if (layout.replicas == 1 && even_enough) {
    add_load(layout, dtype, layers);
    return {};
  }

  // Whole pieces of each cell where that is even enough, since each piece is one more message.
  // A small cell is a piece of its own, or one sender would serve several groups in turn.
  const std::int64_t per_cell = std::max<std::int64_t>(1, count / layout.cells());
  const std::int64_t piece = ceil_div(cells[1], per_cell);
  const bool by_cell = piece * count <= total + total / kTolerableExcess ||
                       (count < std::ssize(stored_) / 2 && piece < 2 * kSmallestPiece);
  Cuts shares = by_cell ? Cuts{0} : even_cuts(total, count, kPanelBytes);
  for (int cell = 0; by_cell && cell < layout.cells(); ++cell) {
    const Cuts pieces = even_cuts(cells[cell + 1] - cells[cell], per_cell, kPanelBytes);
    for (std::size_t i = 1; i < pieces.size(); ++i) shares.push_back(cells[cell] + pieces[i]);
  }

  ranked_pairs_.clear();
  const std::vector<Tile> tiles = emptiest(shares.size() - 1);
  std::vector<Weight::Home> homes;
  int cell = 0;
  std::size_t share = 0;
  for (std::int64_t at = 0; at < total;) {
    const std::int64_t end = std::min(cells[cell + 1], shares[share + 1]);
    homes.push_back({cell, at - cells[cell], end - at, tiles[share], at - shares[share]});
    stored_[index_of(tiles[share])] += (end - at) * layers;
    at = end;
    if (at == cells[cell + 1]) ++cell;
    if (at == shares[share + 1]) ++share;
  }
  return homes;
}

std::vector<Weight::Home> WeightBalancer::homes_on_owners(const Layout& layout, DType dtype,
                                                          int layers) {
  ranked_pairs_.clear();
  std::vector<Weight::Home> homes;
  for (int cell = 0; cell < layout.cells(); ++cell) {
    const Cuts shares =
        even_cuts(layout.format(cell, dtype).bytes(), layout.replicas, kWeightPanelBytes);
    const std::span<const Tile> owners = layout.owners_of(cell);
    std::vector<Tile> tiles(owners.begin(), owners.end());
    // The emptiest get the larger shares.
    std::ranges::stable_sort(tiles, {}, [&](Tile tile) { return stored_[index_of(tile)]; });
    std::vector<std::size_t> by_size(tiles.size());
    std::iota(by_size.begin(), by_size.end(), 0);
    const auto size = [&](std::size_t i) { return shares.at(i + 1) - shares[i]; };
    std::ranges::stable_sort(by_size, std::greater(), size);
    const std::size_t first = homes.size();
    homes.resize(first + tiles.size());
    for (std::size_t rank = 0; rank < tiles.size(); ++rank) {
      const std::size_t i = by_size[rank];
      homes[first + i] = {cell, shares[i], size(i), tiles[rank], 0};
      stored_[index_of(tiles[rank])] += size(i) * layers;
    }
  }
  return homes;
}

const std::vector<std::pair<std::int64_t, int>>& WeightBalancer::ranked_pairs() const {
  if (!ranked_pairs_.empty()) return ranked_pairs_;
  const int tiles = static_cast<int>(stored_.size());
  for (int tile = 0; tile + 1 < tiles; tile += 2)
    ranked_pairs_.emplace_back(std::max(stored_[tile], stored_[tile + 1]), tile);
  std::ranges::sort(ranked_pairs_);
  if (tiles % 2 != 0)  // A tile without a partner comes last.
    ranked_pairs_.emplace_back(std::max(stored_.back(), ranked_pairs_.back().first), tiles - 1);
  return ranked_pairs_;
}

std::vector<Tile> WeightBalancer::emptiest_pairs(std::int64_t count) const {
  std::vector<Tile> tiles(count);
  for (std::int64_t i = 0; i < count; ++i)
    tiles[i] = static_cast<Tile>(ranked_pairs()[i / 2].second + i % 2);
  std::ranges::sort(tiles);
  return tiles;
}

std::int64_t WeightBalancer::fullest_of(std::int64_t count) const {
  return ranked_pairs()[(count - 1) / 2].first;
}

void WeightBalancer::choose_owners(Layout& layout, DType dtype, int layers) {
  layout.owners = emptiest(layout.cells());
  add_load(layout, dtype, layers);
}

void WeightBalancer::add_load(const Layout& layout, DType dtype, int layers) {
  ranked_pairs_.clear();
  for (int cell = 0; cell < layout.cells(); ++cell) {
    const std::int64_t bytes = layout.format(cell, dtype).bytes() * layers;
    for (const Tile tile : layout.owners_of(cell)) stored_[index_of(tile)] += bytes;
  }
}

}  // namespace tw::ipu::mid
