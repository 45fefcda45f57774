#include "ipu/mid/weights.h"

#include <algorithm>

namespace tw::ipu::mid {
namespace {

/// Each piece is a message with its own sender; much smaller ones cost more in gaps than they save.
constexpr std::int64_t kSmallestPiece = 512;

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
  const std::int64_t most_pieces = std::ssize(stored_) / layout.cells();
  std::vector<Weight::Home> homes;
  for (int cell = 0; cell < layout.cells(); ++cell) {
    const std::int64_t bytes = layout.format(cell, dtype).bytes();
    const Cuts cuts = even_cuts(
        bytes, std::clamp<std::int64_t>(bytes / kSmallestPiece, 1, most_pieces), kPanelBytes);
    for (std::size_t i = 0; i + 1 < cuts.size(); ++i)
      homes.push_back({cell, cuts[i], cuts[i + 1] - cuts[i], {}});
  }
  const bool in_place = homes.size() == layout.owners.size() && layout.replicas == 1;
  const std::vector<Tile> tiles = in_place ? layout.owners : emptiest(homes.size());
  for (std::size_t i = 0; i < homes.size(); ++i) {
    homes[i].tile = tiles[i];
    stored_[index_of(tiles[i])] += homes[i].bytes * layers;
  }
  if (in_place) homes.clear();
  return homes;
}

void WeightBalancer::choose_owners(Layout& layout, DType dtype, int layers) {
  layout.owners = emptiest(layout.cells());
  for (int cell = 0; cell < layout.cells(); ++cell) {
    stored_[index_of(layout.owners[cell])] += layout.format(cell, dtype).bytes() * layers;
  }
}

}  // namespace tw::ipu::mid
