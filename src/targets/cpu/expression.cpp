#include "targets/cpu/expression.h"

#include "support/overloaded.h"

namespace tw::cpu {
namespace {

using kernels::Activation;
using tiled::Expression;

constexpr std::int64_t kFloatBytes = sizeof(float);

/// The other operand, if the step is a commutative `function` of the value so far and a `Kind`.
template <class Kind>
const Kind* partner_in(const Expression::Step& step, Function function) {
  if (step.function != function) return nullptr;
  const bool is_first = std::holds_alternative<Expression::SoFar>(step.arguments[0]);
  return std::get_if<Kind>(&step.arguments[is_first ? 1 : 0]);
}

Activation activation_of(const Expression::Step& step) {
  const auto* bound = partner_in<float>(step, Function::kMax);
  if (bound != nullptr && *bound == 0) return Activation::kRelu;
  switch (step.function) {
    case Function::kGeluErf: return Activation::kGeluErf;
    case Function::kGeluTanh: return Activation::kGeluTanh;
    case Function::kGeluQuick: return Activation::kGeluQuick;
    case Function::kSilu: return Activation::kSilu;
    case Function::kHardSwish: return Activation::kHardSwish;
    case Function::kLeakyRelu:
      return std::holds_alternative<float>(step.arguments[1]) ? Activation::kLeakyRelu
                                                              : Activation::kNone;
    default: return Activation::kNone;
  }
}

}  // namespace

std::int64_t matrix_offset(const tiled::View& stack, std::int64_t index) {
  std::int64_t offset = stack.layout.offset;
  for (int axis = stack.rank() - 2; index > 0; index /= stack.extent(axis)) {
    --axis;
    offset += index % stack.extent(axis) * stack.stride(axis);
  }
  return offset;
}

std::int64_t matrix_count(const tiled::View& stack) {
  std::int64_t count = 1;
  for (int axis = 0; axis < stack.rank() - 2; ++axis) count *= stack.extent(axis);
  return count;
}

kernels::Input rows_of(const tiled::Frame& frame, const tiled::View& stack, std::int64_t index) {
  return {reinterpret_cast<const std::byte*>(matrix_of(frame, stack, index).data),
          stack.stride(-2) * kFloatBytes, stack.stride(-1) == 0};
}

void apply_steps(const tiled::Frame& frame, std::span<const Expression::Step> steps,
                 const tiled::View& out, std::int64_t index) {
  const kernels::Extent extent{DType::kF32, out.extent(-2), out.extent(-1)};
  const kernels::MutableMatrix result = matrix_of<float>(frame, out, index);
  // The kernel fills the gaps between rows, which belong to other tiles.
  const bool has_gaps = extent.rows > 1 && result.row_stride != extent.columns;
  thread_local AlignedFloats scratch;
  float* const written = has_gaps ? scratch.at_least(extent.rows * extent.columns) : result.data;
  const kernels::Output output{reinterpret_cast<std::byte*>(written), extent.columns * kFloatBytes};

  kernels::Input so_far{reinterpret_cast<const std::byte*>(result.data),
                        result.row_stride * kFloatBytes};
  for (const auto& [function, arguments] : steps) {
    std::array<kernels::Input, 3> in;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      in[i] = match(
          arguments[i], [&](Expression::SoFar) { return so_far; },
          [](float number) { return kernels::Input{.scalar = number}; },
          [&](const tiled::View& view) { return rows_of(frame, view, index); });
    }
    kernels::pointwise(function, extent, std::span(in).first(arguments.size()), output);
    so_far = {output.data, output.pitch};
  }
  if (has_gaps) kernels::copy(extent.rows, extent.columns, {written, extent.columns}, result);
}

FusedSteps fused_steps(const tiled::Program& program, const tiled::Product& whole,
                       const tiled::Product& part) {
  const Expression& epilogue = part.epilogue;
  FusedSteps fused;
  // By the whole operator, so that no cut and no batch changes the order of a sum.
  const auto same_for_all_rows = [&](Function function) -> const tiled::View* {
    const auto* row = fused.count < epilogue.steps.size()
                          ? partner_in<tiled::View>(whole.epilogue.steps[fused.count], function)
                          : nullptr;
    return row != nullptr && (row->extent(-2) == 1 || row->stride(-2) == 0) ? row : nullptr;
  };
  const auto take = [&] {
    return *partner_in<tiled::View>(epilogue.steps[fused.count],
                                    epilogue.steps[fused.count].function);
  };
  if (whole.rounding && same_for_all_rows(Function::kMul) != nullptr) {
    fused.scale = take();
    ++fused.count;
  }
  // Sums start from the bias, so a residual of one row must not pass for it.
  const tiled::View* bias = same_for_all_rows(Function::kAdd);
  if (bias != nullptr && bias->has_dense_rows() &&
      program.buffers[bias->buffer].kind == tiled::Buffer::Kind::kConstant) {
    fused.bias = take();
    ++fused.count;
  }
  const auto partner = [&](Function function) -> const tiled::View* {
    if (fused.count == epilogue.steps.size()) return nullptr;
    const auto* view = partner_in<tiled::View>(epilogue.steps[fused.count], function);
    return view != nullptr && view->has_dense_rows() ? view : nullptr;
  };
  const auto take_rows = [&](Function function, std::optional<tiled::View>& slot) {
    if (const tiled::View* rows = partner(function)) {
      slot = *rows;
      ++fused.count;
    }
  };
  take_rows(Function::kMul, fused.gain);
  for (auto& addend : fused.addends) take_rows(Function::kAdd, addend);
  const auto rest = std::span(epilogue.steps).subspan(fused.count);
  if (!rest.empty()) fused.activation = activation_of(rest[0]);
  if (fused.activation == Activation::kNone) return fused;
  ++fused.count;
  if (fused.activation == Activation::kLeakyRelu)
    fused.parameter = std::get<float>(rest[0].arguments[1]);
  if (fused.activation == Activation::kRelu && rest.size() > 1) {
    if (const auto* ceiling = partner_in<float>(rest[1], Function::kMin);
        ceiling && *ceiling >= 0) {
      fused.activation = Activation::kClip;
      fused.parameter = *ceiling;
      ++fused.count;
    }
  }
  take_rows(Function::kMul, fused.gate);
  take_rows(Function::kAdd, fused.residual);
  return fused;
}

}  // namespace tw::cpu
