#include "driver/ipu21/spoilage.h"

#include <algorithm>
#include <limits>

#include "support/agreement.h"

namespace tw {
namespace {

using ipu::sim::Strain;

/// How near the outputs must stay when the strains are relieved.
double cosine_to_keep(const StrainedRun& run, const std::vector<Strain>& strains) {
  // Any change makes later values round otherwise, so this can ask no more than the check does.
  if (strains[0].is_underflow()) return default_min_cosine(run.package.precision);
  // Harmless clipping changes next to nothing.
  if (std::ranges::none_of(strains, &Strain::is_out_of_calibration))
    return default_min_cosine(DType::kF32);
  // Any change makes later FP8 values round otherwise, which alone can take most of the tolerance.
  return default_min_cosine(run.can_calibrate ? DType::kF16 : DType::kF8);
}

std::string name_of_place(const StrainedRun& run, const Strain& strain) {
  const ipu::Chip& chip = run.package.chips[strain.chip];
  if (strain.place >= 0) {
    const int layers = ipu::loop_around(chip.loops, strain.place).count;
    return chip.steps[strain.place].origin +
           (run.package.chips.size() > 1 ? fmt::format(" on chip {}", strain.chip) : "") +
           (layers > 1 ? fmt::format(", in layer {} of the {} that repeat it,",
                                     strain.iteration + 1, layers)
                       : "");
  }
  const graph::Graph& host = run.host_program;
  // What comes over a link keeps its type, so this is an input that the host writes.
  const graph::ValueId id = host.outputs[chip.from_host.end()[strain.place]].value;
  for (const graph::Node& node : host.nodes) {
    if (node.outputs[0] == id) return to_string(node.origin);
  }
  return fmt::format("input '{}'", host.values[id].name);
}

[[noreturn]] void blame(const StrainedRun& run, const Strain& strain, const std::string& output) {
  const std::string place = name_of_place(run, strain);
  if (strain.kind == Strain::Kind::kClipped) {
    fail(
        "{} has values past float16's largest, 65,504, and clipping them spoils output '{}'\n"
        "  help: use --precision f32, or --target cpu",
        place, output);
  }
  if (strain.is_underflow()) {
    fail(
        "{} has values too small for float16, and the digits that they lose spoil output '{}'\n"
        "  help: use --precision f32, or --target cpu",
        place, output);
  }
  const std::string cause =
      strain.kind == Strain::Kind::kInfiniteInFp8
          ? "an infinite value, which FP8 cannot hold"
          : fmt::format("values up to {:.3g}, but its FP8 scale is for values up to {:.3g}",
                        strain.largest, strain.limit);
  throw OutOfCalibration(printable(fmt::format(
      "{} has {}, and that spoils output '{}'\n"
      "  help: compile with --calibrate on samples like these inputs, or use --precision f16",
      place, cause, output)));
}

bool has_changed(const Tensor& output, const Tensor& relieved, double cosine) {
  const Agreement agreement = compare(output, relieved);
  // An output that the model declares as float16 has no more digits to give.
  const bool is_last_bit =
      output.dtype() == DType::kF16 && agreement.max_abs_error <= kSmallestHalf;
  return !is_last_bit && agreement.shortfall(cosine);
}

/// `strains` are all underflows, or none is.
void require_harmless(const StrainedRun& run, const std::vector<Strain>& strains) {
  if (strains.empty()) return;
  const double cosine = cosine_to_keep(run, strains);
  const auto spoiled_output = [&](std::size_t chip,
                                  std::int64_t place) -> std::optional<std::string> {
    for (const auto& [name, relieved] : run.relieved({strains[0].is_underflow(), place, chip})) {
      if (has_changed(run.outputs.at(name), relieved, cosine)) return name;
    }
    return {};
  };
  const auto output =
      spoiled_output(run.package.chips.size() - 1, std::numeric_limits<std::int64_t>::max());
  if (!output) return;
  // Harmless strains may come first, so the culprit is the first whose relief shows.
  const auto is_harmless = [&](const Strain& strain) {
    return !spoiled_output(std::next(&strain)->chip, std::next(&strain)->place - 1);
  };
  blame(run, *std::partition_point(strains.begin(), strains.end() - 1, is_harmless), *output);
}

/// Nearly every inference has a few underflows, and another run would double its time. They are
/// worth it if there are many, if an output is itself as small as they are, or if it takes no time.
bool may_matter(const StrainedRun& run, const std::vector<Strain>& underflows) {
  const auto is_tiny = [](const auto& output) {
    return std::ranges::all_of(output.second.template to<float>(),
                               [](float x) { return std::fabs(x) < kSmallestNormalHalf; });
  };
  return std::ranges::count(underflows, Strain::Kind::kManyUnderflowed, &Strain::kind) > 0 ||
         (!underflows.empty() && (std::ranges::all_of(run.package.chips, ipu::is_small_inference) ||
                                  std::ranges::any_of(run.outputs, is_tiny)));
}

}  // namespace

void require_unspoiled(const StrainedRun& run) {
  std::vector<Strain> underflows;
  std::vector<Strain> others;
  for (const Strain& strain : run.strains)
    (strain.is_underflow() ? underflows : others).push_back(strain);
  require_harmless(run, others);
  if (may_matter(run, underflows)) require_harmless(run, underflows);
}

}  // namespace tw
