// A transposed convolution as plain ones. A result's phase along an axis is its place modulo the
// stride, and decides which taps reach it. Phases that have their taps in the same pattern share a
// convolution, as more filters. No weight is padded with a zero, which would turn an infinity in
// the input into NaN.

#include "import/onnx/transposed_convolution.h"

#include <algorithm>
#include <numeric>

#include "support/arithmetic.h"
#include "support/error.h"

namespace tw::onnx {
namespace {

/// Neighbouring phases of one axis. The first tap of each follows that of the one before.
struct PhaseRun {
  std::int64_t phases;
  std::int64_t taps = 0;  // Of each phase.
  std::int64_t first_tap = 0;
  std::int64_t delay = 0;  // From an input to the result that its first tap reaches, in strides.
};

struct PhasedAxis {
  std::int64_t period;    // From one tap of a phase to the next, in the kernel.
  std::int64_t dilation;  // The same in the input.
  std::int64_t growth;    // How much longer each phase is than the input.
  std::vector<PhaseRun> runs = {};
};

PhasedAxis phases_of(std::int64_t kernel, std::int64_t stride, std::int64_t dilation) {
  const std::int64_t common = std::gcd(stride, dilation);
  PhasedAxis axis{stride / common, dilation / common, (kernel - 1) * dilation / stride};
  const auto phase_of = [&](std::int64_t tap) { return tap * dilation % stride; };
  Shape first_taps(std::min(kernel, axis.period));
  std::iota(first_taps.begin(), first_taps.end(), 0);
  std::ranges::sort(first_taps, {}, phase_of);
  std::int64_t next = 0;
  for (const std::int64_t tap : first_taps) {
    if (phase_of(tap) > next) axis.runs.push_back({phase_of(tap) - next});
    next = phase_of(tap) + 1;
    const PhaseRun run{1, ceil_div(kernel - tap, axis.period), tap, tap * dilation / stride};
    if (dilation == 1 && tap > 0 && axis.runs.back().taps == run.taps) {
      ++axis.runs.back().phases;
    } else {
      axis.runs.push_back(run);
    }
  }
  if (next < stride) axis.runs.push_back({stride - next});
  return axis;
}

class TransposedConvolution {
 public:
  TransposedConvolution(Builder& b, Term x, Term weights, const graph::Patches& window,
                        std::int64_t groups)
      : b_(b), x_(x), weights_(weights), shape_(b.shape(weights)), groups_(groups) {
    std::int64_t parts = 1;
    for (std::size_t i = 0; i < window.kernel.size(); ++i) {
      axes_.push_back(phases_of(window.kernel[i], window.strides[i], window.dilations[i]));
      parts *= std::ssize(axes_.back().runs);
      require(parts <= kLongestList, "its strides and dilations need more than {} convolutions",
              kLongestList);
    }
  }

  Term result() {
    const int axes = static_cast<int>(axes_.size());
    const Term all = join_runs({});
    // The reshape copies, so it comes first: it then leaves the channels last, for the next layer.
    Dims shape{x_.dims()[0]};
    Shape order{0, 1 + axes};
    for (int i = 0; i < axes; ++i) {
      shape.push_back(all.dims()[1 + 2 * i] * all.dims()[2 + 2 * i]);
      order.push_back(1 + i);
    }
    shape.push_back(groups_ * shape_[1]);
    return all.reshape(shape).transpose(order);
  }

 private:
  /// [n, (position, phase)..., groups, filters / groups], for these runs along the first axes and
  /// all phases of the others.
  Term join_runs(std::vector<PhaseRun> chosen) {
    const int axis = static_cast<int>(chosen.size());
    if (axis == std::ssize(axes_)) return convolve(chosen);
    chosen.emplace_back();
    Results parts;
    for (const PhaseRun& run : axes_[axis].runs) {
      chosen.back() = run;
      parts.push_back(join_runs(chosen));
    }
    return joined(b_, 2 + 2 * axis, parts);
  }

  /// [(groups, phase..., filters / groups), c / groups, tap...]
  Term filters_for(const std::vector<PhaseRun>& runs) {
    const Shape steps = dense_strides(shape_);
    const std::int64_t channels = shape_[0] / groups_;
    Dims shape{groups_};
    Dims strides{channels * steps[0]};
    for (std::size_t i = 0; i < runs.size(); ++i) {
      shape.push_back(runs[i].phases);
      strides.push_back(steps[2 + i]);
    }
    Dims result{graph::product(shape) * shape_[1], channels};
    shape.insert(shape.end(), {shape_[1], channels});
    strides.insert(strides.end(), {steps[1], steps[0]});
    std::int64_t offset = 0;
    for (std::size_t i = 0; i < runs.size(); ++i) {  // From the last tap back.
      offset += (runs[i].first_tap + (runs[i].taps - 1) * axes_[i].period) * steps[2 + i];
      shape.push_back(runs[i].taps);
      strides.push_back(runs[i].taps > 1 ? -axes_[i].period * steps[2 + i] : 0);
      result.push_back(runs[i].taps);
    }
    return weights_.with(b_.strided(weights_, shape, strides, offset)).reshape(result);
  }

  Term convolve(const std::vector<PhaseRun>& runs) {
    const int axes = static_cast<int>(runs.size());
    graph::Conv plain{{{}, Shape(axes, 1), {}, Shape(2 * axes)}, groups_};
    Dims split(3 + 2 * axes);  // [n, groups, phase..., filters / groups, position...]
    split[0] = x_.dims()[0];
    split[1] = groups_;
    split[2 + axes] = shape_[1];
    Shape order{0};
    for (int i = 0; i < axes; ++i) {
      plain.window.kernel.push_back(runs[i].taps);
      plain.window.dilations.push_back(runs[i].taps > 1 ? axes_[i].dilation : 1);
      plain.window.pads[i] = runs[i].delay + (runs[i].taps - 1) * axes_[i].dilation;
      plain.window.pads[axes + i] = axes_[i].growth - runs[i].delay;
      split[2 + i] = runs[i].phases;
      split[3 + axes + i] = x_.dims()[2 + i] + axes_[i].growth;
      order.insert(order.end(), {3 + axes + i, 2 + i});
    }
    order.insert(order.end(), {1, 2 + axes});
    const bool is_reached = std::ranges::min(plain.window.kernel) > 0;
    return (is_reached ? x_.with(b_.add(plain, {x_, filters_for(runs)})).reshape(split)
                       : x_.with(0).expand(split))
        .transpose(order);
  }

  Builder& b_;
  Term x_;
  Term weights_;
  Shape shape_;  // Of the weights.
  std::int64_t groups_;
  std::vector<PhasedAxis> axes_;
};

}  // namespace

Term convolve_transposed(Builder& b, Term x, Term weights, const graph::Patches& window,
                         std::int64_t groups) {
  return TransposedConvolution(b, x, weights, window, groups).result();
}

}  // namespace tw::onnx
