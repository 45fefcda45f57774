#include "targets/ipu21/target/kernel_shapes.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "support/error.h"

namespace tw::ipu {
namespace {

struct NamedKernel {
  Kernel kernel;
  /// A letter for each operand: F for a full one, R for a row and C for a column.
  std::string_view forms;
  std::string_view inner = {};
  Function function = Function::kAdd;
  /// The fused kernel that gives its result in FP8, if it has one.
  Fusion to_fp8 = Fusion::kNone;
  Fusion fusion = Fusion::kNone;
};

const std::map<std::string, NamedKernel>& named_kernels() {
  static const auto kKernels = [] {
    using enum Kernel;
    using enum Function;
    using enum Fusion;
    std::map<std::string, NamedKernel> all{
        {"gemm", {kGemm, "FFF", "inner"}},
        {"conv", {kConv, "FFF", "inner"}},
        {"dots", {kDots, "FFF", "inner"}},
        {"swapped_gemm", {kSwappedGemm, "FFF", "inner"}},
        {"max_pool", {kPool, "FF", {}, kMax}},
        {"sum_pool", {kPool, "FF"}},
        {"add_row", {kPointwise, "FFR"}},
        {"gelu", {kPointwise, "FF", {}, kGeluTanh, kGeluCast}},
        {"bias_gelu", {kBiasGelu, "FFR", {}, kGeluTanh, kBiasGeluCast}},
        {"gated_silu", {kGate, "FFF", {}, kSilu}},
        {"layernorm", {kLayerNorm, "FFRR", {}, kAdd, kNormCast}},
        {"add_layernorm", {kPointwise, "FFF", {}, kAdd, kNone, kAddNorm}},
        {"rmsnorm", {kRmsNorm, "FFR"}},
        {"rotate", {kRotate, "FFFF"}},
        {"moments", {kMoments, "FF"}},
        {"apply_moments", {kApplyMoments, "FFRRF", "partials"}},
        {"standardize", {kApplyMoments, "FF--F", "partials"}},
        {"sum", {kSum, "FF", "partials"}},
        {"sum_interleaved", {kInterleavedSum, "FF", "partials"}},
        {"row_sum", {kRowSum, "CF"}},
        {"row_max", {kRowMax, "CF"}},
        {"softmax", {kSoftmax, "FF-C", {}, kAdd, kSoftmaxCast}},
        {"normalize", {kNormalize, "FFC"}},
        {"write_cache", {kWriteCache, "FFFFF", "inner"}},
        {"cache_softmax", {kCacheSoftmax, "FFFF"}},
        {"merge_keys", {kMergeKeys, "FFF", "partials"}},
        {"argmax", {kArgmax, "FF"}},
        {"cast", {kCast, "FF"}},
        {"cast_panels", {kCastToPanels, "FF"}},
        {"widen", {kWiden, "FF"}},
        {"copy", {kCopy, "FF"}},
        {"zero", {kZero, "F"}},
        {"pack", {kPack, "FF"}},
    };
    for (const FunctionTraits& traits : kFunctionTraits) {
      const auto forms = std::string_view("FFFF").substr(0, 1 + traits.arity);
      all.try_emplace(std::string(traits.name),
                      NamedKernel{kPointwise, forms, {}, traits.function});
    }
    return all;
  }();
  return kKernels;
}

const NamedKernel& kernel_named(const std::string& name) {
  const auto found = named_kernels().find(name);
  require(found != named_kernels().end(), "there is no kernel '{}'; there are {}", name,
          fmt::join(kernel_names(), ", "));
  return found->second;
}

/// For most kernels FP8 is the type of the result, and the arithmetic is F16.
void set_type(KernelCall& call, const NamedKernel& named, const KernelShape& shape) {
  using enum Kernel;
  const bool to_fp8 = shape.dtype == DType::kF8;
  if (call.kernel == kCast && shape.dtype == DType::kF16) {
    call.kernel = kConvert;
    call.operands[1].wide = true;
  }
  const bool casts = call.kernel == kCast || call.kernel == kCastToPanels;
  const bool takes_any =
      streams_panels(call.kernel) || call.kernel == kCopy || call.kernel == kZero;
  const bool is_f16_only =
      call.kernel == kSwappedGemm || call.kernel == kWiden || call.kernel == kInterleavedSum;
  require(to_fp8 ? casts || takes_any || named.to_fp8 != Fusion::kNone
                 : !casts && (shape.dtype == DType::kF16 || !is_f16_only),
          "kernel {} has no {} form", shape.kernel, to_fp8 ? "fp8" : name_of(shape.dtype));
  call.dtype = streams_panels(call.kernel) ? shape.dtype : vector_type(shape.dtype);
  require(shape.dtype == DType::kF16 || named.fusion == Fusion::kNone, "kernel {} is only in f16",
          shape.kernel);
  call.fusion = to_fp8 ? named.to_fp8 : named.fusion;
}

std::int32_t checked_size(std::int64_t n) {
  require(n >= 1 && n <= kIpu21TileBytes, "a size of {} is not from 1 to {}, the bytes of a tile",
          n, kIpu21TileBytes);
  return static_cast<std::int32_t>(n);
}

bool has_row_operand(const KernelCall& call) {
  return std::ranges::any_of(call.operands, [](const Operand& operand) {
    return operand.form == Operand::Form::kRow || operand.form == Operand::Form::kColumn;
  });
}

/// Equal for calls that run the same code.
auto code_of(const KernelCall& call) {
  const bool has_function = call.kernel == Kernel::kPointwise || call.kernel == Kernel::kGate ||
                            call.kernel == Kernel::kPool;
  const bool is_bytewise = call.kernel == Kernel::kCopy || call.kernel == Kernel::kZero;
  return std::tuple(call.kernel, is_bytewise ? DType::kF16 : call.dtype,
                    !has_function            ? Function::kAdd
                    : is_gelu(call.function) ? Function::kGeluTanh
                                             : call.function,
                    call.fusion == Fusion::kUnlisted ? Fusion::kNone : call.fusion,
                    call.operands[0].wide,
                    (call.kernel == Kernel::kPointwise || call.kernel == Kernel::kApplyMoments) &&
                        has_row_operand(call));
}

std::array<std::int64_t, 4> sizes_of(const KernelCall& call) {
  using enum Kernel;
  const bool is_one_run = (call.kernel == kPointwise && !has_row_operand(call)) ||
                          call.kernel == kCopy || call.kernel == kCast || call.kernel == kConvert ||
                          call.kernel == kGate || call.kernel == kWiden;
  if (is_one_run) return {1, std::int64_t{call.rows} * call.columns, 1, 1};
  return {call.rows, call.columns, call.kernel == kCacheSoftmax ? 1 : call.inner,
          call.window.taps()};
}

}  // namespace

std::vector<std::string> kernel_names() {
  std::vector<std::string> names;
  for (const auto& [name, kernel] : named_kernels()) names.push_back(name);
  return names;
}

std::string_view name_of_inner(const std::string& kernel) { return kernel_named(kernel).inner; }

bool has_window(const std::string& kernel) { return slides_window(kernel_named(kernel).kernel); }

void check_sizes(const KernelShape& shape) {
  for (const std::int64_t size : {shape.rows, shape.columns, shape.inner, shape.window})
    checked_size(size);
}

KernelCall call_for(const KernelShape& shape) {
  using enum Kernel;
  const NamedKernel& named = kernel_named(shape.kernel);
  const auto size = checked_size;
  KernelCall call{.kernel = named.kernel,
                  .function = named.function,
                  .rows = size(shape.rows),
                  .columns = size(shape.columns),
                  .inner = size(named.inner.empty() ? 1 : shape.inner)};
  for (std::size_t i = 0; i < named.forms.size(); ++i)
    call.operands[i].form =
        static_cast<Operand::Form>(std::string_view("-FRC").find(named.forms[i]));
  set_type(call, named, shape);
  if (sums_partials(call.kernel) || call.kernel == kCopy || call.kernel == kZero) {
    call.columns =
        size(shape.rows * shape.columns * (sums_partials(call.kernel) ? 1 : size_of(shape.dtype)));
    call.rows = 1;
  }
  if (call.kernel == kCastToPanels) call.inner = call.rows;
  if (call.kernel == kRotate) call.inner = size(call.columns / 2);
  if (slides_window(call.kernel)) {
    size(size(shape.window) * shape.window);
    const std::int32_t side = size(shape.window);
    call.window = {.y = {side, 1, side}, .x = {call.rows + side - 1, call.rows, side}};
  }
  require(call.kernel != kSwappedGemm || call.rows <= kPanelColumns,
          "kernel swapped_gemm takes {} rows at most", kPanelColumns);
  return call;
}

std::optional<double> distance_between(const KernelCall& a, const KernelCall& b) {
  if (code_of(a) != code_of(b)) return {};
  double factor = 1;
  for (std::size_t i = 0; i < sizes_of(a).size(); ++i) {
    const double ratio = static_cast<double>(sizes_of(a)[i]) / static_cast<double>(sizes_of(b)[i]);
    factor = std::max({factor, ratio, 1 / ratio});
  }
  return factor;
}

}  // namespace tw::ipu
