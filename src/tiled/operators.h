#pragma once

#include <span>

#include "graph/graph.h"
#include "tiled/open_operator.h"

/// The operators for each family of nodes. An `emit` function returns the view of its result.
namespace tw::tiled {

/// What a kernel writes for a value of this type: F32, unless it is an integer or float64.
DType held_as(DType dtype);

OpenOperator open_product(const View& left, const View& right, const Shape& shape);
/// By a weight that is quantised.
OpenOperator open_product(const View& left, Weight right, const Shape& shape,
                          std::optional<std::array<View, 2>> rounding = {});

OpenOperator open_convolution(Emitter& emitter, const graph::Conv& op,
                              std::span<const View> operands, const Shape& shape);
/// Of one group. All operands from the bytes on are constant.
OpenOperator open_convolution(Emitter& emitter, const graph::IntegerConv& op,
                              std::span<const View> operands, const Shape& shape);
OpenOperator open_pool(const graph::Pool& op, const View& image, const Shape& shape);
OpenOperator open_resample(const graph::Resample& op, const View& x, const Shape& shape);

/// Whether it is an image [n, c, size...] that lies in memory as a convolution leaves it.
bool has_channels_last(const Emitter& emitter, const View& x);
/// For a Norm whose rows are groups of such an image's channels, and whose gain and bias do
/// nothing. The result has the image's shape.
std::optional<OpenOperator> open_group_norm(Emitter& emitter, const graph::Norm& form,
                                            const View& image, const View& gain, const View& bias);

bool has_kernel(const graph::Recurrent& op);
/// Its weights are constant.
View emit_recurrence(Emitter& emitter, const graph::Recurrent& form, std::span<const View> operands,
                     const Shape& shape);

View emit_attention(Emitter& emitter, graph::Attention form, std::span<const View> operands,
                    const Shape& shape);
View emit_packed_attention(Emitter& emitter, const graph::PackedAttention& form,
                           std::span<const View> operands);
View emit_rotation(Emitter& emitter, const graph::Rotary& form, std::span<const View> operands);
View emit_cached_attention(Emitter& emitter, const graph::CachedAttention& form,
                           std::span<const View> operands, const Shape& shape);
OpenOperator open_causal_conv(const graph::CausalConv& form, std::span<const View> operands);
View emit_linear_attention(Emitter& emitter, const graph::LinearAttention& form,
                           std::span<const View> operands);

View emit_route(Emitter& emitter, const graph::Route& form, const View& scores);
/// Its weights are constant.
OpenOperator open_experts(Emitter& emitter, const graph::Experts& form,
                          std::span<const View> operands);

/// The step has at least one view, and all broadcast to `shape`.
OpenOperator open_pointwise(Expression::Step step, const Shape& shape);
View emit_norm(Emitter& emitter, const graph::Norm& form, std::span<const View> operands);
View emit_softmax(Emitter& emitter, const View& x);
View emit_byte_range(Emitter& emitter, const View& x);
View emit_reduce(Emitter& emitter, Reduction reduction, const View& given);
View emit_running_sum(Emitter& emitter, const View& x);
View emit_sort(Emitter& emitter, const graph::Sort& form, const View& x);

View emit_scatter(Emitter& emitter, const graph::Scatter& form, std::span<const View> operands);
View emit_cast(Emitter& emitter, const View& x, DType from, DType to);
View emit_concat(Emitter& emitter, int axis, std::span<const View> parts, const TensorType& type);
View emit_patches(Emitter& emitter, const graph::Patches& op, const View& x, const Shape& shape);
/// `context` goes in front of the error for an index out of range.
View emit_gather(Emitter& emitter, const graph::Gather& op, std::span<const View> operands,
                 const TensorType& type, const std::string& context);

View emit_interpreted(Emitter& emitter, const graph::Op& op, std::span<const View> operands,
                      std::span<const DType> dtypes, const TensorType& type);

/// Moves each norm of a few rows that only products read into those products. So what a worker
/// waits for next is a product, whose weights it can fetch meanwhile.
Program with_norms_on_load(Program program);

}  // namespace tw::tiled
