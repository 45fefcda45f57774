#include "ipu/mid/weights.h"

#include <algorithm>

namespace tw::ipu::mid {
namespace {

/// Each piece is a message with its own sender; much smaller ones cost more in gaps than they save.
constexpr std::int64_t kSmallestPiece = 512;
/// A tile may hold one part in this many more than its even share of a weight.
constexpr std::int64_t kTolerableExcess = 12;

std::int64_t bytes_of(const graph::Value& value, DType precision) {
  return value.constant && value.type.count() > 1 && is_float(value.type.dtype)
             ? value.type.count() * size_of(precision)
             : 0;
}

}  // namespace

std::int64_t weight_bytes(const graph::Graph& graph, DType precision) {
  std::int64_t total = 0;
  for (const graph::Value& value : graph.values) total += bytes_of(value, precision);
  for (const graph::Node& node : graph.nodes) {
    if (const auto* repeat = node.as<graph::Repeat>())
      total += weight_bytes(*repeat->body, precision);
  }
  return total;
}

void check_weights_fit(const graph::Graph& graph, const Target& target, DType precision) {
  const std::int64_t total = weight_bytes(graph, precision);
  const std::int64_t each = ceil_div(total, target.tiles);
  if (each <= kUsableBytes) return;

  std::vector<graph::Value> largest(graph.values.begin(), graph.values.end());
  std::ranges::stable_sort(largest, std::greater(),
                           [&](const graph::Value& v) { return bytes_of(v, precision); });
  std::string message = fmt::format(
      "the model does not fit: its weights alone take {} bytes in {}\n"
      "  tile 0, like each of the {} tiles, needs {} bytes for them, but has {}\n",
      total, name_of(precision), target.tiles, each, kUsableBytes);
  for (const graph::Value& value :
       std::span(largest).first(std::min<std::size_t>(3, largest.size()))) {
    if (bytes_of(value, precision) == 0) break;
    message += fmt::format("  note: '{}' takes {} bytes\n", value.name, bytes_of(value, precision));
  }
  const std::int64_t tiles_needed = ceil_div(total, kUsableBytes);
  const bool halving_helps = precision == DType::kF32 && tiles_needed / 2 < kChipTiles;
  message +=
      tiles_needed < kChipTiles ? fmt::format("  help: use more than {} tiles{}", tiles_needed,
                                              halving_helps ? ", or --precision f16" : "")
      : halving_helps
          ? fmt::format("  help: use --precision f16 on more than {} tiles", tiles_needed / 2)
          : fmt::format("  help: use a smaller model; all {} tiles hold {} bytes", kChipTiles,
                        std::int64_t{kChipTiles} * kUsableBytes);
  throw DoesNotFit(message);
}

WeightBalancer::WeightBalancer(int tiles) : stored_(tiles) {}

std::vector<Tile> WeightBalancer::emptiest(std::size_t count) const {
  std::vector<Tile> tiles(stored_.size());
  for (std::size_t i = 0; i < tiles.size(); ++i) tiles[i] = static_cast<Tile>(i);
  std::ranges::stable_sort(tiles, {}, [&](Tile tile) { return stored_[index_of(tile)]; });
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
  const std::int64_t per_cell = count / layout.cells();
  const bool by_cell =
      per_cell > 0 && ceil_div(cells[1], per_cell) * count <= total + total / kTolerableExcess;
  Cuts shares = by_cell ? Cuts{0} : even_cuts(total, count, kPanelBytes);
  for (int cell = 0; by_cell && cell < layout.cells(); ++cell) {
    const Cuts pieces = even_cuts(cells[cell + 1] - cells[cell], per_cell, kPanelBytes);
    for (std::size_t i = 1; i < pieces.size(); ++i) shares.push_back(cells[cell] + pieces[i]);
  }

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

void WeightBalancer::choose_owners(Layout& layout, DType dtype, int layers) {
  layout.owners = emptiest(layout.cells());
  add_load(layout, dtype, layers);
}

void WeightBalancer::add_load(const Layout& layout, DType dtype, int layers) {
  for (int cell = 0; cell < layout.cells(); ++cell) {
    stored_[index_of(layout.owners[cell])] += layout.format(cell, dtype).bytes() * layers;
  }
}

}  // namespace tw::ipu::mid
