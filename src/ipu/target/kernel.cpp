#include "ipu/target/kernel.h"

#include "support/error.h"
#include "support/ids.h"

namespace tw::ipu {
namespace {

using Form = Operand::Form;

struct Signature {
  std::string_view name;
  /// For each operand: F full, R one row, C one column, - none, ? full or none.
  std::string_view operands;
};

constexpr std::array<Signature, kKernelCount> kSignatures{{
    {"gemm", "FFF-"},
    {"sum", "FF--"},
    {"pointwise", ""},
    {"bias_gelu", "FFR-"},
    {"layernorm", "FFRR"},
    {"softmax", "FF?C"},
    {"normalize", "FFC-"},
    {"row_sum", "CF--"},
    {"row_max", "CF--"},
    {"pack", "FF--"},
    {"copy", "FF--"},
    {"zero", "F---"},
}};

bool suits(const KernelCall& call, int operand) {
  const Form form = call.operands[operand].form;
  if (call.kernel == Kernel::kPointwise) {
    if (operand == 0) return form == Form::kFull;
    return form <= Form::kScalar && (form != Form::kNone) == (operand <= arity(call.function));
  }
  switch (kSignatures[index_of(call.kernel)].operands[operand]) {
    case 'F': return form == Form::kFull;
    case 'R': return form == Form::kRow;
    case 'C': return form == Form::kColumn;
    case '?': return form == Form::kFull || form == Form::kNone;
    default: return form == Form::kNone;
  }
}

Access panel_access(const KernelCall& call, Order order, std::int64_t rows, std::int64_t columns,
                    bool writes) {
  return {.bytes = ShardFormat{call.dtype, order, {1, rows, columns}}.bytes(),
          .writes = writes,
          .alignment = kPanelBytes};
}

Access row_access(const KernelCall& call, int operand) {
  const Form form = call.operands[operand].form;
  const bool sums = form == Form::kColumn &&
                    (call.kernel == Kernel::kSoftmax || call.kernel == Kernel::kNormalize);
  const ShardFormat format{
      sums ? DType::kF32 : call.dtype,
      Order::kRows,
      {1, form == Form::kRow ? 1 : call.rows, form == Form::kColumn ? 1 : call.columns}};
  const bool writes = operand == 0 || (sums && call.kernel == Kernel::kSoftmax);
  return {format.extent[kRow],
          writes ? format.pitch() : format.extent[kColumn] * format.element_bytes(), format.pitch(),
          writes};
}

}  // namespace

Access access_of(const KernelCall& call, int operand) {
  const bool result = operand == 0;
  const int size = size_of(call.dtype);
  switch (call.kernel) {
    case Kernel::kGemm: {
      if (result) return panel_access(call, Order::kOutput, call.rows, call.columns, true);
      if (operand == 2) return panel_access(call, Order::kWeights, call.columns, call.inner, false);
      Access left = panel_access(call, Order::kPanels, call.rows, call.inner, false);
      left.overread = 8 * size;
      return left;
    }
    case Kernel::kSum:
      return {.bytes = std::int64_t{call.columns} * size * (result ? 1 : call.inner),
              .writes = result};
    case Kernel::kPack:
      return result ? panel_access(call, Order::kOutput, call.columns, call.rows, true)
                    : row_access(call, operand);
    case Kernel::kCopy: return {call.rows, call.columns, call.operands[operand].pitch, result, 2};
    case Kernel::kZero: return {.bytes = call.columns, .writes = true};
    default: return row_access(call, operand);
  }
}

void check_signature(const KernelCall& call) {
  require(index_of(call.kernel) < kKernelCount && index_of(call.function) < kFunctionCount &&
              (call.dtype == DType::kF32 || call.dtype == DType::kF16),
          "a call names an unknown kernel, function or type");
  for (const std::int64_t size : {call.rows, call.columns, call.inner}) {
    if (size < 1 || size > kSramBytes) fail("a {} call has an extent of {}", name_of(call), size);
  }
  const bool bytewise = call.kernel == Kernel::kCopy || call.kernel == Kernel::kZero;
  for (int i = 0; i < kMostOperands; ++i) {
    const std::int32_t pitch = call.operands[i].pitch;
    if (!suits(call, i) || pitch < 0 || pitch % 2 != 0 || (bytewise && call.columns % 2 != 0)) {
      fail("operand {} does not suit a {} call", i, name_of(call));
    }
  }
}

std::string name_of(const KernelCall& call) {
  if (call.kernel == Kernel::kPointwise) return std::string(tw::name_of(call.function));
  return std::string(kSignatures.at(index_of(call.kernel)).name);
}

}  // namespace tw::ipu
