#include "targets/ipu21/compile/fit.h"

#include <algorithm>

#include "targets/ipu21/calibrate/weight_scales.h"
#include "targets/ipu21/compile/compiler.h"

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

/// The model in one precision, on more and more hardware.
class Fitter {
 public:
  Fitter(const graph::Graph& model, const CompileOptions& given, DType precision)
      : given_(given), precision_(precision) {
    CompileOptions options = given;
    options.precision = precision;
    whole_ =
        whole_share(rolled(partition_for(model, precision).device), with_prompt_rolled(options));
    if (!whole_.decoding) {
      add_any_scales(whole_.graph, mid::operator_names(whole_.graph), 1, whole_.calibration);
    } else if (precision == DType::kF8) {
      whole_.calibration = calibrate::scale_weights(whole_.graph, {});
    }
    fewest_tiles_ = ceil_div(whole_.kept_bytes(precision), given.target.machine.usable_bytes());
  }

  std::optional<Fit> on_more_tiles(int least) const {
    const std::int64_t for_weights = ceil_div(fewest_tiles_, given_.chips);
    if (std::max<std::int64_t>(for_weights, least) > kChipTiles) return {};
    const auto more_than = [](std::int64_t count) {
      return static_cast<int>(std::min<std::int64_t>(round_up(count + count / 4, 2), kChipTiles));
    };
    for (int tiles = std::max(least, more_than(for_weights));; tiles = more_than(tiles)) {
      if (fits(given_.chips, tiles)) return Fit{given_.chips, tiles, precision_};
      if (tiles == kChipTiles) return {};
    }
  }

  /// With as many tiles on each as were given.
  std::optional<Fit> on_more_chips() const {
    const int tiles = given_.target.tiles;
    for (int chips = given_.chips + 1; chips <= kMostChips; ++chips) {
      if (chips * tiles > fewest_tiles_ && fits(chips, tiles)) return Fit{chips, tiles, precision_};
    }
    return {};
  }

 private:
  bool fits(int chips, int tiles) const {
    const CompileOptions options{.target = {tiles, given_.target.machine},
                                 .chips = chips,
                                 .precision = precision_,
                                 .progress = given_.progress};
    Stages stages(options);
    return LinePlanner(whole_, options, stages).fits_easily();
  }

  const CompileOptions& given_;
  DType precision_;
  Share whole_;
  std::int64_t fewest_tiles_;  // For the weights and the cache alone.
};

}  // namespace

std::vector<Fit> find_fits(const graph::Graph& model, const CompileOptions& options) {
  std::vector<Fit> fits;
  const auto add = [&](const std::optional<Fit>& fit) {
    if (fit) fits.push_back(*fit);
    return fit.has_value();
  };
  for (const DType precision : {DType::kF32, DType::kF16, DType::kF8}) {
    if (size_of(precision) > size_of(options.precision)) continue;
    const Fitter fitter(model, options, precision);
    if (precision == options.precision) {
      add(fitter.on_more_tiles(options.target.tiles + 1));
      add(fitter.on_more_chips());
    } else if (add(fitter.on_more_tiles(options.target.tiles)) ||
               (fits.empty() && add(fitter.on_more_chips()))) {
      break;
    }
  }
  return fits;
}

}  // namespace tw::ipu
