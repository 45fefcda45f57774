#include "tiled/open_operator.h"

namespace tw::tiled {
namespace {

/// More steps save little more, and keep more operands alive.
constexpr std::size_t kMostSteps = 6;

}  // namespace

OpenOperator::OpenOperator(Strided result, Shape stack, Emit emit, Expression steps)
    : result_{{}, std::move(result)},
      stack_(std::move(stack)),
      emit_(std::move(emit)),
      steps_(std::move(steps)) {}

bool OpenOperator::try_reshape(const Shape& shape) {
  std::optional<View> view = result_.reshaped(shape);
  if (view) result_ = std::move(*view);
  return view.has_value();
}

bool OpenOperator::try_move(const Strided& op) {
  if (element_count(op.shape) != result_.count()) return false;
  std::optional<View> view = result_.through(op);
  if (!view || !view->permuted(axes_by_stride(*view)).is_dense()) return false;
  result_ = std::move(*view);
  return true;
}

bool OpenOperator::try_apply(Expression::Step step) {
  if (steps_.steps.size() == kMostSteps) return false;
  for (Expression::Argument& argument : step.arguments) {
    View* view = std::get_if<View>(&argument);
    if (view == nullptr) continue;
    if (view->shape() != shape()) *view = view->broadcast(shape());
    if (!result_.is_dense()) *view = view->permuted(axes_by_stride(result_));
    std::optional<View> rows = view->reshaped(stack_);
    if (!rows || (rows->rank() > 0 && !rows->has_dense_rows() && rows->stride(-1) != 0))
      return false;
    *view = std::move(*rows);
  }
  steps_.steps.push_back(std::move(step));
  return true;
}

View OpenOperator::emit(Emitter& emitter) && {
  for (Expression::Step& step : steps_.steps) {
    for (Expression::Argument& argument : step.arguments) {
      View* view = std::get_if<View>(&argument);
      if (view != nullptr && emitter.dtype(*view) != DType::kF32)
        *view = emitter.as(DType::kF32, *view);
    }
  }
  const View out = emitter.temporary({DType::kF32, std::move(stack_)});
  emit_(emitter, std::move(steps_), out);
  return {out.buffer, std::move(result_.layout)};
}

}  // namespace tw::tiled
