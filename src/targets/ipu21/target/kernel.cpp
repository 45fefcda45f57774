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
  /// * full or one row, r one row or none.
  std::string_view operands;
  /// The operands that may be wide.
  std::string_view wide = {};
};

constexpr std::array<Signature, kKernelCount> kSignatures{{
    {"gemm", "FFF?-", "0"},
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
    {"apply_moments", "FFrrF"},
    {"convert", "FF---", "01"},
    {"round_to_half", "FF---", "1"},
    {"select", "FF*--", "2"},
    {"running_sums", "FF---"},
    {"conv", "FFF--", "0"},
    {"pool", "FF---", "0"},
    {"rmsnorm", "FFr-?"},
    {"rotate", "FFFF-"},
    {"gate", "FFF--"},
    {"dots", "FFF--"},
    {"swapped_gemm", "FFF--"},
    {"widen", "FF---"},
    {"write_cache", "FFFFF"},
    {"cache_softmax", "FFFF-"},
    {"merge_keys", "FFF--"},
    {"argmax", "FF---"},
    {"best", "FF---"},
    {"sum_interleaved", "FF---"},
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
    case 'r': return form == Form::kRow || form == Form::kNone;
    case '*': return form == Form::kFull || form == Form::kRow;
    default: return form == Form::kNone;
  }
}

bool takes_type(const KernelCall& call) {
  using enum Kernel;
  if (call.kernel == kCast || call.kernel == kCastToPanels || call.kernel == kWiden ||
      call.kernel == kSwappedGemm || call.kernel == kInterleavedSum)
    return call.dtype == DType::kF16;
  if (call.kernel == kConvert || call.kernel == kRoundToHalf)
    return call.operands[0].wide != call.operands[1].wide;
  return call.dtype == DType::kF32 || call.dtype == DType::kF16 ||
         (call.dtype == DType::kF8 && streams_panels(call.kernel));
}

bool may_be_in_panels(Kernel kernel) {
  using enum Kernel;
  return kernel == kPointwise || kernel == kConvert || kernel == kRoundToHalf ||
         kernel == kCastToPanels;
}

ShardFormat vector_format(const KernelCall& call, int operand) {
  const Form form = call.operands[operand].form;
  const bool sums = form == Form::kColumn &&
                    (call.kernel == Kernel::kSoftmax || call.kernel == Kernel::kNormalize);
  return {sums || call.operands[operand].wide ? DType::kF32 : call.dtype,
          call.in_panels && form == Form::kFull ? Order::kOutput : Order::kRows,
          {1, form == Form::kRow ? 1 : call.rows, form == Form::kColumn ? 1 : call.columns}};
}

void check_window(const KernelCall& call) {
  const Window& window = call.window;
  const auto is_size = [](std::int64_t n) { return n >= 1 && n <= kMostTileBytes; };
  const auto is_sound = [&](const Window::Slide& s) {
    return is_size(s.input) && is_size(s.output) && is_size(s.kernel) && s.stride >= 1 &&
           s.dilation >= 1;
  };
  const auto has_sound_groups = [&] {
    const std::int64_t panel = call.dtype == DType::kF8 ? kPanelBytes : kPanelColumns;
    return is_size(window.group_channels) && is_size(window.group_filters) &&
           window.group_channels % panel == 0 && window.group_filters % kPanelColumns == 0 &&
           ceil_div(call.inner, window.group_channels) ==
               ceil_div(call.columns, window.group_filters);
  };
  require(is_size(window.images) && is_sound(window.y) && is_sound(window.x) &&
              is_size(window.inputs()) && is_size(window.taps()) && window.outputs() == call.rows &&
              (window.group_channels == 0 ? window.group_filters == 0 : has_sound_groups()),
          "a {} call has an invalid window", name_of(call));
}

}  // namespace

bool is_written(const KernelCall& call, int operand) {
  return operand == 0 || (operand == 1 && call.kernel == Kernel::kWriteCache) ||
         (operand == 3 &&
          (call.kernel == Kernel::kSoftmax || call.kernel == Kernel::kCacheSoftmax));
}

ShardFormat format_of(const KernelCall& call, int operand) {
  using enum Kernel;
  using enum Order;
  using enum DType;
  const DType own = call.dtype;
  const DType sums = call.operands[0].wide ? kF32 : vector_type(own);
  const std::int64_t rows = call.rows;
  const std::int64_t columns = call.columns;
  const std::int64_t inner = call.inner;
  const auto matrix = [](DType dtype, Order order, std::int64_t down, std::int64_t across) {
    return ShardFormat{dtype, order, {1, down, across}};
  };
  const ShardFormat pairs = matrix(kF32, kRows, rows, 2);
  switch (call.kernel) {
    case kGemm:
    case kConv: {
      if (operand == 0) return matrix(sums, kOutput, rows, columns);
      const Window window = call.kernel == kConv ? call.window : Window();
      if (operand == 2)
        return {own, kWeights, {window.taps(), columns, window.filter_depth(inner)}};
      return matrix(own, kPanels, call.kernel == kConv ? window.inputs() : rows, inner);
    }
    case kPool:
      return operand == 0 ? matrix(sums, kOutput, rows, columns)
                          : matrix(own, kOutput, call.window.inputs(), columns);
    case kDots:
    case kSwappedGemm:
      if (operand == 1) return matrix(own, call.kernel == kDots ? kRows : kWeights, rows, inner);
      if (operand == 2) return matrix(own, kRows, columns, inner);
      break;
    case kPack:
      if (operand == 0) return matrix(own, kOutput, columns, rows);
      break;
    case kCast:
    case kWiden:
      if (operand == (call.kernel == kCast ? 0 : 1)) return matrix(kF8, kRows, rows, columns);
      break;
    case kCastToPanels:
      if (operand == 0) return matrix(kF8, kPanels, inner, columns);
      break;
    case kMoments:
      if (operand == 0) return matrix(kF32, kRows, rows, kMomentValues);
      break;
    case kApplyMoments:
    case kRmsNorm:
      if (operand == 4) return matrix(kF32, kRows, rows, kMomentValues * inner);
      break;
    case kSelect:
      if (operand == 1) return matrix(own, kRows, rows, inner);
      break;
    case kRotate:
      if (operand >= 2) return matrix(own, kRows, rows, inner);
      break;
    case kWriteCache:
      if (operand == 0) return matrix(own, kWeights, inner, columns);
      if (operand == 1) return matrix(own, kWeights, columns, inner);
      if (operand == 4) return pairs;
      break;
    case kCacheSoftmax:
      if (operand == 2) return matrix(kF32, kRows, inner, 2);
      return operand < 2 ? matrix(own, kOutput, rows, columns) : pairs;
    case kMergeKeys:
      if (operand == 1) return matrix(own, kRows, rows, inner * columns);
      if (operand == 2) return matrix(kF32, kRows, rows, 2 * inner);
      break;
    case kArgmax:
      if (operand == 0) return pairs;
      break;
    case kBest: return operand == 0 ? pairs : matrix(kF32, kRows, rows, 2 * inner);
    default: break;
  }
  return vector_format(call, operand);
}

Access access_of(const KernelCall& call, int operand) {
  const bool writes = is_written(call, operand);
  const int size = size_of(call.dtype);
  if (call.kernel == Kernel::kCopy)
    return {call.rows, call.columns, call.operands[operand].pitch, writes, 2};
  if (call.kernel == Kernel::kZero) return {.bytes = call.columns, .writes = true};
  if (operand == 3 && has_own_share(call))
    return {.bytes = call.operands[3].pitch, .alignment = kPanelBytes};
  if (sums_partials(call.kernel))
    return {.bytes = std::int64_t{call.columns} * size * (writes ? 1 : call.inner),
            .writes = writes};
  const ShardFormat format = format_of(call, operand);
  if (format.order == Order::kRows) {
    // Only the padding of a row that is written has to be there.
    return {format.extent[kRow],
            writes ? format.pitch() : format.extent[kColumn] * format.element_bytes(),
            format.pitch(), writes};
  }
  return {.bytes = format.bytes(),
          .writes = writes,
          .alignment = kPanelBytes,
          .overread = streams_panels(call.kernel) && operand == 1 ? 8 * size : 0};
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
  if (slides_window(call.kernel)) check_window(call);
  require(!call.in_panels || may_be_in_panels(call.kernel), "a {} call cannot work in panels",
          name_of(call));
  require(call.kernel != Kernel::kRotate || 2 * call.inner <= call.columns,
          "a rotation has more pairs than its rows hold");
  require(call.kernel != Kernel::kGate || arity(call.function) == 1,
          "a gate's function takes more than one value");
  require(call.kernel != Kernel::kSwappedGemm || call.rows <= kPanelColumns,
          "a swapped product has more rows than a panel");
  require(call.kernel != Kernel::kCopy || std::int64_t{call.rows} * call.columns <= kMostTileBytes,
          "a copy moves more bytes than a tile has");
  if (has_own_share(call)) {
    const std::int64_t bytes = call.operands[3].pitch;
    require(call.first >= 0 && bytes > 0 && (call.first | bytes) % kWeightPanelBytes == 0 &&
                call.first + bytes <= access_of(call, 2).bytes,
            "a product's own share is not whole panels of its weights");
  }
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
  const bool yields_values = pointwise || sums_partials(first.kernel) ||
                             first.kernel == kBiasGelu || first.kernel == kNormalize ||
                             first.kernel == kApplyMoments;
  const bool takes_values =
      second.kernel == kPointwise || second.kernel == kBiasGelu || second.kernel == kCast;
  return yields_values && takes_values ? Fusion::kUnlisted : Fusion::kNone;
}

std::string name_of(const KernelCall& call) {
  if (call.kernel == Kernel::kPointwise) return std::string(tw::name_of(call.function));
  return std::string(kSignatures.at(index_of(call.kernel)).name);
}

}  // namespace tw::ipu
