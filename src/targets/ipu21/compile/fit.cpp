#include "targets/ipu21/compile/fit.h"

#include <algorithm>

#include "targets/ipu21/compile/compiler.h"
#include "targets/ipu21/mid/weights.h"

namespace tw::ipu {
namespace {

/// Scales do not change what a plan needs, so any do. Calibration takes a product out of FP8 for
/// accuracy only where there is room.
void add_any_scales(const graph::Graph& graph, const mid::OperatorNames& names, int layers,
                    mid::Calibration& calibration) {
  for (const graph::Node& node : graph.nodes) {
    if (const auto* repeat = node.as<graph::Repeat>())
      add_any_scales(*repeat->body, names, repeat->count, calibration);
    const auto* conv = node.as<graph::Conv>();
    if (conv != nullptr && !mid::fills_fp8_panels(*conv, graph.type(node.inputs[1]).shape))
      continue;
    for (const char* part : {"", mid::kScoresSuffix, mid::kValuesSuffix})
      calibration[names.at(&node) + part] = {mid::Scales(layers), mid::Scales(layers)};
  }
}

std::optional<int> tiles_that_fit(const graph::Graph& model, CompileOptions options) {
  const graph::Graph device = partition_for(model, options.precision).device;
  const std::int64_t for_weights =
      ceil_div(mid::weight_bytes(device, options.precision), options.target.machine.usable_bytes());
  if (std::max<std::int64_t>(for_weights, options.target.tiles) > kChipTiles) return {};
  const graph::Graph graph = rolled(device);
  mid::Calibration calibration;
  add_any_scales(graph, mid::operator_names(graph), 1, calibration);
  Stages stages(options);
  int& tiles = options.target.tiles;
  const auto more_than = [](std::int64_t count) {
    return static_cast<int>(std::min<std::int64_t>(round_up(count + count / 4, 2), kChipTiles));
  };
  for (tiles = std::max(tiles, more_than(for_weights));; tiles = more_than(tiles)) {
    if (Search(graph, nullptr, calibration, options, stages).fits_easily()) return tiles;
    if (tiles == kChipTiles) return {};
  }
}

}  // namespace

std::vector<Fit> find_fits(const graph::Graph& model, const CompileOptions& options) {
  std::vector<Fit> fits;
  for (const DType precision : {DType::kF32, DType::kF16, DType::kF8}) {
    if (size_of(precision) > size_of(options.precision)) continue;
    const bool is_narrower = precision != options.precision;
    CompileOptions other{
        .target = options.target, .precision = precision, .progress = options.progress};
    if (!is_narrower) ++other.target.tiles;
    const auto tiles = tiles_that_fit(model, other);
    if (tiles) fits.push_back({*tiles, precision});
    if (tiles && is_narrower) break;
  }
  return fits;
}

}  // namespace tw::ipu
