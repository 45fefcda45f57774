#include "targets/ipu21/sim/run_kernel.h"

#include "targets/ipu21/kernels/panels.h"
#include "targets/ipu21/sim/tile_memory.h"

namespace tw::ipu::sim {
namespace {

/// Calls `visit(address, bytes)` for each run of an access, joined where the runs touch.
template <class Visit>
void for_each_run(Address address, const Access& access, Visit visit) {
  if (access.pitch == access.bytes) return visit(address, access.rows * access.bytes);
  for (std::int64_t row = 0; row < access.rows; ++row)
    visit(address + row * access.pitch, access.bytes);
}

static_assert(sizeof(kernels::Moments) == kMomentValues * sizeof(float));

void compute(const KernelCall& call, int scale, Tile tile, const Sram& sram, Numerics& numerics) {
  const auto data = [&](int i) { return sram.at(tile, call.operands[i].address); };
  const auto in = [&](int i) -> kernels::Input {
    const Operand& operand = call.operands[i];
    if (!operand.in_memory()) return {.scalar = operand.value};
    return {data(i), operand.form == Operand::Form::kRow ? 0 : access_of(call, i).pitch,
            operand.form == Operand::Form::kColumn, 0, operand.wide};
  };
  const auto out = [&](int i) {
    return kernels::Output{data(i), access_of(call, i).pitch, call.operands[i].wide};
  };
  const kernels::Extent extent{call.dtype, call.rows, call.columns, &numerics.saturation};
  const auto cast_to = [&](const kernels::Strips& strips) {
    numerics.largest_cast =
        std::max(numerics.largest_cast, kernels::cast_to_f143(extent, in(1), scale, strips));
  };
  switch (call.kernel) {
    case Kernel::kGemm: {
      const ShardFormat right{call.dtype, Order::kWeights, {1, call.columns, call.inner}};
      return kernels::gemm({call.dtype, call.rows, right.padded_columns(), right.padded_rows(),
                            data(1), data(2), data(0), scale, call.operands[0].wide,
                            right.padded_rows() - call.columns, extent.saturation});
    }
    case Kernel::kSum: {
      const std::int64_t bytes = access_of(call, 0).bytes;
      return kernels::sum_partials({call.dtype, call.inner, call.columns, extent.saturation},
                                   {data(1), bytes}, {data(0), bytes});
    }
    case Kernel::kPointwise: {
      const std::array operands{in(1), in(2), in(3)};
      return kernels::pointwise(call.function, extent,
                                std::span(operands).first(arity(call.function)), out(0));
    }
    case Kernel::kBiasGelu: return kernels::bias_gelu(call.function, extent, in(1), in(2), out(0));
    case Kernel::kLayerNorm:
      return kernels::layer_norm(extent, in(1), in(2), in(3), call.parameter, out(0));
    case Kernel::kSoftmax:
      return kernels::softmax(extent, in(1), in(2), call.parameter, call.bad_rows, out(0), out(3));
    case Kernel::kNormalize: return kernels::normalize(extent, in(1), in(2), out(0));
    case Kernel::kRowSum: return kernels::row_sum(extent, in(1), call.parameter, out(0));
    case Kernel::kRowMax: return kernels::row_max(extent, in(1), out(0));
    case Kernel::kPack: return kernels::pack_transposed(extent, in(1), data(0));
    case Kernel::kCast: return cast_to({data(0), call.rows, out(0).pitch});
    case Kernel::kCastToPanels: return cast_to({data(0), call.inner, kPanelBytes});
    case Kernel::kMoments: return kernels::moments(extent, in(1), out(0));
    case Kernel::kApplyMoments:
      return kernels::apply_moments(extent, in(1), in(2), in(3), in(4), call.inner, call.parameter,
                                    out(0));
    case Kernel::kConvert: return kernels::convert_rows(extent, in(1), out(0));
    case Kernel::kRoundToHalf: {
      kernels::Saturation intended{.overflows = true};
      return kernels::convert_rows({call.dtype, call.rows, call.columns, &intended}, in(1), out(0));
    }
    case Kernel::kSelect: return kernels::select(extent, in(1), call.inner, in(2), out(0));
    case Kernel::kRunningSums: return kernels::running_sums(extent, in(1), out(0));
    case Kernel::kZero: std::fill_n(data(0), call.columns, std::byte{0}); return;
    case Kernel::kCopy: throw InternalError("a copy computes nothing");
  }
}

}  // namespace

void check_placement(const KernelCall& call, const Machine& machine, ElementSet row_elements) {
  for (int i = 0; i < kMostOperands; ++i) {
    if (!call.operands[i].in_memory()) continue;
    const Access access = access_of(call, i);
    const Address address = call.operands[i].address;
    check_tensor_range(address, access.span(), machine, row_elements);
    require(address % access.alignment == 0, "address {:#x} is not aligned to {} bytes", address,
            access.alignment);
  }
  if (call.kernel == Kernel::kGemm) {
    const Address result = call.operands[0].address;
    const Address left = call.operands[1].address;
    require(result >= kInterleavedStart, "the result at {:#x} is not in interleaved memory",
            result);
    require((elements_of(result, access_of(call, 0).span()) &
             elements_of(left, access_of(call, 1).span())) == 0,
            "hazard: the result at {:#x} shares a memory element with the left operand at {:#x}",
            result, left);
  }
}

void run_kernel(const KernelCall& call, int scale, Tile tile, Sram& sram, Numerics& numerics) {
  if (call.kernel == Kernel::kCopy) {
    const Operand& to = call.operands[0];
    const Operand& from = call.operands[1];
    for (std::int32_t row = 0; row < call.rows; ++row) {
      sram.copy_local(tile, from.address + row * from.pitch, to.address + row * to.pitch,
                      call.columns);
    }
    return;
  }
  const auto for_each = [&](bool writes, auto visit) {
    for (int i = 0; i < kMostOperands; ++i) {
      if (!call.operands[i].in_memory()) continue;
      const Access access = access_of(call, i);
      if (access.writes == writes) for_each_run(call.operands[i].address, access, visit);
    }
  };
  for_each(false, [&](Address address, std::int64_t bytes) {
    const auto unwritten = sram.first_unwritten(tile, address, bytes);
    require(!unwritten, "it reads address {:#x}, which nothing has written", unwritten.value_or(0));
  });
  compute(call, scale, tile, sram, numerics);
  for_each(true,
           [&](Address address, std::int64_t bytes) { sram.mark_written(tile, address, bytes); });
}

}  // namespace tw::ipu::sim
