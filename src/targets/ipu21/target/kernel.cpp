#include "targets/ipu21/target/kernel.h"

#include <algorithm>

#include "support/error.h"
#include "support/ids.h"

namespace tw::ipu {
namespace {

using Form = Operand::Form;

struct Signature {
  std::string_view name;
  /// For each operand: F full, R one row, C one column, - none, ? full or none,
  /// * full or one row.
  std::string_view operands;
  /// The operands that may be wide.
  std::string_view wide = {};
};

constexpr std::array<Signature, kKernelCount> kSignatures{{
    {"gemm", "FFF--", "0"},
    {"sum", "FF---"},
    {"pointwise", ""},
    {"bias_gelu", "FFR--"},
    {"layernorm", "FFRR-"},
    {"softmax", "FF?C-", "2"},
    {"normalize", "FFC--", "12"},
    {"row_sum", "CF---"},
    {"row_max", "CF---"},
    {"pack", "FF---"},
    {"copy", "FF---"},
    {"zero", "F----"},
    {"cast", "FF---"},
    {"cast_panels", "FF---"},
    {"moments", "FF---"},
    {"apply_moments", "FFRRF"},
    {"convert", "FF---", "01"},
    {"round_to_half", "FF---", "1"},
    {"select", "FF*--", "2"},
    {"running_sums", "FF---"},
}};

bool suits(const KernelCall& call, int operand) {
  const Form form = call.operands[operand].form;
  if (call.operands[operand].wide &&
      (call.dtype != DType::kF16 || kSignatures[index_of(call.kernel)].wide.find(static_cast<char>(
                                        '0' + operand)) == std::string_view::npos))
    return false;
  if (call.kernel == Kernel::kPointwise) {
    if (operand == 0) return form == Form::kFull;
    return form <= Form::kScalar && (form != Form::kNone) == (operand <= arity(call.function));
  }
  switch (kSignatures[index_of(call.kernel)].operands[operand]) {
    case 'F': return form == Form::kFull;
    case 'R': return form == Form::kRow;
    case 'C': return form == Form::kColumn;
    case '?': return form == Form::kFull || form == Form::kNone;
    case '*': return form == Form::kFull || form == Form::kRow;
    default: return form == Form::kNone;
  }
}

Access panel_access(DType dtype, Order order, std::int64_t rows, std::int64_t columns,
                    bool writes) {
  return {.bytes = ShardFormat{dtype, order, {1, rows, columns}}.bytes(),
          .writes = writes,
          .alignment = kPanelBytes};
}

Access dense_access(DType dtype, std::int64_t rows, std::int64_t columns, bool writes) {
  const std::int64_t pitch = ShardFormat{dtype, Order::kRows, {1, rows, columns}}.pitch();
  return {rows, pitch, pitch, writes};
}

bool takes_type(const KernelCall& call) {
  if (call.kernel == Kernel::kCast || call.kernel == Kernel::kCastToPanels)
    return call.dtype == DType::kF16;
  if (call.kernel == Kernel::kConvert || call.kernel == Kernel::kRoundToHalf)
    return call.operands[0].wide != call.operands[1].wide;
  return call.dtype == DType::kF32 || call.dtype == DType::kF16 ||
         (call.dtype == DType::kF8 && call.kernel == Kernel::kGemm);
}

Access row_access(const KernelCall& call, int operand) {
  const Form form = call.operands[operand].form;
  const bool sums = form == Form::kColumn &&
                    (call.kernel == Kernel::kSoftmax || call.kernel == Kernel::kNormalize);
  const std::int64_t columns =
      call.kernel == Kernel::kSelect && operand == 1 ? call.inner : call.columns;
  const ShardFormat format{
      sums || call.operands[operand].wide ? DType::kF32 : call.dtype,
      Order::kRows,
      {1, form == Form::kRow ? 1 : call.rows, form == Form::kColumn ? 1 : columns}};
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
      if (result)
        return panel_access(call.operands[0].wide ? DType::kF32 : vector_type(call.dtype),
                            Order::kOutput, call.rows, call.columns, true);
      if (operand == 2)
        return panel_access(call.dtype, Order::kWeights, call.columns, call.inner, false);
      Access left = panel_access(call.dtype, Order::kPanels, call.rows, call.inner, false);
      left.overread = 8 * size;
      return left;
    }
    case Kernel::kSum:
      return {.bytes = std::int64_t{call.columns} * size * (result ? 1 : call.inner),
              .writes = result};
    case Kernel::kPack:
      return result ? panel_access(call.dtype, Order::kOutput, call.columns, call.rows, true)
                    : row_access(call, operand);
    case Kernel::kCopy: return {call.rows, call.columns, call.operands[operand].pitch, result, 2};
    case Kernel::kZero: return {.bytes = call.columns, .writes = true};
    case Kernel::kCast:
      if (result) return dense_access(DType::kF8, call.rows, call.columns, true);
      break;
    case Kernel::kCastToPanels:
      if (result) return panel_access(DType::kF8, Order::kPanels, call.inner, call.columns, true);
      break;
    case Kernel::kMoments:
      if (result) return dense_access(DType::kF32, call.rows, kMomentValues, true);
      break;
    case Kernel::kApplyMoments:
      if (operand == 4)
        return dense_access(DType::kF32, call.rows, std::int64_t{kMomentValues} * call.inner,
                            false);
      break;
    default: break;
  }
  return row_access(call, operand);
}

void check_signature(const KernelCall& call) {
  require(index_of(call.kernel) < kKernelCount && index_of(call.function) < kFunctionCount &&
              call.bad_rows <= BadRows::kZeros && takes_type(call),
          "a call names an unknown kernel, function or type");
  for (const std::int64_t size : {call.rows, call.columns, call.inner}) {
    if (size < 1 || size > kMostTileBytes)
      fail("a {} call has an extent of {}", name_of(call), size);
  }
  require(call.kernel != Kernel::kCastToPanels || call.inner >= call.rows,
          "a cast has more rows than its panels");
  require(call.kernel != Kernel::kCopy || std::int64_t{call.rows} * call.columns <= kMostTileBytes,
          "a copy moves more bytes than a tile has");
  const bool bytewise = call.kernel == Kernel::kCopy || call.kernel == Kernel::kZero;
  for (int i = 0; i < kMostOperands; ++i) {
    const std::int32_t pitch = call.operands[i].pitch;
    if (!suits(call, i) || pitch < 0 || pitch % 2 != 0 || (bytewise && call.columns % 2 != 0)) {
      fail("operand {} does not suit a {} call", i, name_of(call));
    }
  }
}

Fusion fusion_of(const KernelCall& first, const KernelCall& second) {
  using enum Kernel;
  const bool pointwise = first.kernel == kPointwise;
  const bool dense = std::ranges::all_of(first.operands, [](const Operand& operand) {
    return operand.form == Form::kFull || operand.form == Form::kNone;
  });
  if (second.kernel == kCast) {
    if (pointwise && dense && is_gelu(first.function)) return Fusion::kGeluCast;
    if (first.kernel == kBiasGelu) return Fusion::kBiasGeluCast;
    if (first.kernel == kLayerNorm) return Fusion::kNormCast;
    if (first.kernel == kSoftmax) return Fusion::kSoftmaxCast;
  }
  if (second.kernel == kLayerNorm && pointwise && dense && first.function == Function::kAdd)
    return Fusion::kAddNorm;
  const bool yields_values = pointwise || first.kernel == kSum || first.kernel == kBiasGelu ||
                             first.kernel == kNormalize || first.kernel == kApplyMoments;
  const bool takes_values =
      second.kernel == kPointwise || second.kernel == kBiasGelu || second.kernel == kCast;
  return yields_values && takes_values ? Fusion::kUnlisted : Fusion::kNone;
}

std::string name_of(const KernelCall& call) {
  if (call.kernel == Kernel::kPointwise) return std::string(tw::name_of(call.function));
  return std::string(kSignatures.at(index_of(call.kernel)).name);
}

}  // namespace tw::ipu
