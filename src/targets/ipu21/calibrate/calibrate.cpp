#include "targets/ipu21/calibrate/calibrate.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <set>

#include "graph/types.h"
#include "support/agreement.h"
#include "support/f143.h"
#include "targets/ipu21/calibrate/products.h"
#include "targets/ipu21/calibrate/rounding.h"
#include "targets/ipu21/mid/multiplies.h"
#include "targets/ipu21/mid/weights.h"

namespace tw::ipu::calibrate {
namespace {

// Errors are as Agreement::loss gives them. --check allows 0.01; other inputs than the samples need
// some of that.
constexpr double kTolerableError = 0.0075;
/// Once some products have to stay in F16, enough do to leave only this.
constexpr double kAimedError = 0.004;
/// Each suspect costs one more run, so many products are tried in groups.
constexpr std::size_t kMostSuspects = 16;
/// Products stay in F16 only while weights leave this share of a tile for everything else.
constexpr double kScratchShare = 0.3;

/// Partial sums, and other inputs than the samples, need the rest of F16's range.
constexpr float kLargestFp8Sum = kLargestHalf / 4;

using Names = std::set<std::string>;

struct Product {
  std::vector<float> largest_left, largest_right;  // For each layer.
  /// FP8 has no infinity, and its sums are F16. Only in F16 can a product's be F32, or scaled
  /// first.
  bool needs_more_range = false;
  double multiplies = 0;
  std::int64_t weights = 0;
};

/// The worst of a sample's outputs.
struct Accuracy {
  double error = 0;
  double cosine = 1;
  double relative_error = 0;
};

struct Suspect {
  Names products;
  double multiplies = 0;
  std::int64_t weights = 0;
  double error = 0;
};

/// The scales' sum must be in range too. Raising a scale only loses the smallest values.
mid::ProductScales choose_scales(const Product& product) {
  using f143::kHighestScale, f143::kLowestScale;
  mid::ProductScales scales{{}, {}, product.needs_more_range};
  for (std::size_t layer = 0; layer < product.largest_left.size(); ++layer) {
    int left = std::max(f143::scale_for(product.largest_left[layer]), kLowestScale);
    int right = std::max(f143::scale_for(product.largest_right[layer]), kLowestScale);
    while (left + right < kLowestScale) ++(left < right ? left : right);
    scales.spoiled |= std::max({left, right, left + right}) > kHighestScale;
    left = std::min(left, kHighestScale);
    scales.left.push_back(static_cast<std::int8_t>(left));
    scales.right.push_back(
        static_cast<std::int8_t>(std::min({right, kHighestScale, kHighestScale - left})));
  }
  return scales;
}

class Calibrator {
 public:
  Calibrator(const graph::Graph& graph, std::span<const Sample> samples,
             const graph::Folder& evaluate, const std::function<void(std::string_view)>& progress)
      : graph_(graph),
        names_(mid::operator_names(graph)),
        samples_(samples),
        evaluate_(evaluate),
        progress_(progress) {}

  /// Chooses the scales, and gives the error with every product in FP8 that can be.
  double try_all(const mid::Choices& pinned) {
    measure_ranges();
    for (const auto& [name, product] : products_) {
      mid::ProductScales& scales = result_.products[name] = choose_scales(product);
      const auto pin = pinned.find({name, Aspect::kPrecision});
      if (pin != pinned.end()) scales.spoiled = pin->second == mid::Answer(DType::kF16);
      if (!scales.spoiled) possible_.insert(name);
      if (!scales.spoiled && pin == pinned.end()) free_.insert(name);
    }
    return worst_error(possible_);
  }

  Result finish(std::int64_t sram_bytes) && {
    Names in_fp8 = possible_;
    if (worst_error(in_fp8) > kTolerableError && !free_.empty()) {
      const auto capacity =
          static_cast<std::int64_t>((1 - kScratchShare) * static_cast<double>(sram_bytes));
      in_fp8 = without_culprits(in_fp8, rank_suspects(free_),
                                capacity - mid::weight_bytes(graph_, DType::kF8));
    }
    for (auto& [name, scales] : result_.products) scales.spoiled = !in_fp8.contains(name);
    for (std::size_t sample = 0; sample < samples_.size(); ++sample) {
      const Accuracy& found = accuracy_on(sample, in_fp8);
      result_.cosine = std::min(result_.cosine, found.cosine);
      result_.relative_error = std::max(result_.relative_error, found.relative_error);
    }
    return std::move(result_);
  }

 private:
  void measure_ranges() {
    for (const Sample& sample : samples_) {
      progress_(fmt::format("calibrating: ranges in sample {} of {}", exact_.size() + 1,
                            samples_.size()));
      exact_.push_back(
          run_with_products(graph_, names_, sample, evaluate_, [&](const ProductSite& site) {
            Product& product = products_[site.name];
            for (const auto& [largest, operand] : {std::pair{&product.largest_left, &site.left},
                                                   {&product.largest_right, &site.right}}) {
              largest->resize(site.layers);
              const Range range = range_of(*operand);
              (*largest)[site.layer] = std::max((*largest)[site.layer], range.largest);
              product.needs_more_range |= range.has_infinity;
            }
            product.weights = site.weights * site.layers;
            Tensor result = evaluate_(site.op, {{site.left, site.right}});
            product.multiplies =
                mid::multiplies_of(site.op, site.left.shape(), site.right.shape(), result.shape()) *
                site.layers;
            product.needs_more_range |= range_of(result).largest > kLargestFp8Sum;
            return result;
          }));
    }
  }

  double error_on(std::size_t sample, const Names& in_fp8) {
    return accuracy_on(sample, in_fp8).error;
  }

  const Accuracy& accuracy_on(std::size_t sample, const Names& in_fp8) {
    const auto [known, fresh] = accuracies_.try_emplace({sample, in_fp8});
    if (!fresh || in_fp8.empty()) return known->second;
    progress_(fmt::format("calibrating: {} of {} products in FP8, sample {}", in_fp8.size(),
                          products_.size(), sample + 1));
    const auto outputs = run_with_products(
        graph_, names_, samples_[sample], evaluate_, [&](const ProductSite& site) {
          if (!in_fp8.contains(site.name)) return evaluate_(site.op, {{site.left, site.right}});
          const mid::ProductScales& scales = result_.products.at(site.name);
          return evaluate_(site.op, {{rounded_to_fp8(site.left, scales.left[site.layer]),
                                      rounded_to_fp8(site.right, scales.right[site.layer])}});
        });
    Accuracy& worst = known->second;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const DType declared = graph_.type(graph_.outputs[i].value).dtype;
      const Tensor& exact = exact_[sample][i];
      const Agreement found =
          compare(outputs[i], is_float(declared) ? exact : exact.cast(declared));
      // No more than opposite results would give, so that errors can be subtracted.
      worst = {std::max(worst.error, std::min(found.loss(), 2.0)),
               std::min(worst.cosine, found.cosine),
               std::max(worst.relative_error, found.relative_error)};
    }
    return worst;
  }

  double worst_error(const Names& in_fp8) {
    for (std::size_t sample = 0; sample < samples_.size(); ++sample) {
      if (error_on(sample, in_fp8) > error_on(worst_sample_, in_fp8)) worst_sample_ = sample;
    }
    return error_on(worst_sample_, in_fp8);
  }

  /// `room` is how many more bytes of weights there may be.
  Names without_culprits(Names in_fp8, const std::vector<Suspect>& suspects, std::int64_t room) {
    // Small errors add up, nearly. What that predicts is checked before it is believed.
    double error = worst_error(in_fp8);
    std::vector<const Suspect*> removed;
    for (const Suspect& suspect : suspects) {
      if (suspect.weights > 0 && suspect.weights > room) continue;
      room -= suspect.weights;
      removed.push_back(&suspect);
      for (const std::string& name : suspect.products) in_fp8.erase(name);
      error -= suspect.error;
      if (error <= kAimedError) error = worst_error(in_fp8);
      if (error <= kAimedError) break;
    }
    // The last one may have been to blame for so much that others can return.
    for (auto suspect = removed.rbegin(); suspect != removed.rend(); ++suspect) {
      if (worst_error(in_fp8) + (*suspect)->error > kAimedError) continue;
      Names more = in_fp8;
      more.insert((*suspect)->products.begin(), (*suspect)->products.end());
      if (worst_error(more) <= kAimedError) in_fp8 = std::move(more);
    }
    return in_fp8;
  }

  /// Those that cost the most accuracy for the work that they speed up come first.
  std::vector<Suspect> rank_suspects(const Names& products) {
    std::vector<Suspect> suspects(std::min(products.size(), kMostSuspects));
    std::size_t next = 0;
    for (const std::string& name : products) {
      Suspect& suspect = suspects[next++ * suspects.size() / products.size()];
      suspect.products.insert(name);
      suspect.multiplies += products_[name].multiplies;
      suspect.weights += products_[name].weights;
    }
    for (Suspect& suspect : suspects) suspect.error = error_on(worst_sample_, suspect.products);
    std::ranges::stable_sort(suspects, std::greater(),
                             [](const Suspect& s) { return s.error / s.multiplies; });
    return suspects;
  }

  const graph::Graph& graph_;
  mid::OperatorNames names_;
  std::span<const Sample> samples_;
  const graph::Folder& evaluate_;
  const std::function<void(std::string_view)>& progress_;
  std::map<std::string, Product> products_;
  Names possible_;                          // In FP8.
  Names free_;                              // Those of them that the plan does not pin.
  std::vector<std::vector<Tensor>> exact_;  // The outputs for each sample.
  std::map<std::pair<std::size_t, Names>, Accuracy> accuracies_;
  std::size_t worst_sample_ = 0;
  Result result_;
};

}  // namespace

Result calibrate(std::span<const graph::Graph> forms, std::span<const Sample> samples,
                 std::int64_t sram_bytes, const mid::Choices& pinned, const graph::Folder& evaluate,
                 const std::function<void(std::string_view)>& progress) {
  std::unique_ptr<Calibrator> best;
  std::size_t form = 0;
  double least_error = HUGE_VAL;
  for (std::size_t i = 0; i < forms.size() && least_error > kTolerableError; ++i) {
    auto calibrator = std::make_unique<Calibrator>(forms[i], samples, evaluate, progress);
    const double error = calibrator->try_all(pinned);
    if (best && error >= least_error) continue;
    best = std::move(calibrator);
    form = i;
    least_error = error;
  }
  Result result = std::move(*best).finish(sram_bytes);
  result.form = form;
  return result;
}

}  // namespace tw::ipu::calibrate
