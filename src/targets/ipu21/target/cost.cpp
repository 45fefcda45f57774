#include "targets/ipu21/target/cost.h"

#include <algorithm>
#include <cmath>

#include "support/error.h"

namespace tw::ipu {
namespace {

using Form = Operand::Form;

constexpr Price kSavedLaunch{-cycles::kLaunch, true};

/// Another kernel's price, which stands in for this one's unless they are the `same`.
Price borrowed(Price other, bool same = false) { return {other.cycles, other.assumed || !same}; }

Price pointwise(const KernelCall& call, std::int64_t width) {
  const auto count = [&](Form form) {
    return std::ranges::count(call.operands, form, &Operand::form);
  };
  const bool by_rows = count(Form::kRow) + count(Form::kColumn) > 0;
  using enum FunctionTraits::Work;
  const FunctionTraits::Work work = traits_of(call.function).work;
  if (work == kOneGelu || work == kTwoGelus) {
    const int gelus = work == kTwoGelus ? 2 : 1;
    return borrowed(
        gelus * (by_rows ? cycles::bias_gelu(call.rows, width) : cycles::gelu(call.rows * width)),
        call.function == Function::kGeluTanh);
  }
  const Price add = by_rows ? cycles::add_row(call.rows, width) : cycles::add(call.rows * width);
  const bool listed =
      call.function == Function::kAdd && count(Form::kColumn) + count(Form::kScalar) == 0;
  return borrowed(work == kTwoAdds ? 2 * add : add, listed);
}

/// The faster loop loads and stores at once, so it needs its operands in different elements.
Price cast(const KernelCall& call) {
  const auto elements = [&](int i) {
    return elements_of(call.operands[i].address, access_of(call, i).span());
  };
  const bool separate = call.operands[0].address < kSramStart || (elements(0) & elements(1)) == 0;
  const auto linear = [&](std::int64_t n) {
    return std::min(cycles::cast_to_fp8(n, separate), cycles::cast_to_fp8(n, false));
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
  // One whole panel is row-major already.
  if (call.columns == kPanelBytes) return linear(std::int64_t{call.rows} * kPanelBytes) + padding;
  return std::min(cycles::cast_to_fp8_panels(call.rows, call.columns, separate),
                  cycles::cast_to_fp8_panels(call.rows, call.columns, false)) +
         padding;
}

Price conversion(const KernelCall& call) {
  // As for a cast: where the two types pad a row differently, each row is a call of its own.
  const std::int64_t width = round_up(call.columns, 4);
  return round_up(call.columns, 2) == width ? cycles::cast_to_f16(call.rows * width)
                                            : call.rows * cycles::cast_to_f16(width);
}

Price vector_kernel(const KernelCall& call) {
  const std::int64_t width = round_up(call.columns, 4);
  switch (call.kernel) {
    case Kernel::kSum: return cycles::sum(call.columns, call.inner);
    case Kernel::kPointwise: return pointwise(call, width);
    case Kernel::kBiasGelu:
      return borrowed(cycles::bias_gelu(call.rows, width), call.function == Function::kGeluTanh);
    case Kernel::kLayerNorm:
      return borrowed(cycles::layer_norm(call.rows, width), width == call.columns);
    case Kernel::kSoftmax: {
      const Price plain = cycles::softmax(call.rows, call.columns);
      if (call.operands[2].form == Form::kNone) return plain;
      const DType mask = call.operands[2].wide ? DType::kF32 : DType::kF16;
      return plain + in_type(cycles::add(call.rows * width), mask) + kSavedLaunch;
    }
    case Kernel::kNormalize:
      return borrowed(cycles::merge(call.rows, width, cycles::KeyBlock::kLast, true));
    case Kernel::kRowSum:
    case Kernel::kRowMax: return borrowed(cycles::moments(call.rows, width));
    case Kernel::kPack:
      return cycles::pack(round_up(call.rows, kPanelColumns),
                          round_up(call.columns, kPanelColumns));
    case Kernel::kCast:
    case Kernel::kCastToPanels: return cast(call);
    case Kernel::kMoments: return cycles::moments(call.rows, width);
    case Kernel::kApplyMoments: return cycles::apply_moments(call.rows, width, call.inner);
    case Kernel::kConvert:
    case Kernel::kRoundToHalf: return borrowed(conversion(call));
    case Kernel::kSelect: return borrowed(cycles::permute(call.rows * width));
    // A load, an addition and a store for each value, with a row for each worker.
    case Kernel::kRunningSums: return borrowed(cycles::strided_copy(call.rows, call.columns));
    default: throw InternalError("not a vector kernel");
  }
}

/// A listed pair is charged in full to its first call. Any other costs its parts less one launch.
Price fused(const KernelCall& call, Price alone) {
  if (call.fusion == Fusion::kNone) return alone;
  if (call.fusion == Fusion::kUnlisted)
    return call.ends_fusion ? alone + kSavedLaunch : borrowed(alone);
  if (call.ends_fusion) return {};
  const std::int64_t width = round_up(call.columns, 4);
  switch (call.fusion) {
    case Fusion::kGeluCast: return borrowed(cycles::gelu_to_fp8(call.rows, width), !alone.assumed);
    case Fusion::kBiasGeluCast:
      return borrowed(cycles::bias_gelu_to_fp8(call.rows, width), !alone.assumed);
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

Family family_of(Kernel kernel) {
  using enum Kernel;
  switch (kernel) {
    case kGemm: return Family::kGemm;
    case kPointwise:
    case kBiasGelu: return Family::kPointwise;
    case kLayerNorm:
    case kMoments:
    case kApplyMoments: return Family::kNorm;
    case kSoftmax:
    case kNormalize: return Family::kSoftmax;
    case kSum:
    case kRowSum:
    case kRowMax:
    case kRunningSums: return Family::kSum;
    case kCast:
    case kCastToPanels:
    case kConvert:
    case kRoundToHalf: return Family::kCast;
    case kCopy:
    case kZero:
    case kPack:
    case kSelect: return Family::kCopy;
  }
  throw InternalError("a kernel has no family");
}

}  // namespace

Price in_type(Price f16, DType dtype) {
  return dtype == DType::kF32 ? Price{2 * f16.cycles, true} : f16;
}

Cycles cycles_on(const Machine& machine, Family family, Price on_ipu21) {
  return std::llround(static_cast<double>(on_ipu21.cycles) /
                      machine.speeds[static_cast<int>(family)]);
}

Price price(const KernelCall& call, const Machine& machine) {
  const Price listed = ipu21_price(call);
  return {cycles_on(machine, family_of(call.kernel), listed), listed.assumed};
}

Price ipu21_price(const KernelCall& call) {
  switch (call.kernel) {
    case Kernel::kGemm: {
      const Address weights = call.operands[2].address;
      const bool executable = weights >= kSramStart && weights < kInterleavedStart;
      return cycles::gemm(call.dtype == DType::kF32  ? cycles::Arithmetic::kF32
                          : call.dtype == DType::kF8 ? cycles::Arithmetic::kFp8
                          : call.operands[0].wide    ? cycles::Arithmetic::kF16WithF32Sums
                                                     : cycles::Arithmetic::kF16,
                          call.rows, call.inner, call.columns,
                          executable ? cycles::Region::kExecutable : cycles::Region::kInterleaved);
    }
    case Kernel::kCopy: return copy(call);
    case Kernel::kZero: return cycles::zero(call.columns);
    default: return in_type(fused(call, vector_kernel(call)), call.dtype);
  }
}

}  // namespace tw::ipu
