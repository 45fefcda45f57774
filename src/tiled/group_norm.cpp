// Group and instance norms of an image whose channels are last. The norm's own kernel would need
// two transposing copies, and would give a whole group to one thread.

#include "support/error.h"
#include "tiled/operators.h"

namespace tw::tiled {
namespace {

using enum Function;
constexpr Expression::SoFar kSoFar;

bool is_all(const Emitter& emitter, const View& row, float value) {
  return emitter.is_constant(row) &&
         emitter.read(row.stride(0) == 0 ? row.within({{0, 1}}) : row).is_all(value);
}

OpenOperator open_steps(const Shape& shape, std::initializer_list<Expression::Step> steps) {
  OpenOperator open = open_pointwise(*steps.begin(), shape);
  for (const Expression::Step& step : std::span(steps).subspan(1))
    invariant(open.try_apply(step), "a norm's step does not fit");
  return open;
}

/// For each channel, the mean of its group, in a shape that broadcasts to the image's.
View group_means(Emitter& emitter, const View& image, std::int64_t group) {
  const std::int64_t batch = image.extent(0);
  const std::int64_t channels = image.extent(1);
  View means =
      emit_reduce(emitter, Reduction::kMean,
                  emitter.reshaped(image, {batch, channels, image.count() / batch / channels}));
  if (group > 1) {
    const Shape groups{batch, channels / group, group};
    const View shared = emit_reduce(emitter, Reduction::kMean, emitter.reshaped(means, groups));
    means = emitter.as_dense(DType::kF32, shared.broadcast(groups));
  }
  Shape by_channel{batch, channels};
  by_channel.resize(image.rank(), 1);
  return emitter.reshaped(means, by_channel);
}

}  // namespace

std::optional<OpenOperator> open_group_norm(Emitter& emitter, const graph::Norm& form,
                                            const View& image, const View& gain, const View& bias) {
  if (!form.centred || !has_channels_last(emitter, image)) return {};
  const std::int64_t pixels = image.count() / image.extent(0) / image.extent(1);
  const std::int64_t group = gain.count() / pixels;
  if (gain.count() % pixels != 0 || image.extent(1) % group != 0 || !is_all(emitter, gain, 1) ||
      !is_all(emitter, bias, 0))
    return {};

  const Expression::Step centre{kSub, {image, group_means(emitter, image, group)}};
  const View squares = open_steps(image.shape(), {centre, {kMul, {kSoFar, kSoFar}}}).emit(emitter);
  const View variances = group_means(emitter, squares, group);
  const View scales =
      open_steps(variances.shape(),
                 {{kAdd, {variances, form.epsilon}}, {kSqrt, {kSoFar}}, {kDiv, {1.0F, kSoFar}}})
          .emit(emitter);
  return open_steps(image.shape(), {centre, {kMul, {kSoFar, scales}}});
}

}  // namespace tw::tiled
