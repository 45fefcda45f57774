#pragma once

#include "import/onnx/host_operators.h"
#include "outer/block.h"
#include "support/random.h"

namespace tw::outer {

/// An absent one is empty.
using Operands = std::vector<std::optional<Value>>;

/// About how many bytes a tensor takes apart from its elements.
inline constexpr std::int64_t kTensorOverhead = 256;

/// Throws Error if it is a sequence.
const Tensor& tensor_in(const Value& value);

/// Joins tensors of one type along an axis that they have, or else along a new one.
Tensor joined(Sequence parts, std::int64_t axis, bool is_new_axis);
/// One entry along an axis, without that axis.
Tensor entry_of(const Tensor& x, int axis, std::int64_t index);

Value run_on_sequence(const std::string& type, const onnx::Attributes& node, Operands in);
Tensor draw(const std::string& type, const onnx::Attributes& node, onnx::HostOperands in, Rng& rng);

}  // namespace tw::outer
