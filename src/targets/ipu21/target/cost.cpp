#include "targets/ipu21/target/cost.h"

#include <algorithm>
#include <cmath>

#include "support/error.h"
#include "targets/ipu21/target/composed_costs.h"
#include "targets/ipu21/target/kernel_shapes.h"
#include "targets/ipu21/target/vendor.h"

namespace tw::ipu {
namespace {

/// Another kernel's price, which stands in for this one's unless they are the `same`.
Price borrowed(Price other, bool same = false) {
  return {other.cycles, same ? other.basis : Basis::kGuessed};
}

/// For a kernel whose loop runs at about the same rate in both sources. Away from the shapes that
/// were measured, the vendor's formula holds, but never with a shorter launch than was measured.
Price or_vendors(Price listed, Price vendors) {
  if (listed.basis == Basis::kMeasured) return listed;
  return {std::max(listed.cycles, vendors.cycles), Basis::kVendor};
}

Region region_of(const Operand& panels) {
  const bool executable = panels.address >= kSramStart && panels.address < kInterleavedStart;
  return executable ? Region::kExecutable : Region::kInterleaved;
}

Price product(const KernelCall& call) {
  using enum vendor::Arithmetic;
  const vendor::Arithmetic arithmetic = call.dtype == DType::kF32  ? kF32
                                        : call.dtype == DType::kF8 ? kFp8
                                        : call.operands[0].wide    ? kF16WithF32Sums
                                                                   : kF16;
  const Region weights = region_of(call.operands[2]);
  if (call.kernel == Kernel::kConv)
    return vendor::convolution(arithmetic, call.window, call.inner, call.columns, weights);
  const Price vendors = vendor::product(arithmetic, call.rows, call.inner, call.columns, weights);
  if (arithmetic == kF32 || arithmetic == kF16WithF32Sums) return vendors;
  return or_vendors(cycles::gemm(call.dtype, call.rows, call.inner, call.columns, weights),
                    vendors);
}

/// The own share, whose panels may load more slowly, and the panels on each side are a call each.
Price gemm(const KernelCall& call) {
  Price whole = product(call);
  if (!has_own_share(call)) return whole;
  KernelCall from_share = call;
  from_share.operands[2] = call.operands[3];
  const int further_calls =
      (call.first > 0 ? 1 : 0) +
      (call.first + call.operands[3].pitch < access_of(call, 2).bytes ? 1 : 0);
  whole.cycles +=
      further_calls * cycles::kGemmLaunch + (product(from_share).cycles - whole.cycles) *
                                                call.operands[3].pitch / access_of(call, 2).bytes;
  return whole;
}

/// The rows are the panel, the weights stream past it, and the result is then transposed.
Price swapped_product(const KernelCall& call) {
  return vendor::product(vendor::Arithmetic::kF16, call.columns, call.inner, kPanelColumns,
                         region_of(call.operands[1])) +
         vendor::launched(vendor::transpose(DType::kF16, call.columns, kPanelColumns));
}

Price pointwise(const KernelCall& call, std::int64_t width) {
  const auto has = [&](Operand::Form form) {
    return std::ranges::count(call.operands, form, &Operand::form) > 0;
  };
  using enum Operand::Form;
  if (is_gelu(call.function))
    return borrowed(cycles::gelu(call.rows * width), call.function == Function::kGeluTanh);
  const Price vendors = composed_price(call);
  if (call.function != Function::kAdd || has(kColumn) || has(kScalar)) return vendors;
  if (!has(kRow) || call.rows == 1) return or_vendors(cycles::add(call.rows * width), vendors);
  // Past six rows the vendor has a loop of its own for this, and ipu-stack has not.
  if (call.rows > 6 || call.in_panels) return vendors;
  return or_vendors(cycles::add_row(call.rows, width), vendors);
}

/// The faster loop loads and stores at once, so it needs its operands in different elements.
Price cast(const KernelCall& call) {
  const auto vendors = [](std::int64_t n) {
    return vendor::launched(vendor::cast(DType::kF16, DType::kF8, n));
  };
  const auto elements = [&](int i) {
    return elements_of(call.operands[i].address, access_of(call, i).span());
  };
  const bool separate = call.operands[0].address < kSramStart || (elements(0) & elements(1)) == 0;
  const auto linear = [&](std::int64_t n) {
    return or_vendors(std::min(cycles::cast_to_fp8(n, separate), cycles::cast_to_fp8(n, false)),
                      vendors(n));
  };
  if (call.kernel == Kernel::kCast) {
    // Where the two types pad a row differently, each row is a call of its own.
    return round_up(call.columns, 4) % 8 == 0 ? linear(call.rows * round_up(call.columns, 8))
                                              : call.rows * linear(round_up(call.columns, 8));
  }
  const Price padding = call.inner == call.rows
                            ? Price()
                            : cycles::zero(std::int64_t{call.inner - call.rows} *
                                           round_up(call.columns, kPanelBytes));
  // Each F16 panel is one run, and fills half of an FP8 panel.
  if (call.in_panels) {
    return 2 * ceil_div(call.columns, kPanelBytes) *
               vendors(std::int64_t{call.rows} * kPanelColumns) +
           padding;
  }
  // One whole panel is row-major already.
  if (call.columns == kPanelBytes) return linear(std::int64_t{call.rows} * kPanelBytes) + padding;
  return std::min(cycles::cast_to_fp8_panels(call.rows, call.columns, separate),
                  cycles::cast_to_fp8_panels(call.rows, call.columns, false)) +
         padding;
}

Price softmax(const KernelCall& call, std::int64_t width) {
  const Price plain = cycles::softmax(call.rows, call.columns);
  if (call.operands[2].form == Operand::Form::kNone) return plain;
  const Cycles mask =
      call.operands[2].wide
          ? vendor::launched(vendor::dense(Function::kAdd, DType::kF32, call.rows * width)).cycles
          : cycles::add(call.rows * width).cycles;
  return {plain.cycles + mask - cycles::kLaunch, Basis::kGuessed};
}

Price vector_kernel(const KernelCall& call) {
  using enum Kernel;
  // A load, an addition and a store for each value, with a row for each worker.
  if (call.kernel == kRunningSums) return borrowed(cycles::strided_copy(call.rows, call.columns));
  if (call.dtype == DType::kF32) return composed_price(call);
  const std::int64_t width = round_up(call.columns, call.in_panels ? kPanelColumns : 4);
  switch (call.kernel) {
    case kSum: return or_vendors(cycles::sum(call.columns, call.inner), composed_price(call));
    case kPointwise: return pointwise(call, width);
    case kBiasGelu:
      return borrowed(cycles::bias_gelu(call.rows, width), call.function == Function::kGeluTanh);
    case kLayerNorm: return borrowed(cycles::layer_norm(call.rows, width), width == call.columns);
    case kSoftmax: return softmax(call, width);
    case kPack:
      return cycles::pack(round_up(call.rows, kPanelColumns),
                          round_up(call.columns, kPanelColumns));
    case kCast:
    case kCastToPanels: return cast(call);
    case kMoments: return cycles::moments(call.rows, width);
    case kApplyMoments:
      // ipu-stack's kernel always has a gain and a bias.
      return call.operands[2].in_memory() ? cycles::apply_moments(call.rows, width, call.inner)
                                          : composed_price(call);
    default: return composed_price(call);
  }
}

/// A listed pair is charged in full to its first call. Any other costs its parts less one launch.
Price fused(const KernelCall& call, Price alone) {
  if (call.fusion == Fusion::kNone) return alone;
  if (call.fusion == Fusion::kUnlisted || call.dtype == DType::kF32) {
    // Nobody has measured the pair. For these kernels the vendor's formulas still apply.
    const bool has_formula = sums_partials(call.kernel) || call.kernel == Kernel::kCast ||
                             (call.kernel == Kernel::kPointwise && !is_gelu(call.function));
    const bool is_vendors = alone.basis == Basis::kVendor || has_formula;
    return {alone.cycles - (call.ends_fusion ? cycles::kLaunch : 0),
            std::max(alone.basis, is_vendors ? Basis::kVendor : Basis::kGuessed)};
  }
  if (call.ends_fusion) return {};
  const std::int64_t width = round_up(call.columns, 4);
  const bool is_measured = alone.basis == Basis::kMeasured;
  switch (call.fusion) {
    case Fusion::kGeluCast: return borrowed(cycles::gelu_to_fp8(call.rows, width), is_measured);
    case Fusion::kBiasGeluCast:
      return borrowed(cycles::bias_gelu_to_fp8(call.rows, width), is_measured);
    case Fusion::kNormCast: return cycles::layer_norm_to_fp8(call.rows, width);
    case Fusion::kSoftmaxCast: return alone + cycles::softmax_fp8_extra(call.rows, call.columns);
    default: return borrowed(cycles::add_layer_norm(call.rows, width), width == call.columns);
  }
}

Price copy(const KernelCall& call) {
  const Operand& to = call.operands[0];
  const Operand& from = call.operands[1];
  const Address all = to.address | from.address | to.pitch | from.pitch | call.columns;
  if (all % kWordBytes != 0) return cycles::permute(std::int64_t{call.rows} * call.columns / 2);
  if (all % 8 != 0) return cycles::strided_copy(call.rows, call.columns / kWordBytes);
  // The strided kernel gives each worker whole rows, so a few long ones are better copied in turn.
  return std::min(cycles::strided_copy(call.rows, call.columns / 8),
                  call.rows * cycles::copy(call.columns));
}

/// The user's measurement that is nearest to the call, scaled to it as the formula scales.
std::optional<Price> from_measurements(const KernelCall& call, Price listed,
                                       const Machine& machine) {
  constexpr double kNear = 2;
  std::optional<Price> best;
  double nearest = kNear;
  for (const MeasuredCost& measured : machine.kernels) {
    const KernelCall timed = call_for(measured.shape);
    const std::optional<double> distance = distance_between(call, timed);
    if (!distance || *distance > nearest) continue;
    nearest = *distance;
    const double ratio =
        static_cast<double>(measured.cycles) / static_cast<double>(ipu21_price(timed).cycles);
    best = {std::llround(ratio * static_cast<double>(listed.cycles)),
            call.fusion == Fusion::kUnlisted ? listed.basis : Basis::kMeasured};
  }
  return best;
}

}  // namespace

Family family_of(Kernel kernel) {
  using enum Kernel;
  switch (kernel) {
    case kGemm:
    case kConv:
    case kDots:
    case kSwappedGemm: return Family::kGemm;
    case kPointwise:
    case kBiasGelu:
    case kGate:
    case kRotate: return Family::kPointwise;
    case kLayerNorm:
    case kRmsNorm:
    case kMoments:
    case kApplyMoments: return Family::kNorm;
    case kSoftmax:
    case kCacheSoftmax:
    case kMergeKeys:
    case kNormalize: return Family::kSoftmax;
    case kSum:
    case kInterleavedSum:
    case kRowSum:
    case kRowMax:
    case kPool:
    case kArgmax:
    case kBest:
    case kRunningSums: return Family::kSum;
    case kCast:
    case kCastToPanels:
    case kWiden:
    case kConvert:
    case kRoundToHalf: return Family::kCast;
    case kCopy:
    case kZero:
    case kPack:
    case kWriteCache:
    case kSelect: return Family::kCopy;
  }
  throw InternalError("a kernel has no family");
}

Cycles cycles_on(const Machine& machine, Family family, Price on_ipu21) {
  return std::llround(static_cast<double>(on_ipu21.cycles) /
                      machine.speeds[static_cast<int>(family)]);
}

Price price(const KernelCall& call, const Machine& machine) {
  const Price listed = ipu21_price(call);
  const Price known = from_measurements(call, listed, machine).value_or(listed);
  return {cycles_on(machine, family_of(call.kernel), known), known.basis};
}

Price ipu21_price(const KernelCall& call) {
  switch (call.kernel) {
    case Kernel::kGemm: return gemm(call);
    case Kernel::kConv: return product(call);
    case Kernel::kSwappedGemm: return swapped_product(call);
    case Kernel::kCopy: return copy(call);
    case Kernel::kZero:
      return or_vendors(cycles::zero(call.columns), vendor::launched(vendor::zero(call.columns)));
    default: return fused(call, vector_kernel(call));
  }
}

double peak_multiplies(const Target& target, DType precision) {
  const double on_a_tile = precision == DType::kF8 ? 128 : precision == DType::kF16 ? 64 : 16;
  return on_a_tile * target.tiles * target.machine.speeds[static_cast<int>(Family::kGemm)];
}

}  // namespace tw::ipu
