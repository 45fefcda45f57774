#include "targets/ipu21/sim/compute.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "support/error.h"
#include "targets/ipu21/kernels/decoding.h"
#include "targets/ipu21/kernels/panels.h"
#include "targets/ipu21/kernels/pool.h"

namespace tw::ipu::sim {
namespace {

static_assert(sizeof(kernels::Moments) == kMomentValues * sizeof(float));

/// A call's operands, each in the order that the host's code for the kernel takes. Where the tile
/// has another order, that is a copy, which costs no modelled cycles.
class HostOperands {
 public:
  HostOperands(const KernelCall& call, Tile tile, const Sram& sram)
      : call_(call), tile_(tile), sram_(sram) {}

  std::byte* data(int i) const { return sram_.at(tile_, call_.operands[i].address); }

  const std::byte* read(int i, Order order) {
    std::byte* copy = copy_in(i, order);
    if (copy != data(i)) reorder(format_of(call_, i), data(i), order, copy);
    return copy;
  }
  std::byte* result(Order order) { return copy_in(0, result_order_ = order); }

  kernels::Input in(int i) {
    const Operand& operand = call_.operands[i];
    if (!operand.in_memory()) return {.scalar = operand.value};
    return {read(i, Order::kRows), operand.form == Operand::Form::kRow ? 0 : pitch(i),
            operand.form == Operand::Form::kColumn, 0, operand.wide};
  }
  kernels::Output out(int i) {
    return {i == 0 ? result(Order::kRows) : data(i), pitch(i), call_.operands[i].wide};
  }

  void store_result() const {
    if (copies_[0].empty()) return;
    const ShardFormat format = format_of(call_, 0);
    reorder({format.dtype, result_order_, format.extent}, copies_[0].data(), format.order, data(0));
  }

 private:
  std::int64_t pitch(int i) const {
    const ShardFormat format = format_of(call_, i);
    return ShardFormat{format.dtype, Order::kRows, format.extent}.pitch();
  }

  std::byte* copy_in(int i, Order order) {
    const ShardFormat format = format_of(call_, i);
    if (format.order == order) return data(i);
    copies_[i].resize(ShardFormat{format.dtype, order, format.extent}.bytes());
    return copies_[i].data();
  }

  const KernelCall& call_;
  Tile tile_;
  const Sram& sram_;
  std::array<std::vector<std::byte>, kMostOperands> copies_;
  Order result_order_ = Order::kRows;
};

void multiply(const KernelCall& call, int scale, HostOperands& operands,
              kernels::Saturation* saturation) {
  const ShardFormat right{call.dtype, Order::kWeights, {1, call.columns, call.inner}};
  kernels::gemm({call.dtype, call.rows, right.padded_columns(), right.padded_rows(),
                 operands.read(1, Order::kPanels), operands.read(2, Order::kWeights),
                 operands.result(Order::kOutput), scale, call.operands[0].wide,
                 right.padded_rows() - call.columns, saturation,
                 call.kernel == Kernel::kConv ? std::optional(call.window) : std::nullopt});
}

void write_cache(const KernelCall& call, HostOperands& operands) {
  const ShardFormat keys = format_of(call, 0);
  const ShardFormat values = format_of(call, 1);
  const std::int64_t size = keys.element_bytes();
  const std::array fresh{operands.in(2), operands.in(3), operands.in(4)};
  const auto row_of = [&](int i, std::int64_t row) { return fresh[i].data + row * fresh[i].pitch; };
  for (std::int64_t row = 0; row < call.rows; ++row) {
    float place = 0;
    std::memcpy(&place, row_of(2, row) + sizeof place, sizeof place);
    place -= static_cast<float>(call.first);
    if (!(place >= 0 && place < static_cast<float>(call.inner))) continue;
    const auto token = static_cast<std::int64_t>(place);
    for (std::int64_t i = 0; i < call.columns; ++i) {
      std::memcpy(operands.data(0) + keys.offset({0, token, i}), row_of(0, row) + i * size, size);
      std::memcpy(operands.data(1) + values.offset({0, i, token}), row_of(1, row) + i * size, size);
    }
  }
}

void dispatch(const KernelCall& call, int scale, HostOperands& operands, Numerics& numerics) {
  const auto data = [&](int i) { return operands.data(i); };
  const auto in = [&](int i) { return operands.in(i); };
  const auto out = [&](int i) { return operands.out(i); };
  const auto has = [&](int i) { return call.operands[i].in_memory(); };
  const auto gain = [&] { return has(2) ? in(2) : kernels::Input{.scalar = 1}; };
  const kernels::Extent extent{call.dtype, call.rows, call.columns, &numerics.saturation};
  const auto cast_to = [&](const kernels::Strips& strips) {
    numerics.largest_cast =
        std::max(numerics.largest_cast, kernels::cast_to_f143(extent, in(1), scale, strips));
  };
  switch (call.kernel) {
    case Kernel::kGemm:
    case Kernel::kConv:
    case Kernel::kSwappedGemm: return multiply(call, scale, operands, extent.saturation);
    case Kernel::kDots: return kernels::dots(extent, call.inner, in(1), in(2), out(0));
    case Kernel::kPool:
      return kernels::pool(extent, call.window, call.function == Function::kMax, call.parameter,
                           in(1), out(0));
    case Kernel::kRmsNorm:
      return kernels::rms_norm(extent, in(1), gain(), in(4), has(4) ? call.inner : 0,
                               call.parameter, out(0));
    case Kernel::kRotate: return kernels::rotate(extent, call.inner, in(1), in(2), in(3), out(0));
    case Kernel::kGate: return kernels::gate(call.function, extent, in(1), in(2), out(0));
    case Kernel::kWiden: return kernels::widen_f143(extent, in(1), scale, out(0));
    case Kernel::kWriteCache: return write_cache(call, operands);
    case Kernel::kCacheSoftmax:
      return kernels::cache_softmax(extent, call.first, call.parameter, in(1), in(2), call.inner,
                                    out(0), out(3));
    case Kernel::kMergeKeys: return kernels::merge_keys(extent, call.inner, in(1), in(2), out(0));
    case Kernel::kArgmax: return kernels::argmax(extent, call.first, in(1), out(0));
    case Kernel::kBest: return kernels::best_of(call.rows, call.inner, in(1), out(0));
    case Kernel::kSum:
    case Kernel::kInterleavedSum: {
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
      return kernels::apply_moments(extent, in(1), gain(), in(3), in(4), call.inner, call.parameter,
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

void compute(const KernelCall& call, int scale, Tile tile, const Sram& sram, Numerics& numerics) {
  HostOperands operands(call, tile, sram);
  dispatch(call, scale, operands, numerics);
  operands.store_result();
}

}  // namespace tw::ipu::sim
