#pragma once

#include <span>

#include "graph/graph.h"
#include "tiled/emitter.h"

/// The operators for each family of nodes. Each function returns the view of its result.
namespace tw::tiled {

/// What a kernel writes for a value of this type: F32, unless it is an integer or float64.
DType held_as(DType dtype);

View emit_attention(Emitter& emitter, graph::Attention form, std::span<const View> operands,
                    const Shape& shape);
View emit_packed_attention(Emitter& emitter, const graph::PackedAttention& form,
                           std::span<const View> operands);
View emit_rotation(Emitter& emitter, const graph::Rotary& form, std::span<const View> operands);
View emit_cached_attention(Emitter& emitter, const graph::CachedAttention& form,
                           std::span<const View> operands, const Shape& shape);

View emit_pointwise(Emitter& emitter, Function function, std::span<const View> operands,
                    const Shape& shape);
View emit_norm(Emitter& emitter, const graph::Norm& form, std::span<const View> operands);
View emit_softmax(Emitter& emitter, const View& x);
View emit_byte_range(Emitter& emitter, const View& x);
View emit_reduce(Emitter& emitter, Reduction reduction, const View& x);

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
